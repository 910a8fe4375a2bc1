"""IDs as text, and their indices."""

import reprlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_mmrec.io.table import get_buffers

_KERNEL_ROWS = 1_000_000  # For fewer, loading Numba takes longer than it saves.
_KERNEL_ID_BYTES = 64


def index_ids(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct IDs in the order of :func:`sort_ids`, and each cell's index."""
    if len(column) >= _KERNEL_ROWS:
        longest = pc.max(pc.binary_length(column)).as_py()
        if longest <= _KERNEL_ID_BYTES:
            from pyg_mmrec.kernels.cpu.ids import index_short_ids

            buffers = map(get_buffers, filter(len, column.chunks))
            return index_short_ids(buffers, len(column), longest)
    encoded = column.dictionary_encode().combine_chunks()
    ids = sort_ids(encoded.dictionary)
    return ids, find_ids(encoded.dictionary, ids)[encoded.indices.to_numpy()]


def sort_ids(ids: pa.Array) -> pa.Array:
    """By length and then by text, which sorts integers numerically."""
    keys = pa.table({"length": pc.binary_length(ids), "text": ids})
    order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")])
    return ids.take(order)


def find_ids(ids: pa.Array, known: pa.Array) -> np.ndarray:
    """The index of each ID in `known`, or -1."""
    return pc.index_in(ids, known).fill_null(-1).to_numpy().astype(np.int64)


def make_row_ids(count: int) -> pa.Array:
    return pa.array(np.arange(count)).cast(pa.string())


def to_objects(ids: pa.Array) -> np.ndarray:
    return ids.to_numpy(zero_copy_only=False)


def to_index(text: Any) -> pd.Index:
    """PyG's loaders copy a pandas index, and fail on a list or an array of text."""
    return pd.Index(pd.arrays.ArrowStringArray(pa.array(text, pa.large_string())))


def format_examples(values: list[str]) -> str:
    return reprlib.Repr(maxlist=3, maxstring=80).repr(values)[1:-1]
