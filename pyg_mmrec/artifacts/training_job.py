"""From data to a recommender: measure a model, refit it on all pairs, and save it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import vector_to_parameters
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.artifacts import run_directory
from pyg_mmrec.artifacts.cold_items import calibrate_cold_items, infer_cold_items
from pyg_mmrec.artifacts.freeze import (
    freeze_content,
    freeze_data,
    freeze_model,
    get_scorer_kind,
)
from pyg_mmrec.artifacts.lifecycle import Job
from pyg_mmrec.artifacts.run import EXCLUDED_KINDS, Run
from pyg_mmrec.datasets.pretrained import get_pretrained_keys, read_embeddings
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation import evaluate
from pyg_mmrec.evaluation.embed import get_scorer_class
from pyg_mmrec.evaluation.popularity import summarize_by_popularity
from pyg_mmrec.evaluation.sample import UserSample, compute_user_sample_size
from pyg_mmrec.io import storage
from pyg_mmrec.io.pair_record import merge_keys
from pyg_mmrec.models import Popular, RecommenderModel
from pyg_mmrec.scoring import EmbeddingScorer
from pyg_mmrec.training.build import build_model
from pyg_mmrec.training.checkpoint import Checkpoint
from pyg_mmrec.training.experiment import measure_model
from pyg_mmrec.training.fingerprint import (
    Fingerprint,
    hash_data,
    hash_json,
    hash_tensors,
)
from pyg_mmrec.training.ranking import train_model
from pyg_mmrec.training.settings import Settings
from pyg_mmrec.utils.distributed import get_job_group


@dataclass(frozen=True)
class TrainingOptions:
    """What a run does beyond its settings. See :meth:`pyg_mmrec.Recommender.fit`."""

    init: str | os.PathLike[str] | None = None
    refit: bool = True
    exclude_val: bool = False
    negatives: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.negatives is not None and self.negatives < 1:
            raise InputError(f"`negatives` must be positive (got {self.negatives})")


class TrainingJob(Job[Run]):
    files = run_directory.RECOMMENDER_FILES

    def __init__(self, settings: Settings, options: TrainingOptions) -> None:
        self.settings, self.options = settings, options

    def prepare_data(self, data: HeteroData) -> None:
        given = self.settings.to_dict()
        self.data, self.settings = data, self.settings.sized_for(data)
        self.derived_settings = [
            name for name, x in self.settings.to_dict().items() if x != given[name]
        ]
        # A split that came with the data belongs to a benchmark, so it is kept.
        self.refits = self.options.refit and getattr(data, "split", "given") != "given"
        self.init: Tensor | None = None
        self.pretrained_pairs = get_pretrained_keys(data)
        if self.options.init is not None:
            self.init, keys = read_embeddings(self.options.init, data)
            self.pretrained_pairs = merge_keys(self.pretrained_pairs, keys)

    def compute_fingerprint(self) -> Fingerprint:
        fingerprint = self.settings.to_dict() | hash_data(self.data)
        del fingerprint["device"]  # A run may move, although rounding then differs.
        return fingerprint | {
            "init_digest": None if self.init is None else hash_tensors({"": self.init}),
            "refit": self.refits,
            "exclude_val": self.options.exclude_val,
            "negatives": self.options.negatives,
        }

    def load_result(self, directory: Path) -> tuple[Run, Fingerprint, Fingerprint]:
        # A checkpoint holds no catalogue, so only a finished run must match that.
        run, data = Run(*run_directory.read_run(directory)), self.data
        if get_job_group().rank == 0:  # A kill may have come between the two files.
            storage.write_json(
                directory / run_directory.METRICS, run.manifest["metrics"]
            )
        item_count = schema.sizes(data)[1]  # Items that were added later follow these.
        texts = (run.get_text(name)[:item_count] for name in ("title", "picture"))
        saved = _hash_catalogue(run.manifest["encoders"], *texts)
        current = _hash_catalogue(
            getattr(data, "encoders", {}), schema.titles(data), schema.pictures(data)
        )
        return run, run.manifest.get("recipe", {}) | saved, current

    def train_result(self, checkpoint: Checkpoint | None) -> tuple[Run, dict[str, Any]]:
        report = checkpoint.report if checkpoint else None
        run: Run | None = None
        if report is None:
            run, report = self._measure_run(checkpoint)
            if checkpoint and self.refits:
                checkpoint.report = report
                checkpoint.save_state(None)
        if self.refits:
            run, start = None, perf_counter()  # Frees the measured run.
            run = self._refit_run(report, checkpoint)
            report["seconds"]["refit"] = perf_counter() - start
        assert run is not None
        return run, report | {"refit": self.refits}

    def attach_metrics(
        self, result: Run, metrics: dict[str, Any], fingerprint: Fingerprint | None
    ) -> None:
        result.manifest["metrics"] = metrics
        if fingerprint is not None:
            result.manifest["recipe"] = fingerprint

    def save_result(self, result: Run, directory: Path) -> None:
        run_directory.write_run(directory, result.manifest, result.arrays)

    def _measure_run(self, checkpoint: Checkpoint | None) -> tuple[Run, dict[str, Any]]:
        data, options = self.data, self.options
        protocol: dict[str, Any] = {
            "exclude_val": options.exclude_val,
            "negatives": options.negatives,
        }
        inputs = data, self.settings, self.init, protocol, options.progress
        model, report = measure_model(*inputs, checkpoint, check_model=get_scorer_kind)
        part = "test" if report["test"] else "val"
        user_count, item_count = schema.sizes(data)
        run, report["cold_strength"] = self._freeze_run(model, data), None
        sample_size = compute_user_sample_size(model, item_count, "val")
        del model  # On large data, what follows needs its memory.
        # Without a refit, the saved run is exactly what the metrics describe.
        if self.refits and _needs_cold_vectors(run):
            val = schema.pairs(data, "val").cpu().numpy()
            report["cold_calibration"] = calibrate_cold_items(run, *val)
            run = infer_cold_items(run, report["cold_calibration"])
            report["cold_strength"] = run.manifest["cold_strength"]
        report["init"] = None if options.init is None else str(options.init)
        metrics = report[part]
        protocol["max_users"] = metrics.protocol.get("sampled_users", user_count)
        report["popular"] = evaluate(Popular(data), data, part, **protocol)

        ranked = None if options.exclude_val else metrics.lists
        size = sample_size if self.settings.large and ranked is None else None
        sample = UserSample.from_pairs(metrics.pairs, metrics.pairs, user_count, size)
        users, (row, item) = sample.users.numpy(), sample.held_out.numpy()
        if ranked is None:
            excluded = run.get_known_pairs(users, EXCLUDED_KINDS)
            entries = run.rank_users(users, 20, excluded)[:2]
        else:
            entries = (ranked >= 0).numpy().nonzero()[0], ranked[ranked >= 0].numpy()
        counts = run.count_item_pairs()
        report["by_popularity"] = summarize_by_popularity(entries, (row, item), counts)
        report["coverage"] = len(np.unique(entries[1])) / item_count
        return run, report

    def _refit_run(self, report: dict[str, Any], checkpoint: Checkpoint | None) -> Run:
        data = schema.without_held_out(self.data)
        pairs = torch.cat(list(schema.parts(self.data).values()), dim=1)
        schema.set_parts(data, {"train": pairs[:, schema.first_occurrences(pairs)]})
        model = build_model(data, self.settings, self.init)
        if epochs := report["best_epoch"]:
            batch_size = report["settings"]["batch_size"]
            chosen = replace(self.settings, epochs=epochs, batch_size=batch_size)
            train_model(model, data, chosen, self.options.progress, checkpoint, False)
        if parameters := model.get_validation_parameters():
            values = torch.tensor(report["blend"]).to(parameters[0])
            vector_to_parameters(values, parameters)
        run = self._freeze_run(model, data)
        if _needs_cold_vectors(run):
            run = infer_cold_items(run, report.get("cold_calibration"))
            strength = run.manifest["cold_strength"]
            report["cold_strength"] = strength or report["cold_strength"]
        return run

    def _freeze_run(self, model: RecommenderModel, data: HeteroData) -> Run:
        manifest = {
            "scorer": get_scorer_kind(model),
            "settings": self.settings.to_dict(),
            "derived_settings": self.derived_settings,
            "encoders": getattr(data, "encoders", {}),
            "id_column": getattr(data, "id_column", None),
            "modality_weights": getattr(model, "modality_weights", {}),
        }
        arrays = freeze_model(model, data)
        arrays["pretrained_pairs"] = self.pretrained_pairs
        if get_scorer_class(model).uses_content:  # Not cached: the refit needs memory.
            arrays |= freeze_content(data)
        return Run(manifest, arrays | freeze_data(data))


def _needs_cold_vectors(run: Run) -> bool:
    """Other scorers than those of embeddings score cold items by content already."""
    has_content = any(name.startswith("content.") for name in run.arrays)
    return has_content and isinstance(run.scorer, EmbeddingScorer)


def _hash_catalogue(encoders: dict[str, Any], *texts: np.ndarray) -> Fingerprint:
    titles, pictures = (hash_json(values.tolist()) for values in texts)
    encoders = {
        name: spec | {"model": spec["model"].removesuffix(storage.ENCODER_V1)}
        for name, spec in encoders.items()
    }
    return {
        "titles_digest": titles,
        "pictures_digest": pictures,
        "encoders_digest": hash_json(encoders),
    }


def find_derived_settings(
    manifest: dict[str, Any], model_class: type[RecommenderModel]
) -> list[str]:
    """The names of a run's settings that were not given, but derived from its data."""
    if "derived_settings" in manifest:
        return manifest["derived_settings"]
    # Format 2 does not list them, so a value that equals its default counts as derived.
    settings, sizes = manifest["settings"], manifest["metrics"]["data"]
    is_large = (
        sizes["train"] > schema.LARGE_PAIRS or sizes["items"] > schema.LARGE_ITEMS
    )
    defaults = {"large": is_large} | model_class.derive_settings(settings["large"])
    return [name for name, value in defaults.items() if settings[name] == value]
