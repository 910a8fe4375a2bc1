"""The models that are compared. Each file here lists its own as `MODELS`."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

TRIALS = 9

# The graph models share one grid, so that only implementations differ.
GRAPH_TRAINING = {"batch_size": 4096, "lr": 0.006, "patience": 3}
GRAPH_GRID = [{"num_layers": depth} for depth in (2, 3, 4)]


class Model(NamedTuple):
    """
    Attributes:
        source: The origin of the implementation.
        fit: Maps data that has no test part, a seed and one point of the grid to a
            trained module that `pyg_mmrec.evaluate` takes.
        grid: At most `TRIALS` dicts of settings.
        needs: A package without which the model is not run.
        dense: Its number of item-by-item matrices. It is skipped if they do not fit.
    """

    name: str
    source: str
    fit: Callable
    grid: list[dict]
    needs: str = "torch"
    dense: int = 0


def list_models():
    files = (f"{__name__}.{file.name}" for file in pkgutil.iter_modules(__path__))
    models = [model for file in files for model in importlib.import_module(file).MODELS]
    for model in models:
        if len(model.grid) > TRIALS:
            raise ValueError(f"{model.name} has more than {TRIALS} trials")
    return sorted(models, key=lambda model: model.source)
