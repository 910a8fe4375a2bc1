"""Searches a model's settings with Optuna, on validation alone."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import BaseFileLock
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec.datasets.pretrained import read_embeddings
from pyg_mmrec.errors import DivergenceError, InputError
from pyg_mmrec.io import storage
from pyg_mmrec.models import SearchRange
from pyg_mmrec.training.build import build_model
from pyg_mmrec.training.capacity import TooLargeError
from pyg_mmrec.training.experiment import evaluate_with_settings
from pyg_mmrec.training.fingerprint import check_fingerprint, hash_data, hash_tensors
from pyg_mmrec.training.ranking import remove_test_pairs, train_model
from pyg_mmrec.training.settings import Settings, make_settings

try:
    import optuna
    from optuna.distributions import (
        CategoricalDistribution,
        FloatDistribution,
        IntDistribution,
    )
    from optuna.trial import TrialState
except ImportError as error:
    raise InputError(
        "tuning needs Optuna: install pyg_mmrec with the extra 'tune'"
    ) from error

STUDY, BEST = "study.log", "best.json"


def tune(
    data: HeteroData,
    directory: Path,
    minutes: float,
    trials: int | None = None,
    init: Path | None = None,
    on_trial: Callable[[str], None] = print,
    **fixed: Any,
) -> dict[str, Any]:
    """Runs or continues the study in `directory`, and returns its best trial.

    The first trial has the default settings. The test pairs are never read.

    Args:
        data: The split data.
        directory: Where the study is kept.
        minutes: No trial starts once the study's finished ones have taken so long.
        trials: The same, for their number.
        init: A pre-training run that starts the item table.
        on_trial: Gets a line about each trial.
        **fixed: Settings, such as ``model``, that are not searched.
    """
    defaults, data = make_settings(**fixed).sized_for(data), remove_test_pairs(data)
    space = _make_search_space(data, defaults, fixed)
    embeddings = None if init is None else read_embeddings(init, data)[0]
    fingerprint = _describe_settings(defaults, space) | hash_data(data)
    fingerprint |= {"searched": ", ".join(space), "init": str(init)}
    if embeddings is not None:
        fingerprint["init_digest"] = hash_tensors({"": embeddings})
    metric = defaults.model_class.search_metric

    with storage.lock_run_directory(directory) as lock:
        study = _open_study(directory, lock, fingerprint)
        # A study of an earlier version records only the settings that were given.
        unchanged = make_settings(model=defaults.model_class).sized_for(data)
        saved = _describe_settings(unchanged, space) | study.user_attrs["recipe"]
        advice = "Repeat its arguments, or choose another directory"
        check_fingerprint(saved, fingerprint, directory, advice)
        # A continued study must not draw its first settings again.
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=5, seed=(defaults.seed + len(study.trials)) % (1 << 32)
        )

        while True:
            done = study.get_trials(states=[TrialState.COMPLETE])
            spent = sum(trial.duration.total_seconds() for trial in done)
            if done and (spent >= 60 * minutes or (trials and len(done) >= trials)):
                break
            if not done:
                study.enqueue_trial({name: getattr(defaults, name) for name in space})
            trial = study.ask(space)
            settings = make_settings(**fixed | trial.params)
            try:
                score = _run_trial(data, settings, embeddings)[metric]
            except DivergenceError:
                score = 0.0
            except TooLargeError:
                if not done:  # Not even the defaults fit.
                    raise
                score = 0.0
            study.tell(trial, score)
            flags = format_flags(trial.params)
            on_trial(f"trial {len(done) + 1}: val {metric} {score:.4f} with {flags}")

        # A class has no text form, and a path to its file must stay as it was given.
        model = (
            fixed["model"] if isinstance(fixed.get("model"), str) else defaults.model
        )
        best = {
            "metric": metric,
            "val": study.best_value,
            "default": done[0].value,
            "trials": len(done),
            "settings": fixed | {"model": model} | study.best_params,
        }
        storage.write_json(directory / BEST, best)
    return best


def format_flags(settings: dict[str, Any]) -> str:
    """Settings as the arguments of ``train``."""
    return " ".join(f"--set {name}={value}" for name, value in settings.items())


def _run_trial(
    data: HeteroData, settings: Settings, init: Tensor | None
) -> dict[str, float]:
    model = build_model(data, settings, init)
    train_model(model, data, settings, progress=False)
    return evaluate_with_settings(model, data, "val", settings)


def _make_search_space(
    data: HeteroData, settings: Settings, fixed: dict[str, Any]
) -> dict[str, Any]:
    names = settings.to_dict().keys() - fixed.keys()
    space = {
        name: _make_distribution(values, getattr(settings, name))
        for name, values in settings.model_class.get_search_space(data).items()
        if name in names
    }
    if not space:
        raise InputError(
            f"model={settings.model} has no setting left to tune on this data"
        )
    return space


def _make_distribution(values: SearchRange | Sequence[Any], default: Any) -> Any:
    """Choices include `default`, which is the value of the first trial."""
    if not isinstance(values, SearchRange):
        return CategoricalDistribution([*values, *[default] * (default not in values)])
    is_integer = isinstance(default, int) and isinstance(values.low + values.high, int)
    distribution = IntDistribution if is_integer else FloatDistribution
    return distribution(values.low, values.high, log=values.log)


def _describe_settings(settings: Settings, space: dict[str, Any]) -> dict[str, str]:
    """The values that all trials share, whether they were given or are defaults."""
    names = settings.to_dict().keys() - space.keys() - {"device"}
    return {name: str(getattr(settings, name)) for name in sorted(names)}


class _Journal(optuna.storages.journal.JournalFileBackend):
    """Uses the directory's lock. Optuna's is a file that outlives a killed process."""

    def __init__(self, path: Path, lock: BaseFileLock) -> None:
        super().__init__(str(path), lock)
        self._path = path

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with storage.wrap_write_errors(self._path):
            super().append_logs(logs)


def _open_study(
    directory: Path, lock: BaseFileLock, fingerprint: dict[str, str]
) -> Any:
    """Loads the study, or creates it with `fingerprint`."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    path = directory / STUDY
    if path.exists():  # A kill or a full disk may have left half a record.
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    elif (directory / BEST).exists():
        raise InputError(f"{directory} already holds {BEST}: choose another directory")
    study = optuna.create_study(
        storage=optuna.storages.JournalStorage(_Journal(path, lock)),
        study_name="tune",
        direction="maximize",
        load_if_exists=True,
    )
    if "recipe" not in study.user_attrs:
        study.set_user_attr("recipe", fingerprint)
    return study
