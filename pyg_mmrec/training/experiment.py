"""Builds a model, trains it, and measures it."""

import os
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
from torch.nn.utils import parameters_to_vector
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.evaluation import Metrics, evaluate
from pyg_mmrec.evaluation.sample import compute_user_sample_size
from pyg_mmrec.evaluation.validation import get_monitor
from pyg_mmrec.io.memory import get_peak_memory_mb
from pyg_mmrec.models import RecommenderModel
from pyg_mmrec.notices import capture_notices
from pyg_mmrec.training.build import build_model
from pyg_mmrec.training.checkpoint import Checkpoint
from pyg_mmrec.training.ranking import train_model
from pyg_mmrec.training.settings import Settings
from pyg_mmrec.utils.devices import resolve_device


def run_experiment(
    data: HeteroData,
    settings: Settings,
    exclude_val: bool = False,
    progress: bool = True,
    init: str | os.PathLike[str] | torch.Tensor | None = None,
    negatives: int | None = None,
) -> dict[str, Any]:
    """Trains a model and returns its metrics, with no refit and no files."""
    start = perf_counter()
    protocol = {"exclude_val": exclude_val, "negatives": negatives}
    with capture_notices() as notices:
        _, report = measure_model(data, settings, init, protocol, progress)
    return add_resource_usage(report, start, notices)


def measure_model(
    data: HeteroData,
    settings: Settings,
    init: str | os.PathLike[str] | torch.Tensor | None,
    protocol: dict[str, Any],
    progress: bool,
    checkpoint: Checkpoint | None = None,
    check_model: Callable[[RecommenderModel], object] | None = None,
) -> tuple[RecommenderModel, dict[str, Any]]:
    """Builds and trains a model, and evaluates it with the arguments `protocol`.

    `check_model` may raise an error for the untrained model.
    """
    settings, start = settings.sized_for(data), perf_counter()
    model = build_model(data, settings, init)
    build_seconds = perf_counter() - start
    if check_model is not None:
        check_model(model)
    history = train_model(model, data, settings, progress, checkpoint)

    counts = {part: pairs.size(1) for part, pairs in schema.parts(data).items()}
    part = "test" if "test" in counts else "val"
    metrics = {
        split: evaluate_with_settings(model, data, split, settings, **protocol)
        for split in dict.fromkeys(["val", part])
    }
    user_count, item_count = schema.sizes(data)
    monitor = f"val {get_monitor(model.get_trained_model())}"
    used_settings = settings.to_dict() | {
        "device": str(resolve_device(settings.device))
    }
    if "batch_size" in used_settings:
        used_settings["batch_size"] = settings.batch_size_for(counts["train"])
    sizes = {"users": user_count, "items": item_count}
    report: dict[str, Any] = {
        "val": metrics["val"],
        "test": metrics.get("test"),
        "protocol": metrics[part].protocol | {"chosen_by": monitor},
        "settings": used_settings,
        "data": sizes | {"interactions": sum(counts.values())} | counts,
        **history.report(monitor, build_seconds),
    }
    if parameters := model.get_validation_parameters():
        report["blend"] = parameters_to_vector(parameters).tolist()
    max_users = report["protocol"].get("sampled_users", user_count)
    return model, report | model.get_report(
        lambda module: evaluate(module, data, part, max_users=max_users, **protocol)
    )


def evaluate_with_settings(
    model: torch.nn.Module,
    data: HeteroData,
    split: str,
    settings: Settings,
    **protocol: Any,
) -> Metrics:
    """Evaluates all users, or a sample if ``settings.large`` is true for `data`."""
    max_users, item_count = schema.sizes(data)
    if settings.sized_for(data).large:
        max_users = compute_user_sample_size(model, item_count, split)
    return evaluate(model, data, split, max_users=max_users, **protocol)


def add_resource_usage(
    report: dict[str, Any], start: float, notices: list[str]
) -> dict[str, Any]:
    """Adds the time since `start`, the peak memory, and the job's notices."""
    report["seconds"]["total"] = perf_counter() - start
    return report | {"peak_memory_mb": get_peak_memory_mb(), "notes": notices}
