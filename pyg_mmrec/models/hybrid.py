from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec.errors import DivergenceError
from pyg_mmrec.models.base import RecommenderModel
from pyg_mmrec.models.filter import EmbeddingPair, Filter
from pyg_mmrec.models.lightgcn import LightGCN
from pyg_mmrec.models.loop_settings import BatchPolicy
from pyg_mmrec.models.registry import register_model
from pyg_mmrec.models.setting_types import PositiveInt
from pyg_mmrec.utils.principal import whiten


@register_model("hybrid")
class Hybrid(Filter):
    """A :class:`Filter` with two more views, of learned item embeddings.

    They come from a :class:`LightGCN` whose graph also has the content edges. One view
    has them as they are, and the other whitened and at unit length, which removes
    popularity. :func:`~pyg_mmrec.fit` trains :attr:`backbone`, and then chooses the
    weights of all terms on validation.

    Args:
        data, k, large: As in :class:`Filter`.
        channels, num_layers: As in :class:`LightGCN`. The default is 128 channels, or
            64 on large data.
    """

    @dataclass
    class Config(Filter.Config):
        channels: PositiveInt | None = None
        num_layers: PositiveInt = 4
        epochs: int = 12
        lr: float = 0.03
        lr_decay: float = 0.85
        l2: float = 1e-3
        eval_every: int = 2
        patience: int = 2

    search_space = LightGCN.search_space
    # The deep graph makes a step expensive, and `lr` was chosen for few steps.
    batch_policy = BatchPolicy(max_batch_size=8192, step_count=16, max_lr_gain=1)
    uses_gradients = True

    def __init__(
        self,
        data: HeteroData,
        channels: int | None = None,
        num_layers: int = 4,
        k: int = 10,
        large: bool | None = None,
    ) -> None:
        super().__init__(data, k, large)
        channels = channels or self.derive_settings(self.large)["channels"]
        item_graph = None
        if self.content.parts:
            edge_index, weight = self.content.sum_parts(self.sizes[1])
            item_graph = edge_index, weight * self.content.edge_weight
        self.backbone = LightGCN(data, channels, num_layers, item_graph=item_graph)
        self.view_weight.data = F.pad(self.view_weight.data, (0, 2), value=0.5)

    @classmethod
    def derive_settings(cls, is_large: bool) -> dict[str, Any]:
        # On large data, the tables and Adam's state are most of the memory.
        return {"channels": 64 if is_large else 128}

    def get_item_table(self) -> Tensor:
        return self.backbone.item_emb

    def get_trained_model(self) -> RecommenderModel:
        return self.backbone

    def get_report(self, evaluate: Callable[[torch.nn.Module], Any]) -> dict[str, Any]:
        return super().get_report(evaluate) | {"learned_half": evaluate(self.backbone)}

    def get_serving_arrays(self, data: HeteroData) -> dict[str, Tensor]:
        user, item = self.backbone()
        return {"user": user, "item": item.T}

    @torch.no_grad()
    def compute_views(self) -> list[EmbeddingPair]:
        item = self.backbone(users=self.pairs[0, :0])[1]
        if not item.norm().isfinite():
            raise DivergenceError("the model's scores are not finite")
        length = item[self.count > 0].norm(dim=1).mean()
        history = item * self.count.clamp(min=1).rsqrt().unsqueeze(1)
        whitened = whiten(item, item.size(1), 0.25)
        views = EmbeddingPair(history, item / length), EmbeddingPair(whitened, whitened)
        return [*super().compute_views(), *views]
