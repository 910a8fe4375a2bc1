from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.models.memory import MemoryEstimate, estimate_model_memory
from pyg_mmrec.models.mf import MF, PAPER_TRAINING
from pyg_mmrec.models.setting_types import PositiveInt, SearchRange
from pyg_mmrec.utils import Graph, add_graphs, normalize_graph, unite_edges
from pyg_mmrec.utils.pattern import check_range_async

Adjacency = Literal["symmetric", "mean"]


class GraphBackbone(MF, ABC):
    r"""ID embeddings, averaged with their propagations over the training pairs.

    Args:
        data: The data. Only its training part is read.
        channels: Size of the embeddings.
        num_layers: The number of propagations.
        adjacency: ``"symmetric"`` for :math:`D^{-1/2} A D^{-1/2}`, or ``"mean"`` for
            :math:`D^{-1} (A + I)`.
        item_graph: Weighted edges between items, which are added as they are.
    """

    @dataclass
    class Config:
        channels: PositiveInt = 64
        num_layers: PositiveInt = 2
        adjacency: Adjacency = "symmetric"

    presets: ClassVar = {"paper": PAPER_TRAINING | {"adjacency": "mean"}}
    search_space = MF.search_space | {"num_layers": SearchRange(1, 6)}

    edge_index: Tensor
    edge_weight: Tensor

    def __init__(
        self,
        data: HeteroData,
        channels: int = 64,
        num_layers: int = 2,
        adjacency: str = "symmetric",
        item_graph: Graph | None = None,
    ) -> None:
        super().__init__(data, channels)
        if adjacency not in ("symmetric", "mean"):
            raise InputError(
                f"`adjacency` must be symmetric or mean (got {adjacency!r})"
            )
        self.num_layers, self.adjacency = num_layers, adjacency
        num_users, num_items = schema.sizes(data)
        num_nodes = num_users + num_items
        user, item = schema.pairs(data)
        pairs = torch.stack([user, item + num_users])
        edges = [pairs, pairs.flip(0)]
        if adjacency == "mean":
            edges.append(torch.arange(num_nodes, device=pairs.device).expand(2, -1))
        edge_index, _ = unite_edges(edges, num_nodes)
        weight = torch.ones(edge_index.size(1), device=pairs.device)
        if adjacency == "mean":
            weight /= edge_index[1].bincount()[edge_index[1]]
        else:
            _, weight = normalize_graph(edge_index, weight, num_nodes)
        if item_graph is not None:
            edges = [edge_index, item_graph[0] + num_users]
            weights = torch.cat([weight, item_graph[1]])
            edge_index, weight = add_graphs(edges, weights, num_nodes)
        self.register_buffer("edge_index", edge_index, persistent=False)
        self.register_buffer("edge_weight", weight, persistent=False)

    @classmethod
    def estimate_memory(cls, data: HeteroData, config: Any) -> MemoryEstimate:
        return estimate_model_memory(data, config.channels, pair_bytes=110)

    @abstractmethod
    def average_layers(self, rows: Tensor | None) -> Tensor:
        """The mean over layer 0 and all propagations, for some nodes or all."""

    def forward(
        self, users: Tensor | None = None, items: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        num_users, device = len(self.user_emb), self.user_emb.device
        rows = None
        if users is not None or items is not None:
            if users is None:
                users = torch.arange(num_users, device=device)
            if items is None:
                items = torch.arange(len(self.item_emb), device=device)
            check_range_async(users, num_users)
            check_range_async(items, len(self.item_emb))
            rows, num_users = torch.cat([users, items + num_users]), len(users)
        out = self.average_layers(rows)
        user_emb, item_emb = out.split([num_users, len(out) - num_users])
        return user_emb, item_emb
