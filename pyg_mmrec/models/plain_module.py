import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec.evaluation.embed import Embedder, get_head
from pyg_mmrec.models.base import RecommenderModel
from pyg_mmrec.nn import PairHead


class PlainModule(RecommenderModel):
    """Adapts any module that returns ``(user_emb, item_emb)`` to the training loop.

    The module's ``compute_loss(batch)`` and ``on_epoch_start(epoch)`` are used if it
    has them.
    """

    def __init__(self, data: HeteroData, module: torch.nn.Module) -> None:
        super().__init__(data)
        self.module: Any = module
        self._embed = Embedder(module, data)
        if getattr(module, "scorer_class", None):
            names = "scorer_class", "get_scorer_arrays"
            vars(self).update({name: getattr(module, name) for name in names})

    @property
    def head(self) -> PairHead | None:
        return get_head(self.module)

    @property
    def has_custom_loss(self) -> bool:
        # A wrapper, such as `torch.compile`'s, may expose the default loss.
        method = getattr(self.module, "compute_loss", None)
        is_default = getattr(method, "__func__", None) is RecommenderModel.compute_loss
        return self._has_hook("compute_loss") and not is_default

    def forward(
        self, users: Tensor | None = None, items: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._embed(users, items)

    def compute_loss(self, batch: Any) -> Tensor | Mapping[str, Tensor]:
        if self.has_custom_loss:
            return self.module.compute_loss(batch)
        return super().compute_loss(batch)

    def on_epoch_start(self, epoch: int) -> None:
        if self._has_hook("on_epoch_start"):
            self.module.on_epoch_start(epoch)

    def _has_hook(self, name: str) -> bool:
        """A method of that name with another signature is the module's own."""
        try:
            inspect.signature(getattr(self.module, name)).bind(None)
        except (AttributeError, TypeError):
            return False
        return True
