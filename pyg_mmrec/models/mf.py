from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.models.base import RecommenderModel
from pyg_mmrec.models.registry import register_model
from pyg_mmrec.models.setting_types import PositiveInt
from pyg_mmrec.utils import take

# The training settings of LATTICE's authors, who also use them for its backbones.
PAPER_TRAINING: dict[str, Any] = {
    "batch_size": 1024,
    "lr": 5e-4,
    "lr_decay": 0.96 ** (1 / 50),
    "l2": 1e-5,
    "eval_every": 5,
    "patience": 10,
}


@register_model("mf")
class MF(RecommenderModel):
    """Matrix factorisation: one embedding for each user and each item.

    Like every model here, it returns ``(user_emb, item_emb)``, for all users and items
    or for the given ``users`` and ``items``.

    Args:
        data: The data. Only its training part is read.
        channels: Size of the embeddings.
    """

    @dataclass
    class Config:
        channels: PositiveInt = 64
        l2: float = 0.1

    presets: ClassVar = {"paper": PAPER_TRAINING}
    uses_features = False

    def __init__(self, data: HeteroData, channels: int = 64) -> None:
        super().__init__(data)
        self.user_emb, self.item_emb = (
            make_id_table(n, channels) for n in schema.sizes(data)
        )

    def forward(
        self, users: Tensor | None = None, items: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return take(self.user_emb, users), take(self.item_emb, items)


def make_id_table(num_ids: int, channels: int) -> torch.nn.Parameter:
    """A new table of ID embeddings."""
    return torch.nn.Parameter(
        torch.nn.init.xavier_uniform_(torch.empty(num_ids, channels))
    )
