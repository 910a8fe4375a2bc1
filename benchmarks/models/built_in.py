"""This project's models."""

from functools import partial

from benchmarks.models import GRAPH_GRID, GRAPH_TRAINING, Model
from pyg_mmrec import fit
from pyg_mmrec.training import build_model, make_settings


def train_model(data, seed=0, preset="default", **given):
    settings = make_settings(preset, seed=seed, **given)
    model = build_model(data, settings)
    fit(model, data, progress=False, **settings.for_fit())
    return model


def define_model(name, grid, **fixed):
    fixed = {"model": name.lower()} | fixed
    return Model(name, "pyg_mmrec", partial(train_model, **fixed), grid)


MODELS = [
    define_model("Popular", [{}]),
    define_model("MF", [{"l2": l2} for l2 in (0.03, 0.1, 0.3)]),
    define_model("NGCF", GRAPH_GRID, **GRAPH_TRAINING),
    define_model("LightGCN", GRAPH_GRID, **GRAPH_TRAINING),
    define_model("LATTICE", GRAPH_GRID, **GRAPH_TRAINING),
    define_model("Filter", [{}]),
    define_model("Hybrid", [{}]),
]
