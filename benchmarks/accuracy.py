"""The accuracy tables. Every model gets the same splits, metrics and tuning budget."""

import copy
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from itertools import product

import psutil
import torch

from benchmarks import cold_start, graph_learning, hybrid, pmgt_accuracy
from benchmarks.bench import make_tiny_data
from benchmarks.measure import make_cell, make_metric_cells, time_call
from benchmarks.models import list_models
from benchmarks.models.built_in import define_model
from benchmarks.results import SELECTION_METRIC, SETTINGS
from pyg_mmrec import evaluate, schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.training import make_settings

BASELINES = "ItemKNN", "EASE", "ALS", "LightGCN", "LATTICE", "Filter", "Hybrid"


def run_trials(bench, name, models, seeds=1, split=None):
    """A row for each point of each grid. The table shows the best on validation."""
    models = {model.name: model for model in models}
    available_bytes = bench.select_size(psutil.virtual_memory().available, 1 << 27)
    label = f"{name}, {split} split" if split else name
    parts = [
        (label, title, trial, seed)
        for title, model in models.items()
        for trial, seed in product(
            range(bench.select_size(len(model.grid), 1)), bench.select_seeds(seeds)
        )
    ]
    for _, title, trial, seed in bench.select_parts(parts):
        model, data = models[title], bench.load_dataset(name, split)
        point, train_data = model.grid[trial], copy.copy(data)
        del train_data[schema.INTERACTS].test_edge_index
        row = {"Data": label, "Model": title, "Source": model.source}
        try:
            if not find_spec(model.needs):
                raise InputError(f"it needs the package {model.needs}")
            if model.dense * 4 * schema.sizes(data)[1] ** 2 > available_bytes:
                raise InputError("its dense matrices are too large")
            if not bench.quick:  # Keeps imports and compiling out of the time.
                model.fit(make_tiny_data(), seed, **point)
            torch.manual_seed(seed)
            trained, seconds = time_call(model.fit, train_data, seed, **point)
        except InputError as error:
            print(f"{title} is not run: {error}", file=sys.stderr)
            yield row | {SETTINGS: "", SELECTION_METRIC: None}
            continue
        yield row | {
            SETTINGS: " ".join(f"`{key}={value}`" for key, value in point.items()),
            SELECTION_METRIC: make_cell(evaluate(trained, data, "val")["recall@20"]),
            **make_metric_cells(evaluate(trained, data), "Test"),
            "Fit time": make_cell(seconds, "s"),
        }


def compare_models(bench):
    """The listed models, and those of --model with their default settings."""
    models = list(list_models())
    for spec in bench.model_specs:
        make_settings(model=spec)  # Raises for an invalid spec before any training.
        model = define_model(f"`{spec}`", [{}], model=spec, **bench.quick_settings)
        models.append(model._replace(source="--model"))
    yield from run_trials(bench, *bench.select_datasets("baby"), models)


def compare_baselines(bench):
    """The strongest models again, on sets with features, and split by time."""
    known = {model.name: model for model in list_models()}
    # On dense data, the shared patience stops these at an early plateau.
    high_patience_grid = [{"num_layers": depth, "patience": 10} for depth in (2, 4)]
    for name in "LightGCN", "LATTICE":
        known[name] = known[name]._replace(grid=known[name].grid + high_patience_grid)
    selected = [known[name] for name in bench.select_size(BASELINES, BASELINES[:1])]
    names = bench.select_datasets("beauty", "movielens")
    for name in names:
        yield from run_trials(bench, name, selected)
    if "movielens" in names:  # Other data need not have times.
        yield from run_trials(bench, "movielens", selected, split="time")


def reproduce_paper(bench):
    """The LATTICE paper's table, without tuning."""
    fixed = {"preset": "paper"} | bench.quick_settings
    *others, lattice = [
        *(define_model(name, [{}], **fixed) for name in ("MF", "NGCF", "LightGCN")),
        define_model("LATTICE on MF", [{}], model="lattice", backbone="mf", **fixed),
        define_model("LATTICE on LightGCN", [{}], model="lattice", **fixed),
    ]
    for number, name in enumerate(
        bench.select_datasets("baby-lattice", "sports-lattice")
    ):
        yield from run_trials(bench, name, [lattice] if number else [*others, lattice])


def compare_lattice_variants(bench):
    """LATTICE's defaults, its variants and a tuned LightGCN."""
    fixed = {"model": "lattice"} | bench.quick_settings
    variants = [
        define_model(
            "LightGCN", [{"num_layers": n} for n in (2, 4, 6)], **bench.quick_settings
        ),
        define_model("LATTICE", [{}], **fixed),
        define_model("LATTICE, frozen graph", [{"skip": 1}], **fixed),
        define_model("LATTICE, deeper", [{"item_layers": 3}], **fixed),
    ]
    for name in bench.select_datasets("baby", "clothing", "tiktok"):
        yield from run_trials(bench, name, variants, seeds=3 if name == "tiktok" else 1)


def run_examples(bench):
    """Two of the examples, each without and with the items' content."""
    selected = {"pyg_lightgcn": "clothing", "freedom": "beauty"}
    for script in bench.select_parts(bench.select_size(selected, ["freedom"])):
        (name,), source = (
            bench.select_datasets(selected[script]),
            bench.get_source(selected[script]),
        )
        with redirect_stdout(sys.stderr):
            main = import_module(f"examples.{script}").main
            baseline, with_content = main(
                source, progress=False, **bench.quick_settings
            ).values()
        yield {
            "Example": f"`{script}`",
            "Data": name,
            "Without content": make_cell(baseline),
            "With content": make_cell(with_content),
        }


TABLES = {
    "models": compare_models,
    "baselines": compare_baselines,
    "hybrid": hybrid.overall,
    "hybrid-terms": hybrid.ablation,
    "cold-items": hybrid.mixed,
    "cold-start": cold_start.table,
    "pmgt": pmgt_accuracy.compare_initializations,
    "pmgt-terms": pmgt_accuracy.run_ablation,
    "examples": run_examples,
    "paper": reproduce_paper,
    "lattice": compare_lattice_variants,
    "graph-learning": graph_learning.compare_skip_values,
}
