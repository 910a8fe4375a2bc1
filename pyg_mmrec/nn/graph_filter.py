from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pyg_mmrec.nn.item_conv import ItemConv
from pyg_mmrec.paths import walk_paths
from pyg_mmrec.utils import Graph


class GraphFilter(torch.nn.Module):
    r"""Propagates signals along paths through several graphs, and sums the results.

    .. math::
        \mathbf{X}^{\prime} = \sum_p w_p \ln \left( 1 + s_p \, \mathbf{A}_{p_n} \cdots
        \mathbf{A}_{p_1} \mathbf{X} \right)

    With a user's history as a column of :math:`\mathbf{X}`, the result scores the
    items. The weights :math:`w_p` and scales :math:`s_p` are learned and start at 1.
    For small scales it is a polynomial filter, and for large scales each path's
    term saturates, which favours items that several paths reach. A common prefix of
    paths is computed once.

    Args:
        paths: For each path, the names of its graphs in the order of the hops.

    Shapes:
        - **input:** signals that are not negative, :math:`(|\mathcal{V}|, F)`;
          :obj:`graph_dict`, ``(edge_index, edge_weight)`` by name, with no negative
          weight. A bipartite graph is an :class:`~torch_geometric.EdgeIndex` that has
          its size.
        - **output:** :math:`(|\mathcal{V}|, F)`
    """

    def __init__(self, paths: Sequence[Sequence[str]]) -> None:
        super().__init__()
        if not paths or any(isinstance(path, str) or not path for path in paths):
            raise ValueError("'paths' must hold lists of one or more graph names")
        self.paths = [tuple(path) for path in paths]
        self.conv = ItemConv()
        self.weight = torch.nn.Parameter(torch.ones(len(paths)))
        self.log_scale = torch.nn.Parameter(torch.zeros(len(paths)))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.log_scale)

    def spread(self, x: Tensor, graph_dict: Mapping[str, Graph]) -> list[Tensor]:
        """The signal at the end of each path."""
        return walk_paths(
            x, self.paths, lambda name, signal: self.conv(signal, *graph_dict[name])
        )

    def forward(self, x: Tensor, graph_dict: Mapping[str, Graph]) -> Tensor:
        return self.combine(self.spread(x, graph_dict))

    def combine(
        self,
        signals: Sequence[Tensor],
        only: Sequence[int] | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """The output, or the sum of `only` some paths, from :meth:`spread`'s result.

        The sum is added to `out` if that is given, and the signals may then be sparse.
        """
        out = torch.zeros_like(signals[0]) if out is None else out
        scale = self.log_scale.exp()
        for path in range(len(signals)) if only is None else only:
            term = (signals[path] * scale[path]).log1p()
            if term.is_sparse:
                out.add_(term * self.weight[path])
            else:
                out.addcmul_(term, self.weight[path])
        return out

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.paths})"
