"""The default model's accuracy, what its parts add, and how it serves cold items."""

import copy
from itertools import product

import torch

from benchmarks.measure import make_cell, make_metric_cells, time_call
from benchmarks.models.built_in import train_model
from pyg_mmrec import evaluate, schema
from pyg_mmrec.models.blend import fit_blend
from pyg_mmrec.training import build_model, make_settings

SETS = "baby", "sports", "clothing", "tiktok", "clothing-cold"


def overall(bench):
    for name, seed in bench.select_parts(
        product(bench.select_datasets(*SETS), [*bench.select_seeds(3), "filter"])
    ):
        data = bench.load_dataset(name)
        if seed == "filter":  # It draws no random numbers.
            recall = evaluate(train_model(data, model="filter"), data)["recall@20"]
            yield {"Data": name, "Filter's recall": make_cell(recall)}
            continue
        model, seconds = time_call(train_model, data, seed, **bench.quick_settings)
        half = evaluate(model.backbone, data)["recall@20"]
        yield {
            "Data": name,
            **make_metric_cells(evaluate(model, data), "Test"),
            "Fit time": make_cell(seconds, "s"),
            "Learned half's recall": make_cell(half),
        }


def get_term_groups(model):
    """Each group of terms, as a parameter and a mask of its entries."""
    by_content = torch.tensor(["content" in path for path in model.filter.paths])
    learned = torch.arange(len(model.view_weight)) >= len(model.modalities)
    return {
        "learned views": (model.view_weight, learned),
        "feature views": (model.view_weight, ~learned),
        "paths with content": (model.filter.weight, by_content),
        "paths without content": (model.filter.weight, ~by_content),
        "low-rank term": (model.others, torch.arange(3) == 0),
        "count": (model.others, torch.arange(3) == 2),
    }


def ablation(bench):
    """Holds one group's weights at zero, and chooses the others again."""
    for name in bench.select_parts(bench.select_datasets("baby", "movielens")):
        data = bench.load_dataset(name)
        whole, fresh = (
            train_model(data, **bench.quick_settings),
            build_model(data, make_settings()),
        )
        fresh.backbone = whole.backbone
        yield {
            "Terms": "All",
            **make_metric_cells(evaluate(whole, data, "val"), f"{name}: val"),
        }
        for group in list(get_term_groups(fresh))[: bench.select_size(None, 1)]:
            model = copy.deepcopy(fresh)
            parameter, dropped = get_term_groups(model)[group]
            if dropped.any():
                parameter.data[dropped] = 0
                parameter.register_hook(lambda grad, dropped=dropped: grad * ~dropped)
                fit_blend(model, data)
                found = evaluate(model, data, "val")
                yield {
                    "Terms": f"No {group}",
                    **make_metric_cells(found, f"{name}: val"),
                }


def mixed(bench):
    """A tenth of the items also lose all their pairs, half of them to each part."""
    data = bench.load_dataset("beauty").clone()
    parts = schema.parts(data)
    everything = torch.cat(list(parts.values()), dim=1)
    generator = torch.Generator().manual_seed(0)
    group = torch.randperm(schema.sizes(data)[1], generator=generator) % 20
    warm = {part: pairs[:, group[pairs[1]] > 1] for part, pairs in parts.items()}
    cold_val, cold_test = (everything[:, group[everything[1]] == n] for n in (0, 1))
    store = data[schema.INTERACTS]
    store.edge_index = warm["train"]
    store.val_edge_index = torch.cat([warm["val"], cold_val], dim=1)

    model = train_model(data, **bench.quick_settings)
    for name, pairs in ("Warm", warm["test"]), ("Cold", cold_test):
        store.test_edge_index = pairs
        yield {"Pairs": name, **make_metric_cells(evaluate(model, data), "Test")}
