"""Indexes short IDs faster than Arrow's ``dictionary_encode``.

An ID is packed into 64-bit words that are stored in the hash table itself, so a look-up
is one cache miss, and a block's misses overlap. IDs are right-aligned, and the padding
is a byte that never occurs in UTF-8.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from pyg_mmrec.kernels.cpu.jit import compile_serial
from pyg_mmrec.kernels.cpu.simd import prefetch_vector

_BLOCK_ROWS, _PREFETCH_DISTANCE = 1 << 14, 16
_PADDING = 0xFF


def index_short_ids(
    chunks: Iterable[tuple[np.ndarray, np.ndarray]], row_count: int, max_length: int
) -> tuple[pa.Array, np.ndarray]:
    """The sorted distinct IDs and each row's index, from (offsets, bytes) chunks."""
    width = -(-max_length // 8)
    codes = np.empty(row_count, dtype=np.int32)
    # Row i is the i-th distinct ID. Untouched pages are never allocated.
    distinct = np.empty((row_count, width), dtype=np.uint64)
    table = np.empty((0, width + 1), dtype=np.uint64)
    count = row = 0
    for offsets, data in chunks:
        for start in range(0, len(offsets) - 1, _BLOCK_ROWS):
            keys = _pack_ids(offsets[start : start + _BLOCK_ROWS + 1], data, width)
            if len(table) < 1.5 * (count + _BLOCK_ROWS):
                size = 2 << (count + _BLOCK_ROWS).bit_length()
                table = np.zeros((size, width + 1), dtype=np.uint64)
                old_codes = np.empty(count, dtype=np.int32)
                _insert_keys(distinct[:count], table, distinct, 0, old_codes)
            count = _insert_keys(keys, table, distinct, count, codes[row:])
            row += len(keys)

    text = distinct[:count].view(np.uint8)
    order = _argsort_ids(text)
    rank = np.empty(count, dtype=np.int32)
    rank[order] = np.arange(count)
    return _unpack_ids(text.take(order, axis=0)), rank.take(codes)


def _pack_ids(ends: np.ndarray, text: np.ndarray, width: int) -> np.ndarray:
    text = text[ends[0] : ends[-1]]
    text = np.concatenate([np.empty(8 * width, np.uint8), text])
    word_at_each_byte = np.ndarray(len(text) - 7, np.uint64, text, strides=(1,))
    keys = np.empty((len(ends) - 1, width), dtype=np.uint64)
    _gather_keys(word_at_each_byte, ends - ends[0], keys)
    return keys


def _argsort_ids(text: np.ndarray) -> np.ndarray:
    words = (text + np.uint8(1)).view(">u8").astype(np.uint64)  # The padding is now 0.
    return words[:, 0].argsort() if words.shape[1] == 1 else np.lexsort(words.T[::-1])


def _unpack_ids(text: np.ndarray) -> pa.Array:
    used = text != _PADDING
    ends = np.concatenate([[0], used.sum(1).cumsum()])
    buffers = pa.py_buffer(ends), pa.py_buffer(text[used])
    return pa.LargeStringArray.from_buffers(len(text), *buffers).cast(pa.string())


@compile_serial
def _gather_keys(words: np.ndarray, ends: np.ndarray, keys: np.ndarray) -> None:
    width = keys.shape[1]
    for j in range(width):
        for i in range(len(keys)):
            padding_bytes = 8 * (width - j) - (ends[i + 1] - ends[i])
            # Two shifts, since a shift by 64 is undefined.
            half = np.uint64(4 * min(max(padding_bytes, 0), 8))
            padding = ~(~np.uint64(0) << half << half)
            keys[i, j] = words[ends[i + 1] + 8 * j] | padding


@compile_serial
def _insert_keys(
    keys: np.ndarray,
    table: np.ndarray,
    distinct: np.ndarray,
    count: int,
    codes: np.ndarray,
) -> int:
    """A row of `table` is a key, and then its code plus one, or 0 if it is free."""
    size, width = keys.shape
    mask, cells = len(table) - 1, table.reshape(-1)
    slots = np.zeros(size + _PREFETCH_DISTANCE, dtype=np.int64)
    for i in range(size):
        digest = np.uint64(0)
        for j in range(width):
            digest = (digest ^ keys[i, j]) * np.uint64(0x9E3779B97F4A7C15)
            digest ^= digest >> np.uint64(32)
        digest *= np.uint64(0xD6E8FEB86659FD93)
        slots[i] = np.int64(digest >> np.uint64(32)) & mask
    for i in range(size):
        prefetch_vector(cells, slots[i + _PREFETCH_DISTANCE] * (width + 1), 32)
        slot = slots[i]
        while table[slot, width]:
            differs = np.uint64(0)
            for j in range(width):
                differs |= table[slot, j] ^ keys[i, j]
            if not differs:
                break
            slot = (slot + 1) & mask
        else:
            for j in range(width):
                table[slot, j] = distinct[count, j] = keys[i, j]
            count += 1
            table[slot, width] = count
        codes[i] = table[slot, width] - np.uint64(1)
    return count
