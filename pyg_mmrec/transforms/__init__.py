"""PyG transforms for interaction data."""

from pyg_mmrec.transforms.co_interaction_graph import CO_INTERACTS, CoInteractionGraph
from pyg_mmrec.transforms.modality_knn_graph import ModalityKNNGraph
from pyg_mmrec.transforms.split import (
    ColdSplit,
    RandomSplit,
    Split,
    TimeSplit,
    make_split,
)

__all__ = [
    "CO_INTERACTS",
    "CoInteractionGraph",
    "ColdSplit",
    "ModalityKNNGraph",
    "RandomSplit",
    "Split",
    "TimeSplit",
    "make_split",
]
