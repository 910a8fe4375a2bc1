"""CPU kernels for sparse matrices. Only `sort_by_key` validates indices.

An empty array represents an omitted argument. Indices are unsigned to avoid Numba's
check for negative indices.
"""

from collections.abc import Callable
from functools import cache

from numba import prange
from numpy import float32, int64, ndarray, uint64

from pyg_mmrec.kernels.cpu.jit import compile_parallel, compile_serial
from pyg_mmrec.kernels.cpu.simd import (
    fence_memory,
    load_vector,
    multiply_add_vectors,
    prefetch_vector,
    splat_scalar,
    store_vector,
    stream_vector,
)

_LANES = 16
_CHUNK_ROWS = 256
_PREFETCH_DISTANCE = 20
_MIN_STREAMED_ELEMENTS = 1 << 19


@compile_serial
def sort_by_key(
    key: ndarray,
    other: ndarray,
    num_others: int,
    ptr: ndarray,
    perm: ndarray,
    out: ndarray,
) -> bool:
    """A counting sort that fills `ptr`, `perm`, and `out` with `other` and `key`.

    Returns False if an index is out of range. `ptr` has one extra slot, so that it can
    serve as the write cursor.
    """
    for group in range(len(ptr)):
        ptr[group] = 0
    for i in range(len(key)):
        if uint64(key[i]) >= uint64(len(ptr) - 2):
            return False
        ptr[uint64(key[i] + 2)] += 1
    for group in range(2, len(ptr)):
        ptr[group] += ptr[group - 1]
    for i in range(len(key)):
        cursor = uint64(key[i] + 1)
        perm[uint64(ptr[cursor])] = i
        ptr[cursor] += 1
    for slot in range(len(other)):
        index = uint64(perm[slot])
        out[0, slot], out[1, slot] = other[index], key[index]
        if uint64(other[index]) >= uint64(num_others):
            return False
    return True


@cache
def compile_csr_product(
    lanes: int, has_tail: bool, is_permuted: bool
) -> Callable[..., None]:
    """``out = (A @ x + base)[rows]``, for a width of at least `lanes`.

    `x_tail` and `base_tail` hold the remaining rows, which avoids a concatenation. The
    flags are compile-time constants, because a test for each entry is 20% slower.
    """

    @compile_parallel
    def multiply_csr(
        ptr: ndarray,
        col: ndarray,
        value: ndarray,
        value_index: ndarray,
        rows: ndarray,
        x: ndarray,
        x_tail: ndarray,
        base: ndarray,
        base_tail: ndarray,
        out: ndarray,
        num_threads: int,
    ) -> None:
        width, last = out.shape[1], len(col) - 1
        # Non-temporal stores keep a large output from evicting `x` from the cache.
        is_aligned = out.ctypes.data % 64 == 0 and width % 16 == 0
        is_streamed = is_aligned and out.size >= _MIN_STREAMED_ELEMENTS
        stride = num_threads * _CHUNK_ROWS
        for thread in prange(num_threads):
            # Round-robin chunks balance high-degree rows across the threads.
            for first in range(int64(thread) * _CHUNK_ROWS, len(out), stride):
                for i in range(first, min(first + _CHUNK_ROWS, len(out))):
                    row = rows[uint64(i)] if len(rows) else i
                    for start in range(0, width, lanes):
                        channel = min(start, width - lanes)  # The last may overlap.
                        total = splat_scalar(float32(0), lanes)
                        if row < len(base):
                            total = load_vector(base, row * width + channel, lanes)
                        elif len(base_tail):
                            index = (row - len(base)) * width + channel
                            total = load_vector(base_tail, index, lanes)
                        for entry in range(ptr[uint64(row)], ptr[uint64(row + 1)]):
                            ahead = uint64(min(entry + _PREFETCH_DISTANCE, last))
                            upcoming = col[ahead] * width + channel
                            index = col[uint64(entry)] * width + channel
                            if has_tail and index >= x.size:
                                prefetch_vector(x_tail, upcoming - x.size, lanes)
                                term = load_vector(x_tail, index - x.size, lanes)
                            else:
                                prefetch_vector(x, upcoming, lanes)
                                term = load_vector(x, index, lanes)
                            index = value_index[uint64(entry)] if is_permuted else entry
                            weight = splat_scalar(value[uint64(index)], lanes)
                            total = multiply_add_vectors(weight, term, total)
                        if is_streamed:
                            stream_vector(out, i * width + channel, total)
                        else:
                            store_vector(out, i * width + channel, total)
            fence_memory()

    return multiply_csr


@compile_parallel
def multiply_transposed_rows(
    ptr: ndarray,
    col: ndarray,
    value: ndarray,
    rows: ndarray,
    x: ndarray,
    out: ndarray,
    num_threads: int,
) -> None:
    """``out = A[rows].T @ x``, which reads only the entries of those rows."""
    num_cols, width = out.shape
    vector_width = width - width % _LANES
    for thread in prange(num_threads):
        # Each thread owns a range of `out`, so the sums have a fixed order.
        first = num_cols * int64(thread) // num_threads
        end = num_cols * (int64(thread) + 1) // num_threads
        for j in range(first, end):
            for channel in range(width):
                out[uint64(j), uint64(channel)] = 0
        for i in range(len(x)):
            row = rows[uint64(i)] if len(rows) else i
            for entry in range(ptr[uint64(row)], ptr[uint64(row + 1)]):
                j, weight = col[uint64(entry)], value[uint64(entry)]
                if first <= j < end:
                    weights = splat_scalar(weight, _LANES)
                    for channel in range(0, vector_width, _LANES):
                        index = j * width + channel
                        term = load_vector(x, i * width + channel, _LANES)
                        total = load_vector(out, index, _LANES)
                        total = multiply_add_vectors(weights, term, total)
                        store_vector(out, index, total)
                    for channel in range(vector_width, width):
                        out[uint64(j), uint64(channel)] += (
                            weight * x[uint64(i), uint64(channel)]
                        )


@compile_parallel
def dot_pairs(a: ndarray, b: ndarray, row: ndarray, col: ndarray, out: ndarray) -> None:
    for pair in prange(len(out)):
        i, j = uint64(row[pair]), uint64(col[pair])
        total = out.dtype.type(0)
        for channel in range(a.shape[1]):
            total += a[i, channel] * b[j, channel]
        out[pair] = total
