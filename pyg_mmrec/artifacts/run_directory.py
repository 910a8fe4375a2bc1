"""What a run leaves on disk. ``run.json`` names the weights, so it is written last."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from pyg_mmrec.artifacts.migrations import migrate_format_2
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.storage import (
    FORMAT,
    check_format,
    lock_run_directory,
    stage_json,
    wrap_read_errors,
    write_atomically,
)
from pyg_mmrec.version import __version__

MANIFEST, METRICS, REPORT = "run.json", "metrics.json", "report.html"
CHECKPOINT = "checkpoint.safetensors"
_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.safetensors")


class RunFiles(NamedTuple):
    """The names of the files in one kind of run.

    Attributes:
        checkpoint: The file of an unfinished run.
        results: The files of a finished run. The first is written last.
        foreign: The files of another kind of run, which is never overwritten.
    """

    checkpoint: str
    results: tuple[str, ...]
    foreign: tuple[str, ...] = ()


RECOMMENDER_FILES = RunFiles(CHECKPOINT, (MANIFEST, METRICS, REPORT))


def check_output_directory(
    directory: Path, files: RunFiles, overwrite: bool, resume: bool = False
) -> None:
    """Raises if writing a run would replace one without `overwrite` or `resume`."""
    existing = {path.name for path in directory.iterdir()}
    if existing.intersection(files.foreign):
        raise InputError(
            f"{directory} holds a recommender's run: choose another directory"
        )
    if overwrite or (resume and existing & {files.checkpoint, files.results[0]}):
        return
    if files.checkpoint in existing:
        raise InputError(
            f"{directory} holds an unfinished run: pass `resume=True` to continue "
            f"it, or `overwrite=True` to start again"
        )
    for name in files.results:
        if name in existing:
            raise InputError(
                f"{directory} already holds {name}: choose another directory or pass "
                f"`overwrite=True`"
            )


def write_run(
    directory: Path, manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Saves a recommender. An existing run stays intact until all files are written."""
    weights = directory / f"weights-{secrets.token_hex(8)}.safetensors"
    header = {"format": FORMAT, "version": __version__, "weights": weights.name}
    with lock_run_directory(directory):
        with (
            stage_json(directory / METRICS, manifest["metrics"]),
            # The header's keys come first, and replace those of a loaded manifest.
            stage_json(directory / MANIFEST, header | manifest | header),
        ):
            with write_atomically(weights) as temporary_path:
                contiguous = {k: np.ascontiguousarray(v) for k, v in arrays.items()}
                save_file(contiguous, temporary_path)
            (directory / REPORT).unlink(missing_ok=True)  # It describes the old run.
        for path in directory.iterdir():
            if _WEIGHTS.fullmatch(path.name) and path != weights:
                with suppress(PermissionError):  # On Windows, while it is mapped.
                    path.unlink()


def read_run(directory: Path) -> tuple[dict[str, Any], Mapping[str, np.ndarray]]:
    """Returns the manifest and the arrays, each of which is read when first used.

    It takes no lock and writes nothing, so `directory` may be read-only.
    """
    manifest, weights = _read_manifest(directory)
    while True:
        with wrap_read_errors(weights):
            try:
                return manifest, _LazyArrays(weights)
            except FileNotFoundError:
                # A writer deletes the old weights only after replacing the manifest.
                missing_weights = weights
                manifest, weights = _read_manifest(directory)
                if weights == missing_weights:
                    raise


def _read_manifest(directory: Path) -> tuple[dict[str, Any], Path]:
    """Returns the manifest in the current format, and the path of its weights."""
    path = directory / MANIFEST
    if not path.is_file():
        raise InputError(f"{directory} {_explain_missing_run(directory)}")
    with wrap_read_errors(path):
        manifest = json.loads(path.read_bytes())
        check_format(manifest, directory)
        if manifest["format"] == 1:
            raise InputError(
                f"{directory} has format 1, which no release wrote: train it again"
            )
        if manifest["format"] == 2:
            migrate_format_2(manifest)
        return manifest, directory / Path(manifest["weights"]).name


def _explain_missing_run(directory: Path) -> str:
    if not directory.is_dir():
        return "is not a directory"
    if (directory / CHECKPOINT).exists():
        return "holds an unfinished run: train it again with `resume=True`"
    if (directory / "embeddings.npz").exists():
        return (
            f"holds pre-trained embeddings, not a recommender: train one with "
            f"`init='{directory}'`"
        )
    return f"is not a saved run: it has no {MANIFEST}"


class _LazyArrays(Mapping[str, np.ndarray]):
    """Keeps the file mapped, so it outlives a run that is overwritten or deleted."""

    def __init__(self, path: Path) -> None:
        self._file = safe_open(path, "numpy")
        self._arrays: dict[str, Any] = dict.fromkeys(self._file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if self._arrays[name] is None:
            self._arrays[name] = self._file.get_tensor(name)
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
