from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec.models.graph_backbone import Adjacency, GraphBackbone
from pyg_mmrec.models.memory import MemoryEstimate, estimate_model_memory
from pyg_mmrec.models.registry import register_model
from pyg_mmrec.models.setting_types import Fraction, SearchRange
from pyg_mmrec.nn import NGCFConv
from pyg_mmrec.utils import take, unit_rows
from pyg_mmrec.utils.edge_cache import declare_constant


@register_model("ngcf")
class NGCF(GraphBackbone):
    """`"Neural Graph Collaborative Filtering" <https://arxiv.org/abs/1905.08108>`_, as
    in LATTICE: the mean of layer 0 and the normalised outputs of :class:`NGCFConv`.

    Args:
        data, channels, num_layers, adjacency: As in :class:`GraphBackbone`.
        dropout: The dropout probability of each layer.
    """

    @dataclass
    class Config(GraphBackbone.Config):
        adjacency: Adjacency = "mean"
        dropout: Fraction = 0.1

    search_space = GraphBackbone.search_space | {"dropout": SearchRange(0.0, 0.5)}

    def __init__(
        self,
        data: HeteroData,
        channels: int = 64,
        num_layers: int = 2,
        adjacency: str = "mean",
        dropout: float = 0.1,
    ) -> None:
        super().__init__(data, channels, num_layers, adjacency)
        self.convs = torch.nn.ModuleList(
            NGCFConv(channels, dropout) for _ in range(num_layers)
        )

    @classmethod
    def estimate_memory(cls, data: HeteroData, config: Any) -> MemoryEstimate:
        table_count = 6 + 5 * config.num_layers
        return estimate_model_memory(data, config.channels, table_count, pair_bytes=110)

    def average_layers(self, rows: Tensor | None) -> Tensor:
        declare_constant(self.edge_index)
        x = torch.cat([self.user_emb, self.item_emb])
        total = take(x, rows)
        for depth, conv in enumerate(self.convs, start=1):
            is_last = depth == self.num_layers
            x = conv(x, self.edge_index, self.edge_weight, rows if is_last else None)
            total = total + unit_rows(x if is_last else take(x, rows))
        return total / (self.num_layers + 1)
