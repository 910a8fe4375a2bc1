"""CPU kernels for top-k search.

Row q of `keys` holds the current top k of query q, with the smallest key last. For a
small k the row is kept sorted. For a large k it has k overflow slots, and quickselect
runs when they are full, which takes half the time of a heap.
"""

import numpy as np
from numba import njit, prange
from numpy import ndarray, uint64

from pyg_mmrec.kernels.cpu.jit import compile_parallel, compile_without_refcounts
from pyg_mmrec.kernels.cpu.simd import (
    compare_greater_equal,
    count_trailing_zeros,
    load_vector,
    splat_scalar,
)
from pyg_mmrec.kernels.search_keys import pack_key as pack_tensor_key

_LANES = 64
_STRIP = 4 * _LANES
_FULL_MASK = ~uint64(0)
pack_key = njit(forceinline=True)(pack_tensor_key)


@compile_without_refcounts
def select_largest_keys(keys: ndarray, size: int, k: int) -> int:
    """Moves the `k` largest of the first `size` keys to the front, and returns the
    least of those, which is last."""
    first, last = 0, size - 1
    while first < last:
        middle = uint64((first + last) >> 1)
        pivot, keys[middle], split = keys[middle], keys[uint64(last)], first
        next_key = keys[uint64(first)]  # Read ahead to avoid a store-to-load stall.
        for index in range(first, last):  # Branchless partition.
            key, next_key = next_key, keys[uint64(index + 1)]
            keys[uint64(index)], keys[uint64(split)] = keys[uint64(split)], key
            split += key > pivot
        keys[uint64(last)], keys[uint64(split)] = keys[uint64(split)], pivot
        if split >= k - 1:
            last = split - 1
        if split <= k - 1:
            first = split + 1
    return keys[uint64(k - 1)]


@compile_without_refcounts(forceinline=True)
def _insert_score(
    keys: ndarray, used: ndarray, cutoff: ndarray, query: int, item: int, score: float
) -> None:
    row = uint64(query)
    if not score >= cutoff[row]:
        return
    key = pack_key(np.int64(np.float32(score).view(np.int32)), query, item)
    k = keys.shape[1] // 2 if len(used) else keys.shape[1]
    if key <= keys[row, uint64(k - 1)]:
        return
    if len(used):
        keys[row, uint64(k + used[row])] = key
        used[row] += 1
        if used[row] < k:
            return
        used[row] = 0
        select_largest_keys(keys[row], 2 * k, k)
    else:
        slot = k - 1
        while slot > 0 and keys[row, uint64(slot - 1)] < key:
            keys[row, uint64(slot)] = keys[row, uint64(slot - 1)]
            slot -= 1
        keys[row, uint64(slot)] = key
    min_rank = keys[row, uint64(k - 1)] >> 32
    bits = min_rank if min_rank >= 0 else -min_rank | 1 << 31
    cutoff[row] = np.int32(bits).view(np.float32)


@compile_parallel
def scan_rows(
    tile: ndarray, row0: int, col0: int, keys: ndarray, used: ndarray, cutoff: ndarray
) -> None:
    """Inserts ``tile[i, j]`` as query ``row0 + i``'s score of item ``col0 + j``."""
    width = tile.shape[1]
    for i in prange(len(tile)):
        scores, query = tile[i], row0 + np.int64(i)
        for start in range(0, width, _LANES):
            if start + _LANES <= width:
                limit = splat_scalar(cutoff[uint64(query)], _LANES)
                mask = compare_greater_equal(load_vector(scores, start, _LANES), limit)
            else:
                mask = ~(_FULL_MASK << uint64(width - start))
            while mask:
                j = start + count_trailing_zeros(mask)
                mask &= mask - uint64(1)
                _insert_score(keys, used, cutoff, query, col0 + j, scores[uint64(j)])


@compile_parallel
def scan_columns(
    tile: ndarray, row0: int, col0: int, keys: ndarray, used: ndarray, cutoff: ndarray
) -> None:
    """Inserts ``tile[i, j]`` as query ``col0 + j``'s score of item ``row0 + i``."""
    width = tile.shape[1]
    for strip in prange((width + _STRIP - 1) // _STRIP):
        first = np.int64(strip) * _STRIP
        for i in range(len(tile)):
            scores = tile[i]
            for start in range(first, min(first + _STRIP, width), _LANES):
                if start + _LANES <= width:
                    limit = load_vector(cutoff, col0 + start, _LANES)
                    mask = compare_greater_equal(
                        load_vector(scores, start, _LANES), limit
                    )
                else:
                    mask = ~(_FULL_MASK << uint64(width - start))
                while mask:
                    j = start + count_trailing_zeros(mask)
                    mask &= mask - uint64(1)
                    _insert_score(
                        keys, used, cutoff, col0 + j, row0 + i, scores[uint64(j)]
                    )
