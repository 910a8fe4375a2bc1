"""Records which pairs a file of vectors was trained on, without disclosing them.

A membership test in the file would disclose the pairs, so the file holds only a
fingerprint: one SHA-256 digest of the whole set. The set itself is stored in the
writer's cache directory, keyed by the file's path.

A record is an array of uint64 pair keys or, if only those are known, of fingerprints.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyg_mmrec.io.files import get_cache_directory

RECORD_FIELD = "trained_pairs"
_USER_MIX = np.uint64(0x9E3779B97F4A7C15)


def hash_pairs(
    user_ids: np.ndarray, item_ids: np.ndarray, pairs: ArrayLike
) -> np.ndarray:
    """One uint64 for each pair of indices, which depends on the two IDs' text alone.

    Saved runs hold these, so the hash must never change. It is not secret: never
    write the keys to a file that may be published.
    """
    user, item = (
        pd.util.hash_array(
            np.asarray(ids, dtype=object), "utf8", "0123456789123456", False
        )[rows]
        for ids, rows in zip((user_ids, item_ids), np.asarray(pairs), strict=True)
    )
    return user * _USER_MIX + item


def merge_keys(*key_arrays: np.ndarray) -> np.ndarray:
    """The distinct keys in ascending order, as all functions here expect them."""
    # On millions of keys, `np.unique` hashes and is several times slower.
    keys = np.sort(np.concatenate([np.empty(0, np.uint64), *key_arrays]))
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


def store_record(keys: np.ndarray, vector_path: Path) -> str:
    """Caches the `keys` behind the file `vector_path`, and returns their fingerprint.

    If the cache is not writable, the guard has only the fingerprint and is stricter.
    """
    with suppress(OSError):
        cache_path = _get_cache_path(vector_path)
        cache_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        np.save(cache_path, keys)
    return _compute_fingerprint(keys)


def load_record(stored: np.ndarray, vector_path: Path | None) -> np.ndarray:
    """The record of a file whose ``trained_pairs`` is `stored`.

    Older files store the keys themselves.
    """
    if stored.dtype == np.uint64:
        return stored
    record = np.unique(stored.astype(str))
    if vector_path is not None:
        with suppress(OSError, ValueError, EOFError):
            keys = np.load(_get_cache_path(vector_path))
            if record.tolist() == [_compute_fingerprint(keys)]:
                return keys
    return record


def resolve_record(
    record: np.ndarray, candidates: Iterable[np.ndarray]
) -> np.ndarray | None:
    """The keys of `record`, or None if they are unknown and not among `candidates`."""
    if record.dtype == np.uint64:
        return record
    for keys in candidates:
        if record.tolist() == [_compute_fingerprint(keys)]:
            return keys
    return None


def _compute_fingerprint(keys: np.ndarray) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(keys, "<u8").data)
    return f"sha256:{digest.hexdigest()}"


def _get_cache_path(vector_path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(vector_path.resolve())).hexdigest()
    return get_cache_directory() / RECORD_FIELD / f"{name}.npy"
