import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.kernels import select_backend
from pyg_mmrec.models.base import RecommenderModel, SearchSpace
from pyg_mmrec.models.blend import fit_blend
from pyg_mmrec.models.content_graph import (
    build_content_graph,
    get_neighbor_search_space,
)
from pyg_mmrec.models.interaction_graph import build_path_graphs, compute_low_rank_basis
from pyg_mmrec.models.memory import (
    MemoryEstimate,
    estimate_content_memory,
    estimate_model_memory,
)
from pyg_mmrec.models.registry import register_model
from pyg_mmrec.models.setting_types import PositiveInt
from pyg_mmrec.nn import GraphFilter
from pyg_mmrec.scoring import FilterScorer
from pyg_mmrec.scoring.arrays import encode_json
from pyg_mmrec.scoring.hops import CONTENT
from pyg_mmrec.utils.graph import to_plain_index
from pyg_mmrec.utils.principal import whiten

RANK, _LARGE_RANK = 128, 32
_BEAM = 1024  # On large data, the values of a user's signal that a hop keeps.
VIEW_GAIN = 5.0  # Cosines vary little, and the fitted weights should be of one scale.
_CO_INTERACTION = "users", "items"
_INITIAL_PATH_WEIGHTS = {
    _CO_INTERACTION: 0.5,
    (*_CO_INTERACTION, *_CO_INTERACTION): 0.0,
    ("content", *_CO_INTERACTION): 0.5,
    (*_CO_INTERACTION, "content"): 0.3,
    ("content",): 0.0,
}


class EmbeddingPair(NamedTuple):
    """A view. A user's vector is the unit-length sum of its items' `history` rows."""

    history: Tensor
    item: Tensor


@register_model("filter")
class Filter(RecommenderModel):
    r"""Scores items from a user's history alone, with no gradient training.

    .. math::
        s = \max \Big( 0, \sum_{p \in \mathcal{I}} w_p \ln(1 + s_p t_p) \Big) +
        \sum_{p \in \mathcal{C}} w_p \ln(1 + s_p t_p) + \sum_v w_v \cos_v

    The terms :math:`\mathcal{I}` need an item to have interactions: the paths of a
    :class:`~pyg_mmrec.nn.GraphFilter` that end in a user's items, a low-rank
    reconstruction of the history, and the item's count. Their sum is never negative, so
    no item gains from lacking interactions. The paths :math:`\mathcal{C}` end in a
    content edge, and each view :math:`v` compares the item's features with the
    history's. :func:`~pyg_mmrec.fit` chooses the weights on validation.

    Args:
        data: The data. Only its training part is read, and it needs no modality.
        k: The number of content neighbours, the item itself included.
        large: Keeps a user's cost low: drops the longest path, the others follow a
            sample of a popular item's users and keep their strongest signals, and the
            views are narrower. By default it follows the data's size.
    """

    @dataclass
    class Config:
        k: PositiveInt = 10
        large: bool | None = None

    uses_gradients = False
    scorer_class = FilterScorer

    pairs: Tensor
    count: Tensor
    basis: Tensor

    def __init__(
        self, data: HeteroData, k: int = 10, large: bool | None = None
    ) -> None:
        super().__init__(data)
        self.sizes, pairs = schema.sizes(data), schema.pairs(data)
        first = schema.first_occurrences(pairs)
        if len(first) < pairs.size(1) or (first.diff() != 1).any():
            pairs = pairs[:, first]
        self.large = schema.is_large(data) if large is None else large
        self.content = build_content_graph(data, k, self.large)
        paths = [
            p for p in _INITIAL_PATH_WEIGHTS if self.content.parts or "content" not in p
        ]
        paths = [p for p in paths if not self.large or p.count("users") < 2]
        self.filter = GraphFilter(paths)
        self.filter.weight.data = torch.tensor(
            [_INITIAL_PATH_WEIGHTS[path] for path in paths]
        )
        # The low-rank term's weight and log scale, and the count's weight, under their
        # state-dict key.
        self.others = torch.nn.Parameter(torch.tensor([0.2, 0.0, 0.3]))
        self.features = torch.nn.Module()
        self.modalities = list(schema.features(data))
        self.view_weight = torch.nn.Parameter(torch.full([len(self.modalities)], 0.3))

        count = pairs[1].bincount(minlength=self.sizes[1]).float()
        self.register_buffer("pairs", pairs, persistent=False)
        self.register_buffer("count", count, persistent=False)
        basis = compute_low_rank_basis(
            pairs, count, self.sizes, _LARGE_RANK if self.large else RANK
        )
        self.register_buffer("basis", basis, persistent=False)
        for index, x in enumerate(schema.features(data).values()):
            rank = max(RANK // len(self.modalities), 16) if self.large else RANK
            self.features.register_buffer(str(index), whiten(x, rank, 0.5), False)

    @classmethod
    def get_search_space(cls, data: HeteroData) -> SearchSpace:
        return cls.search_space | get_neighbor_search_space(data)

    @classmethod
    def estimate_memory(cls, data: HeteroData, config: Any) -> MemoryEstimate:
        channels = getattr(config, "channels", 0)
        estimate = estimate_model_memory(data, channels, pair_bytes=110)
        return estimate | estimate_content_memory(data, config.k, edge_bytes=130)

    def fit_validation(self, data: HeteroData) -> None:
        fit_blend(self, data)

    def get_validation_parameters(self) -> list[torch.nn.Parameter]:
        return [*self.filter.parameters(), self.others, self.view_weight]

    @property
    def modality_weights(self) -> dict[str, float]:
        """Each modality's share of the content graph."""
        return self.content.shares

    def compute_views(self) -> list[EmbeddingPair]:
        """The low-rank term's view, and then one for each of :attr:`view_weight`."""
        scale = self.count.clamp(min=1).pow(0.25).unsqueeze(1)
        low_rank = EmbeddingPair(self.basis / scale, self.basis * scale)
        return [low_rank, *(EmbeddingPair(x, x) for x in self.features.buffers())]

    def get_view_weights(self) -> Tensor:
        return VIEW_GAIN * self.view_weight

    def get_term_weights(self, widths: list[int]) -> dict[str, Any]:
        """The scorer's ``terms``, with scalar tensors. `widths` are the views'."""
        layer, (low_rank_weight, log_scale, count_weight) = self.filter, self.others
        paths = zip(layer.paths, layer.weight, layer.log_scale.exp(), strict=True)
        weights = 1.0, *self.get_view_weights()
        views = zip_longest([None, *self.modalities], widths, weights)
        return {
            "users": self.num_users,
            "beam": _BEAM if self.large else None,
            "paths": [{"path": p, "weight": w, "scale": s} for p, w, s in paths],
            "low_rank": {"weight": low_rank_weight, "scale": log_scale.exp()},
            "count_weight": count_weight,
            "views": [{"modality": m, "width": n, "weight": w} for m, n, w in views],
        }

    @torch.no_grad()
    def get_scorer_arrays(self) -> dict[str, Any]:
        histories, items = zip(*self.compute_views(), strict=True)
        arrays: dict[str, Any] = {"view.taste": torch.cat(histories, dim=1)}
        del histories  # On large data, a job's memory peaks here.
        arrays |= {"view.columns": torch.cat([x.T for x in items]), "count": self.count}
        if self.large and select_backend(self.count) == "numba":
            # A history reaches few items, and only the NumPy back end is sparse.
            arrays = {name: x.float().numpy() for name, x in arrays.items()}
        weights = self.get_term_weights([x.size(1) for x in items])
        return arrays | self._hop_arrays | {"terms": encode_json(weights)}

    def forward(self) -> tuple[Tensor, Tensor]:
        """Vectors whose inner products are only the views' part of the score."""
        warnings.warn(
            f"{type(self).__name__}.forward returns only the cosine terms of the "
            "score: rank with `evaluate`, `Recommender`, or `evaluation.make_scorer`",
            stacklevel=4,
        )
        scorer = FilterScorer(self.get_scorer_arrays())
        user = scorer.scale_views(scorer.embed_histories(scorer.hops.histories))
        item, rank = scorer.arrays["view.columns"].T, scorer.widths[0]
        return torch.as_tensor(user[:, rank:]), torch.as_tensor(item[:, rank:])

    @cached_property
    def _hop_arrays(self) -> dict[str, np.ndarray]:
        graphs = build_path_graphs(self.pairs, self.count, self.sizes, self.large)
        graphs |= {CONTENT + name: part for name, part in self.content.parts.items()}
        arrays = {}
        for name, (edges, weight) in graphs.items():
            arrays[f"hop.{name}"] = (
                to_plain_index(edges).int().flip(0).numpy(force=True)
            )
            arrays[f"hop_weight.{name}"] = weight.float().numpy(force=True)
        return arrays
