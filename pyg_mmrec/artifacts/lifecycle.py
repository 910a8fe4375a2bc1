"""The lifecycle of a training or pre-training run: lock, resume, train and save."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar

from torch_geometric.data import HeteroData

from pyg_mmrec.artifacts.run_directory import RunFiles, check_output_directory
from pyg_mmrec.errors import DivergenceError, InputError
from pyg_mmrec.io.storage import lock_run_directory
from pyg_mmrec.notices import capture_notices
from pyg_mmrec.training.checkpoint import Checkpoint, exists_on_all_ranks
from pyg_mmrec.training.experiment import add_resource_usage
from pyg_mmrec.training.fingerprint import Fingerprint, check_fingerprint, find_changes
from pyg_mmrec.utils.distributed import get_job_group

_RESTART = "Repeat its arguments, or pass `overwrite=True` in place of `resume=True`"


class Job[Result](ABC):
    """One kind of run. `prepare_data` is called first."""

    files: ClassVar[RunFiles]

    @abstractmethod
    def prepare_data(self, data: HeteroData) -> None: ...

    @abstractmethod
    def compute_fingerprint(self) -> Fingerprint:
        """Everything that determines the result."""

    @abstractmethod
    def load_result(self, directory: Path) -> tuple[Result, Fingerprint, Fingerprint]:
        """A finished run, its fingerprint, and further entries that it must match."""

    @abstractmethod
    def train_result(
        self, checkpoint: Checkpoint | None
    ) -> tuple[Result, dict[str, Any]]:
        """The result and its metrics."""

    @abstractmethod
    def attach_metrics(
        self, result: Result, metrics: dict[str, Any], fingerprint: Fingerprint | None
    ) -> None: ...

    @abstractmethod
    def save_result(self, result: Result, directory: Path) -> None: ...


@dataclass(frozen=True)
class RunOutput:
    """Where a run is saved, if anywhere, and what happens to one that is there."""

    directory: Path | None = None
    resume: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.resume and self.directory is None:
            raise InputError("`resume=True` needs the run's directory, as `out`")


@contextmanager
def run_job[Result](
    job: Job[Result],
    load_data: Callable[[], HeteroData],
    output: RunOutput,
    source: str,
) -> Iterator[Result]:
    """Runs or continues `job`, and yields its result while the directory is locked.

    Args:
        job: What to train.
        load_data: Reads the data, once the directory is known to be usable.
        output: Where to save the run.
        source: The name of the data, for the metrics.
    """
    start, directory = perf_counter(), output.directory

    def train_result(checkpoint: Checkpoint | None) -> Result:
        with capture_notices() as notices:
            result, metrics = job.train_result(checkpoint)
        metrics["data"]["source"] = source
        # Through JSON, so that a run has the same metrics before and after saving.
        metrics = json.loads(json.dumps(add_resource_usage(metrics, start, notices)))
        job.attach_metrics(
            result, metrics, checkpoint.fingerprint if checkpoint else None
        )
        return result

    if directory is None:
        job.prepare_data(load_data())
        yield train_result(None)
        return

    with _lock_on_rank_zero(directory, job.files, output):
        job.prepare_data(load_data())
        path, fingerprint = directory / job.files.checkpoint, job.compute_fingerprint()
        result = None
        if not output.resume:
            _delete_checkpoint(path)
            get_job_group().all_gather_objects(None)  # No rank may still see it.
        elif not exists_on_all_ranks(path):
            result = _load_finished_run(job, directory, fingerprint, output.overwrite)
        if result is None:
            try:
                result = train_result(Checkpoint(path, fingerprint, _RESTART))
            except DivergenceError:  # Resuming could only diverge again.
                _delete_checkpoint(path)
                raise
            if get_job_group().rank == 0:
                job.save_result(result, directory)
                path.unlink(missing_ok=True)
        yield result


def _load_finished_run[Result](
    job: Job[Result], directory: Path, fingerprint: Fingerprint, overwrite: bool
) -> Result | None:
    """The run in `directory`, unless there is none or `overwrite` replaces it."""
    if not exists_on_all_ranks(directory / job.files.results[0]):
        return None
    result, saved, further = job.load_result(directory)
    if overwrite and find_changes(saved, fingerprint | further):
        return None
    check_fingerprint(saved, fingerprint | further, directory, _RESTART)
    return result


def _delete_checkpoint(path: Path) -> None:
    if get_job_group().rank == 0:
        path.unlink(missing_ok=True)


@contextmanager
def _lock_on_rank_zero(
    directory: Path, files: RunFiles, output: RunOutput
) -> Iterator[None]:
    """Only rank 0 writes, and so locks and checks. All ranks raise its error."""
    group, message = get_job_group(), None
    with ExitStack() as stack:
        if group.rank == 0:
            try:
                stack.enter_context(lock_run_directory(directory))
                check_output_directory(
                    directory, files, output.overwrite, output.resume
                )
            except InputError as error:
                message = str(error)
        if message := group.broadcast_from_rank_zero(message):
            raise InputError(message)
        yield
