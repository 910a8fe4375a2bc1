"""PMGT's downstream models: ID embeddings that are scored by their ``head``."""

from dataclasses import dataclass
from typing import ClassVar

from torch_geometric.data import HeteroData

from pyg_mmrec.models.mf import MF
from pyg_mmrec.models.registry import register_model
from pyg_mmrec.models.setting_types import PositiveInt
from pyg_mmrec.nn.pair_heads import DCNHead, NCFHead


class _PairModel(MF):
    @dataclass
    class Config:
        channels: PositiveInt = 128
        lr: float = 1e-3
        patience: int = 3

    presets: ClassVar = {"paper": {}}


@register_model("ncf")
class NCF(_PairModel):
    """Ranks with an :class:`~pyg_mmrec.nn.NCFHead`, and trains with BPR.

    The arguments are those of :class:`MF`.
    """

    def __init__(self, data: HeteroData, channels: int = 128) -> None:
        super().__init__(data, channels)
        self.head = NCFHead(channels)


@register_model("dcn")
class DCN(_PairModel):
    """Predicts clicks with a :class:`~pyg_mmrec.nn.DCNHead`, by cross-entropy.

    Args:
        data, channels: As in :class:`MF`.
    """

    search_metric = "auc"

    def __init__(self, data: HeteroData, channels: int = 128) -> None:
        super().__init__(data, channels)
        self.head = DCNHead(channels)
