"""Text and images as vectors, cached on disk by model and content."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.files import PathLike, format_count, get_cache_directory, to_path

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "facebook/dinov2-small"


def pin_model_revision(model: PathLike, is_text: bool) -> str:
    """An absolute path or ``NAME@COMMIT``, so that later items get the same encoder."""
    name = str(to_path(model).resolve() if to_path(model).is_dir() else model)
    return _make_encoder(name, is_text).pinned


def encode_text(
    texts: Sequence[str], model: str, progress: bool, device: str = "auto"
) -> Tensor:
    """One row for each text, and zeros for an empty one."""
    inputs = {row: normalize("NFC", text) for row, text in enumerate(texts) if text}
    # Texts of similar length share a batch, which saves most of the padding.
    inputs = dict(sorted(inputs.items(), key=lambda entry: -len(entry[1])))
    encoder = _make_encoder(model, True, device)
    return _encode_inputs(encoder, inputs, len(texts), str.encode, progress)


def encode_images(
    paths: Sequence[Path | None], model: str, progress: bool, device: str = "auto"
) -> Tensor:
    """One row for each image, and zeros for one that is absent or unreadable."""
    inputs = {row: path for row, path in enumerate(paths) if path}
    encoder = _make_encoder(model, False, device)
    return _encode_inputs(encoder, inputs, len(paths), _hash_file, progress)


def _make_encoder(model: str, is_text: bool, device: str = "auto") -> Any:
    if not (find_spec("sentence_transformers") and find_spec("PIL")):
        raise InputError("`text` and `images` need pyg_mmrec's extra 'encode'")
    from pyg_mmrec.io._hub import ImageEncoder, TextEncoder

    return (TextEncoder if is_text else ImageEncoder)(model, device)


def _hash_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return b""  # The encoder will find it unreadable too.


def _encode_inputs(
    encoder: Any,
    inputs: dict[int, Any],
    row_count: int,
    to_bytes: Callable[[Any], bytes],
    progress: bool,
) -> Tensor:
    model = hashlib.sha256(encoder.identity.encode()).digest()
    keys = {i: hashlib.sha256(model + to_bytes(v)).digest() for i, v in inputs.items()}
    query, x = "SELECT vector FROM vectors WHERE key = ?", None
    with _open_cache() as cache:
        pending = {
            key: inputs[row]
            for row, key in keys.items()
            if not cache.execute(query, [key]).fetchone()
        }
        for batch_keys in track(
            list(batched(pending, encoder.batch_size)),
            f"encoding {format_count(len(pending), encoder.modality)}",
            console=Console(stderr=True),
            disable=not (progress and pending),
        ):
            prepared = encoder.prepare_batch([pending[key] for key in batch_keys])
            pairs = zip(batch_keys, prepared, strict=True)
            if batch := {key: value for key, value in pairs if value is not None}:
                vectors = encoder(list(batch.values())).astype("<f4")
                rows = zip(batch, map(np.ndarray.tobytes, vectors), strict=True)
                with cache:  # The first vector stays, so concurrent runs agree.
                    cache.executemany("INSERT OR IGNORE INTO vectors VALUES(?,?)", rows)
        for row, key in keys.items():
            if stored := cache.execute(query, [key]).fetchone():
                vector = np.frombuffer(stored[0], "<f4")
                if x is None:
                    x = np.zeros((row_count, len(vector)), dtype=np.float32)
                x[row] = vector
    if x is None:
        raise InputError(f"no item has a readable {encoder.modality}")
    return torch.from_numpy(x)


@contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    """Opens the cache, or a temporary one if its directory is read-only."""
    path = get_cache_directory() / "vectors.sqlite"
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    name = path if os.access(path.parent, os.W_OK) else ":memory:"
    try:
        with closing(sqlite3.connect(name, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors(key PRIMARY KEY, vector)")
            yield cache
    except sqlite3.Error as error:
        raise InputError(
            f"{path}: {error}; delete it, or name another directory in PYG_MMREC_CACHE"
        ) from error
