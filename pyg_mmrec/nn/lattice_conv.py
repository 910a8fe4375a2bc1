from collections.abc import Mapping

import torch
from torch import Tensor

from pyg_mmrec.nn.graph_layer import hide_from_explainer
from pyg_mmrec.nn.item_conv import ItemConv
from pyg_mmrec.nn.latent_item_graph import LatentItemGraph
from pyg_mmrec.utils import Graph, unit_rows


class LATTICEConv(torch.nn.Module):
    r"""The content term from `"Mining Latent Structures for Multimedia
    Recommendation" <https://arxiv.org/abs/2104.09036>`_, to be added to the item
    embeddings of any collaborative model.

    .. math::
        \mathbf{H} = \mathbf{A}^L \mathbf{E}, \qquad
        \mathbf{x}^{\prime}_i = \mathbf{h}_i / \lVert \mathbf{h}_i \rVert

    where :math:`\mathbf{A}` is a :class:`LatentItemGraph` and :math:`\mathbf{E}` are
    the item ID embeddings. An item that lacks every modality gets zeros.

    Args:
        in_channels: As in :class:`LatentItemGraph`.
        hidden_channels, k, skip, cached, relearn, exact: As in :class:`ModalityGraph`.
        num_layers: The number of convolutions :math:`L`.

    Shapes:
        - **input:** item embeddings :math:`(|\mathcal{V}|, F)`; :obj:`x_dict`,
          :obj:`batch` and :obj:`graph_dict` as in :class:`LatentItemGraph`; the items
          :obj:`rows` to compute, :math:`(R)` *(optional)*
        - **output:** :math:`(|\mathcal{V}|, F)` or :math:`(R, F)`
    """

    def __init__(
        self,
        in_channels: Mapping[str, int | None],
        hidden_channels: int = 64,
        k: int = 10,
        skip: float = 0.9,
        num_layers: int = 1,
        cached: bool = False,
        relearn: bool = False,
        exact: bool | None = None,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"'num_layers' must be positive (got {num_layers})")
        self.num_layers = num_layers
        self.graph = LatentItemGraph(
            in_channels, hidden_channels, k, skip, cached, relearn, exact
        )
        self.conv = ItemConv()
        hide_from_explainer(self.conv)

    def reset_parameters(self) -> None:
        self.graph.reset_parameters()

    def refresh(self) -> None:
        """Drops the learned graph, as in :meth:`GraphLayer.refresh`."""
        self.graph.refresh()

    def forward(
        self,
        item_emb: Tensor,
        x_dict: Mapping[str, Tensor] | None = None,
        batch: Tensor | None = None,
        graph_dict: Mapping[str, Graph] | None = None,
        rows: Tensor | None = None,
    ) -> Tensor:
        size = item_emb.size(-2)
        edge_index, edge_weight = self.graph(x_dict, batch, graph_dict, size)
        for _ in range(self.num_layers - 1):
            item_emb = self.conv(item_emb, edge_index, edge_weight)
        return unit_rows(self.conv(item_emb, edge_index, edge_weight, rows=rows))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.graph.in_channels}, "
            f"num_layers={self.num_layers})"
        )
