"""PMGT and the recommenders, which are built from the data's training part."""

from pyg_mmrec.models.base import InteractionBatch, RecommenderModel
from pyg_mmrec.models.filter import Filter
from pyg_mmrec.models.hybrid import Hybrid
from pyg_mmrec.models.lattice import LATTICE
from pyg_mmrec.models.lightgcn import LightGCN
from pyg_mmrec.models.mf import MF
from pyg_mmrec.models.ngcf import NGCF
from pyg_mmrec.models.pair_models import DCN, NCF
from pyg_mmrec.models.pmgt import PMGT, node_features
from pyg_mmrec.models.popular import Popular
from pyg_mmrec.models.registry import get_registered_models, register_model
from pyg_mmrec.models.setting_types import SearchRange

__all__ = [
    "DCN",
    "LATTICE",
    "MF",
    "NCF",
    "NGCF",
    "PMGT",
    "Filter",
    "Hybrid",
    "InteractionBatch",
    "LightGCN",
    "Popular",
    "RecommenderModel",
    "SearchRange",
    "get_registered_models",
    "node_features",
    "register_model",
]
