"""Atomic writes, the directory lock, and the checks of a stored file."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from safetensors import SafetensorError

from pyg_mmrec.errors import InputError
from pyg_mmrec.version import __version__

FORMAT = 3  # Of runs and checkpoints.
LOCK = ".lock"
# The suffix of an encoder's name that selects the encoding of format 2.
ENCODER_V1 = "#v1"
# The temporary directories of the files that only the lock's holder writes.
_TEMPORARY = re.compile(
    r"\.(weights|.+\.(json|safetensors)|embeddings\.npz|report\.html)\.[0-9a-f]{8}\.draft"
)


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[BaseFileLock]:
    """Creates `directory` and makes this thread its only writer.

    The lock is re-entrant, and the operating system releases it if the process dies.
    Readers do not need it. Call :func:`check_writable` while it is held, since another
    writer may have finished after an earlier check.

    Raises:
        InputError: If another thread or process holds the lock.
    """
    _check_permissions(directory)
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory.resolve() / LOCK, blocking=False, is_singleton=True)
    try:
        acquired_lock = lock.acquire()
    except Timeout:
        raise InputError(
            f"{directory} is locked by another process or thread that is writing to "
            f"it: wait until it has finished, or choose another directory"
        ) from None
    with acquired_lock:
        if lock.lock_counter == 1:  # Existing ones belong to a killed process.
            for path in directory.iterdir():
                if _TEMPORARY.fullmatch(path.name):
                    shutil.rmtree(path, ignore_errors=True)
        try:
            yield lock
        finally:
            with suppress(OSError):  # A job that wrote nothing leaves no directory.
                if created and os.listdir(directory) == [LOCK]:
                    (directory / LOCK).unlink()
                    for path in created:
                        path.rmdir()


def _check_permissions(directory: Path) -> None:
    existing = next(p for p in (directory, *directory.absolute().parents) if p.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not a directory that can be written to")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which then replaces `path` atomically."""
    # A directory, since safetensors puts its own temporary file beside its target.
    directory = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        with wrap_write_errors(path):
            directory.mkdir(parents=True)
            yield (temporary_path := directory / path.name)
            temporary_path.chmod(directory.stat().st_mode & 0o666)
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


class WriteError(OSError):
    """A file could not be written. The message is one line that names it."""


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Reports an I/O error in the block, such as a full disk, as one about `path`."""
    try:
        yield
    except WriteError:  # A nested block has named its own file.
        raise
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        write_error = WriteError(f"cannot write {path}: {cause}")
        write_error.errno = getattr(error, "errno", None)
        raise write_error from error


@contextmanager
def stage_json(path: Path, content: dict[str, Any]) -> Iterator[None]:
    """Writes `content` before the block, and replaces `path` with it after success."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2) + "\n")
        yield


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replaces `path` atomically."""
    with stage_json(path, content):
        pass


def check_format(header: dict[str, Any], directory: Path) -> None:
    if header["format"] > FORMAT:
        raise InputError(
            f"{directory} has format {header['format']}, and pyg_mmrec {__version__} "
            f"reads up to format {FORMAT}: upgrade pyg_mmrec"
        )


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Converts the errors of a missing or damaged file to an ``InputError``."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing: copy the whole run again") from None
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(f"{path} is truncated or damaged ({error})") from error
