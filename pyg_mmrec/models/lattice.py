from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation import Embedder
from pyg_mmrec.models.base import RecommenderModel, SearchSpace
from pyg_mmrec.models.content_graph import (
    get_neighbor_search_space,
    resolve_exact_search,
)
from pyg_mmrec.models.graph_backbone import Adjacency
from pyg_mmrec.models.lightgcn import LightGCN
from pyg_mmrec.models.memory import MemoryEstimate, estimate_content_memory
from pyg_mmrec.models.mf import MF, make_id_table
from pyg_mmrec.models.ngcf import NGCF
from pyg_mmrec.models.registry import register_model
from pyg_mmrec.models.setting_types import Fraction, PositiveInt, SearchRange
from pyg_mmrec.nn import LATTICEConv
from pyg_mmrec.scoring.arrays import divide_nonzero
from pyg_mmrec.utils import knn_graph, trim_graph
from pyg_mmrec.utils.distributed import get_job_group

_BACKBONES: dict[str, type[MF]] = {"mf": MF, "ngcf": NGCF, "lightgcn": LightGCN}


@register_model("lattice")
class LATTICE(RecommenderModel):
    """`"Mining Latent Structures for Multimedia Recommendation"
    <https://arxiv.org/abs/2104.09036>`_: a collaborative model whose item embeddings
    gain the output of :class:`~pyg_mmrec.nn.LATTICEConv`.

    Args:
        data: The data, with at least one modality.
        backbone: Any module that returns ``(user_emb, item_emb)``; by default a
            :class:`LightGCN`. A built-in backbone shares its item table with the
            convolution. For any other, LATTICE keeps a table of its own.
        k: The number of neighbours.
        skip: The initial graph's share. The paper has 0.9.
        exact: As in :func:`~pyg_mmrec.utils.knn_graph`.
        **kwargs: Additional arguments of :class:`~pyg_mmrec.nn.LATTICEConv`.
    """

    @dataclass
    class Config:
        backbone: Literal["mf", "ngcf", "lightgcn"] = "lightgcn"
        channels: PositiveInt = 64
        num_layers: PositiveInt = 2
        adjacency: Adjacency = "symmetric"
        dropout: Fraction = 0.1
        k: PositiveInt = 10
        skip: Fraction = 0.5
        relearn: bool = False
        hidden_channels: PositiveInt = 64
        item_layers: PositiveInt = 1
        graph_lr: float = 0.03
        modality_lr: float = 0.1
        large: bool | None = None

    presets: ClassVar = {
        # The authors' Adam moved the graph on its momentum, about ten steps an epoch.
        "paper": LightGCN.presets["paper"]
        | {"skip": 0.9, "graph_lr": 5e-3, "modality_lr": 5e-3}
    }
    search_space = LightGCN.search_space | {
        "item_layers": SearchRange(1, 3),
        "skip": SearchRange(0.0, 1.0),
        "dropout": NGCF.search_space["dropout"],
    }

    def __init__(
        self,
        data: HeteroData,
        backbone: torch.nn.Module | None = None,
        k: int = 10,
        skip: float = 0.5,
        exact: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data)
        x_dict, graph_dict = schema.features(data), schema.neighbor_graphs(data)
        widths = schema.in_channels(data)
        if not widths:
            raise InputError(
                "LATTICE needs a modality, such as text_feat.npy or text_knn.npz, and "
                "the data has none"
            )
        self.backbone = LightGCN(data) if backbone is None else backbone
        self._embed = Embedder(self.backbone, data)
        self.conv = LATTICEConv(
            widths, k=k, skip=skip, cached=True, exact=exact, **kwargs
        )
        for graph_layer in self.conv.graph.graphs.values():
            graph_layer.requires_grad_(skip < 1)  # A frozen graph has no projection.
        if not isinstance(self.backbone, MF):
            with torch.no_grad():
                self.item_emb = make_id_table(*self._embed()[1].shape)

        # The initial graphs are constants of the data, so they outlive loaded weights.
        self.inputs = torch.nn.ModuleList()
        for name in widths:
            x, num_items = x_dict.get(name), schema.sizes(data)[1]
            try:
                if name in graph_dict:
                    graph = trim_graph(*graph_dict[name], k, num_items)
                else:
                    graph = knn_graph(
                        x_dict[name], k, exact=exact, group=get_job_group()
                    )
            except ValueError as error:
                raise InputError(f"modality '{name}': {error}") from error
            self.inputs.append(_Modality(name, x, *graph))

    @classmethod
    def from_config(cls, data: HeteroData, config: Any) -> Self:
        return cls(
            data,
            _BACKBONES[config.backbone].from_config(data, config),
            k=config.k,
            skip=config.skip,
            relearn=config.relearn,
            hidden_channels=config.hidden_channels,
            num_layers=config.item_layers,
            exact=resolve_exact_search(data, config.large),
        )

    @classmethod
    def get_setting_names(cls, config: Any) -> list[str]:
        backbone = _BACKBONES[config.backbone]
        unused = {*vars(NGCF.Config())} - {*vars(backbone.Config())}
        return [
            name for name in super().get_setting_names(config) if name not in unused
        ]

    @classmethod
    def get_search_space(cls, data: HeteroData) -> SearchSpace:
        return cls.search_space | get_neighbor_search_space(data)

    @classmethod
    def estimate_memory(cls, data: HeteroData, config: Any) -> MemoryEstimate:
        estimate = _BACKBONES[config.backbone].estimate_memory(data, config)
        return estimate | estimate_content_memory(data, config.k, edge_bytes=170)

    def on_epoch_start(self, epoch: int) -> None:
        if isinstance(self.backbone, RecommenderModel):
            self.backbone.on_epoch_start(epoch)

    def get_item_table(self) -> Tensor:
        return (self.backbone if isinstance(self.backbone, MF) else self).item_emb

    @property
    def modality_weights(self) -> dict[str, float]:
        """Each modality's share of the item graph."""
        return self.conv.graph.modality_weights

    def forward(
        self, users: Tensor | None = None, items: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        user_emb, item_emb = self._embed(users, items)
        table = self.get_item_table()
        inputs: list[Any] = list(self.inputs)
        x_dict = {m.name: m.x for m in inputs if m.x is not None}
        graph_dict = {m.name: (m.edge_index, m.cosine) for m in inputs}
        return user_emb, item_emb + self.conv(
            table, x_dict, graph_dict=graph_dict, rows=items
        )

    def get_serving_arrays(self, data: HeteroData) -> dict[str, Tensor]:
        """Splits the content term by the modality of the last hop's edges."""
        table, graphs = self.get_item_table(), {}
        inputs: list[Any] = list(self.inputs)
        for m in inputs:
            edge_index, weight = self.conv.graph.graphs[m.name](
                m.x, graph=(m.edge_index, m.cosine), num_nodes=len(table)
            )
            graphs[m.name] = edge_index, self.modality_weights[m.name] * weight
        for _ in range(self.conv.num_layers):
            terms = {name: self.conv.conv(table, *x) for name, x in graphs.items()}
            table = torch.stack(list(terms.values())).sum(0)
        length = table.norm(dim=1, keepdim=True)
        arrays = {f"part.{m}": divide_nonzero(x, length) for m, x in terms.items()}
        if isinstance(self.backbone, MF):
            arrays |= self.backbone.get_serving_arrays(data)
        return arrays


class _Modality(torch.nn.Module):
    """Inputs that follow the model to a device but stay out of its state dict."""

    def __init__(
        self, name: str, x: Tensor | None, edge_index: Tensor, cosine: Tensor
    ) -> None:
        super().__init__()
        self.name = name
        for key, value in ("x", x), ("edge_index", edge_index), ("cosine", cosine):
            self.register_buffer(key, value, persistent=False)
