"""The training loop, its settings and presets."""

from pyg_mmrec.models.loop_settings import TrainSettings
from pyg_mmrec.training.build import build_model
from pyg_mmrec.training.callbacks import CSVLogger, TensorBoardLogger
from pyg_mmrec.training.experiment import run_experiment
from pyg_mmrec.training.history import History
from pyg_mmrec.training.item_graph import item_graph
from pyg_mmrec.training.pretrain_settings import PretrainSettings
from pyg_mmrec.training.pretraining import pretrain
from pyg_mmrec.training.ranking import fit
from pyg_mmrec.training.settings import Settings, make_settings

__all__ = [
    "CSVLogger",
    "History",
    "PretrainSettings",
    "Settings",
    "TensorBoardLogger",
    "TrainSettings",
    "build_model",
    "fit",
    "item_graph",
    "make_settings",
    "pretrain",
    "run_experiment",
]
