"""The effect of PMGT initialization on NCF and DCN."""

from itertools import product

import torch
import torch.nn.functional as F

from benchmarks.measure import make_cell, make_metric_cells
from pyg_mmrec import evaluate, fit, schema
from pyg_mmrec.training import (
    PretrainSettings,
    build_model,
    item_graph,
    make_settings,
    pretrain,
)

CHANNELS = 128
GRID = [{"lr": 1e-3}, {"lr": 3e-3}]
ABLATIONS = {
    "Defaults": {},
    "No diversity term": {"beta": 0},
    "No feature loss": {"feature_weight": 0},
    "Uniform neighbours as the context": {"num_neighbors": [10], "uniform": True},
    "Explicit negatives": {"in_batch": False},
    "The paper's preset": {"preset": "paper"},
}


def embed_with_pmgt(data, preset="default", uniform=False, **given):
    graph = item_graph(data, PretrainSettings.of(preset, **given).graph_transform())
    if uniform:
        del graph.edge_weight
    return pretrain(graph, preset, progress=False, **given)[0].embed(graph)


def embed_with_pca(data, **_):
    x = torch.cat([F.normalize(x) for x in schema.features(data).values()], dim=1)
    present = x.any(1, keepdim=True)
    x = (x - x.sum(0) / present.sum()) * present
    return F.normalize(x @ torch.linalg.eigh(x.T @ x).eigenvectors[:, -CHANNELS:])


def embed_randomly(data, **_):
    shape, generator = (schema.sizes(data)[1], CHANNELS), torch.Generator()
    return F.normalize(torch.randn(shape, generator=generator.manual_seed(0)))


INITIALIZERS = {
    "Default": lambda data, **_: None,
    "Random, unit length": embed_randomly,
    "PCA of the features": embed_with_pca,
    "PMGT": embed_with_pmgt,
}


def tune_model(data, name, init, grid):
    """The model of the grid's best point on validation."""
    trials = []
    for point in grid:
        settings = make_settings(model=name, **point)
        model = build_model(data, settings, init)
        score = max(fit(model, data, False, **settings.for_fit()).scores.values())
        trials.append((score, model))
    return max(trials, key=lambda trial: trial[0])[1]


def evaluate_downstream(bench, data, init, part, grid):
    grid = bench.select_size(grid, [bench.quick_settings])
    ncf, dcn = (tune_model(data, name, init, grid) for name in ("ncf", "dcn"))
    clicks = evaluate(dcn, data, part, negatives=1)  # Its ranking is not reported.
    return make_metric_cells(evaluate(ncf, data, part), "NCF") | {
        "DCN AUC": make_cell(clicks["auc"]),
        "DCN log loss": make_cell(clicks["log_loss"]),
    }


def compare_initializations(bench):
    """Tunes each initialization on one grid, and tests only the best point."""
    for name, start in bench.select_parts(
        product(bench.select_datasets("beauty", "clothing"), INITIALIZERS)
    ):
        data = bench.load_dataset(name)
        init = INITIALIZERS[start](data, **bench.quick_settings)
        yield {"Data": name, "Initialization": start} | evaluate_downstream(
            bench, data, init, "test", GRID
        )


def run_ablation(bench):
    """Changes one setting at a time, and evaluates on validation."""
    for title in bench.select_parts(
        bench.select_size(ABLATIONS, ["Explicit negatives"])
    ):
        data = bench.load_dataset("beauty")
        init = embed_with_pmgt(data, **ABLATIONS[title] | bench.quick_settings)
        yield {"Pre-training": title} | evaluate_downstream(
            bench, data, init, "val", [{}]
        )
