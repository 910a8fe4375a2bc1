from typing import Final, Optional

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size
from torch_geometric.utils import is_sparse
from torch_geometric.utils import spmm as pyg_spmm

from pyg_mmrec.utils import spmm
from pyg_mmrec.utils.edge_cache import (
    get_pattern,
    is_constant,
    sort_by_target,
    sort_sparse_matrix,
)
from pyg_mmrec.utils.graph import to_plain_index

_MIN_FUSED_ELEMENTS = 1 << 16  # Of edges x channels. Below it, sorting dominates.


class ItemConv(MessagePassing):
    r"""The convolution of `"Mining Latent Structures for Multimedia Recommendation"
    <https://arxiv.org/abs/2104.09036>`_, a weighted sum over incoming edges.

    .. math::
        \mathbf{x}^{\prime}_i = \sum_{j \in \mathcal{N}(i)} e_{j,i} \, \mathbf{x}_j

    Except on tiny graphs, no message is materialised, also for a plain
    :obj:`edge_index` and for learned weights. A sparse matrix, an
    :class:`~torch_geometric.EdgeIndex` or a cached graph layer's output is sorted only
    once.

    Args:
        **kwargs: Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F)`, or if bipartite a pair,
          one for each row of the edge indices; edge indices :math:`(2, |\mathcal{E}|)`
          or a transposed sparse adjacency matrix; edge
          weights :math:`(|\mathcal{E}|)` *(optional)*; the target nodes :obj:`rows`
          to compute, :math:`(R)` *(optional)*
        - **output:** node features :math:`(|\mathcal{V}|, F)` or :math:`(R, F)`
    """

    SUPPORTS_FUSED_EDGE_INDEX: Final[bool] = True

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
        rows: OptTensor = None,
    ) -> Tensor:
        source, size = self._resolve_source_and_size(x, edge_index, size)
        if edge_weight is not None:
            if is_sparse(edge_index):
                raise ValueError("A sparse adjacency holds its own edge weights")
            assert isinstance(edge_index, Tensor)
            if edge_weight.numel() != edge_index.size(1):
                raise ValueError(
                    f"Got {edge_weight.numel()} weights for {edge_index.size(1)} edges"
                )

        fused = False
        if not torch.jit.is_scripting():
            fused = self._can_fuse(source, edge_index)
            if is_sparse(edge_index):
                edge_index, edge_weight = sort_sparse_matrix(edge_index, summed=fused)
            elif fused:
                flip = self.flow == "target_to_source"
                edge_index, edge_weight = sort_by_target(
                    edge_index, edge_weight, size[::-1] if flip else size, flip
                )
            if not fused:
                edge_index = to_plain_index(edge_index)  # PyG fuses an EdgeIndex.

        # propagate_type: (x: Tensor, edge_weight: OptTensor, rows: OptTensor)
        out = self.propagate(
            edge_index, x=source, edge_weight=edge_weight, rows=rows, size=size
        )
        return out if fused or rows is None else out.index_select(self.node_dim, rows)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        if edge_weight is None:
            return x_j
        if x_j.is_floating_point():  # As in the fused product.
            edge_weight = edge_weight.to(x_j.dtype)
        shape = [1] * x_j.dim()
        shape[self.node_dim] = -1
        return edge_weight.view(shape) * x_j

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: OptTensor = None,
        dim_size: Optional[int] = None,  # noqa: UP045 (PyG cannot parse `|` here)
    ) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips the block)
            if dim_size and self._is_plain_sum(inputs) and _is_tiny(len(index), inputs):
                out = inputs.new_zeros(dim_size, inputs.size(1))
                return out.index_add_(0, index, inputs)  # Faster than PyG's scatter.
        return self.aggr_module(inputs, index, ptr, dim_size, self.node_dim)

    def message_and_aggregate(
        self, edge_index: Adj, x: Tensor, edge_weight: OptTensor, rows: OptTensor
    ) -> Tensor:
        if not torch.jit.is_scripting():
            return spmm(get_pattern(edge_index), edge_weight, x, rows)
        return pyg_spmm(edge_index, x, reduce=self.aggr)

    def _resolve_source_and_size(
        self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size
    ) -> tuple[Tensor, tuple[int, int]]:
        """The source features, and the node count of each row of `edge_index`.

        Given a pair, PyG's generated `propagate` sends the first whatever the flow.
        """
        counts = self._check_input(edge_index, size)
        j = 0 if self.flow == "source_to_target" else 1
        sides: list[Tensor | None] = [None, None]
        if isinstance(x, Tensor):
            sides[j] = x
        else:
            sides[0], sides[1] = x
        for dim, side in enumerate(sides):
            if size is not None and counts[dim] is None:
                counts[dim] = size[dim]  # PyG ignores `size` beside an `EdgeIndex`.
            if side is not None:
                self._set_size(counts, dim, side)
        source, num_targets = sides[j], counts[1 - j]
        if source is None:
            raise ValueError(f"With flow='{self.flow}', 'x[{j}]' must be a tensor")
        shape: list[int] = [source.shape[self.node_dim]] * 2
        if num_targets is not None:
            shape[1 - j] = num_targets
        return source, (shape[0], shape[1])

    def _can_fuse(self, x: Tensor, edge_index: Adj) -> bool:
        if not self.fuse or not self._is_plain_sum(x):
            return False
        is_tiny = _is_tiny(edge_index.size(1), x) and not is_sparse(edge_index)
        return not (
            (is_tiny and not is_constant(edge_index))
            or self.explain
            or type(self).message is not ItemConv.message
            or type(self).aggregate is not ItemConv.aggregate
            or self._message_forward_hooks
            or self._message_forward_pre_hooks
        )

    def _is_plain_sum(self, x: Tensor) -> bool:
        return (
            self.aggr in ("sum", "add")
            and x.dim() == 2
            and x.is_floating_point()
            and self.node_dim in (0, -2)
            and not torch.compiler.is_compiling()
        )


def _is_tiny(num_edges: int, x: Tensor) -> bool:
    return x.is_cpu and num_edges * x.size(-1) < _MIN_FUSED_ELEMENTS
