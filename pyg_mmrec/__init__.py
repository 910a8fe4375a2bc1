"""Multimodal recommendation for PyTorch Geometric."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyg_mmrec.version import __version__ as __version__

if TYPE_CHECKING:
    from pyg_mmrec.datasets import load_data
    from pyg_mmrec.evaluation import evaluate
    from pyg_mmrec.models import register_model
    from pyg_mmrec.recommender import Recommender
    from pyg_mmrec.training import fit

__all__ = ["Recommender", "evaluate", "fit", "load_data", "register_model"]

# Importing PyG 2.8 calls `torch.jit.script`, and no user can act on that warning.
warnings.filterwarnings(
    "ignore", r"`torch\.jit\.script` is", FutureWarning, r"torch\.jit", append=True
)

# Resolved on first use, so that the layers load without pandas and the
# command line's help without torch.
_HOME = {
    "Recommender": "recommender",
    "evaluate": "evaluation",
    "fit": "training",
    "load_data": "datasets",
    "register_model": "models",
}


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
