"""The scorers' operations on NumPy arrays and SciPy matrices."""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

# A block fits the cache if it can, but a product of few rows is bound by memory.
_BLOCK_SCORES, _MIN_ROWS, _MAX_SCORES = 1 << 20, 64, 1 << 27
_MAX_SPARSE_DENSITY = 0.003  # Above it, the dense product is faster.
_LOWEST_SCORE = np.finfo(np.float32).min
_blas_lock = threading.Lock()  # Overlapping limits would restore each other's values.


class NumpyBackend:
    """Runs on the CPU in float32. A signal that reaches few items stays sparse."""

    sparse_layout = "csc"
    max_signal_columns: float = 32  # Keeps a hop's signals in the cache.

    def from_numpy(self, x: np.ndarray) -> Any:
        return x

    def make_operator(self, matrix: Any) -> Any:
        """Converts a SciPy matrix in `sparse_layout` for `propagate_signal`."""
        return matrix

    def make_signal(self, matrix: Any) -> Any:
        """Converts a sparse ``[items, histories]`` for `propagate_signal`."""
        return matrix

    def propagate_signal(self, operator: Any, signal: Any, beam: int | None) -> Any:
        """``operator @ signal``. With `beam`, each column keeps that many of its
        largest values, and those equal to the least of them."""
        signal = operator @ signal
        if beam is not None:
            for start, end in pairwise(signal.indptr):
                if end - start > beam:
                    values = signal.data[start:end]
                    values *= values >= np.partition(values, -beam)[-beam]
            signal.eliminate_zeros()
        elif signal.size > _MAX_SPARSE_DENSITY * math.prod(signal.shape):
            return signal if isinstance(signal, np.ndarray) else signal.toarray("C")
        return signal

    def sum_rows(self, histories: Any, x: Any) -> Any:
        """``histories @ x``, for a SciPy CSR matrix of ones."""
        return histories @ x

    def clip_negative(self, x: Any) -> Any:
        """``max(x, 0)``, in place."""
        return np.maximum(x, 0, out=x)

    def compute_log1p(self, x: Any) -> Any:
        return np.log1p(x)

    def apply_log(self, signal: Any, weight: Any, scale: Any) -> Any:
        """``weight * ln(1 + scale * signal)``, for a dense signal."""
        out = signal * scale
        out += 1  # NumPy vectorizes `log` on more processors than `log1p`.
        np.log(out, out=out)
        out *= weight
        return out

    def add_log(self, out: Any, signal: Any, weight: Any, scale: Any) -> None:
        """Adds the result of `apply_log` to `out`. The signal may be sparse."""
        if isinstance(signal, np.ndarray):
            out += self.apply_log(signal, weight, scale)
        else:
            signal = signal.tocoo()
            out[signal.row, signal.col] += self.apply_log(signal.data, weight, scale)

    def find_top_scores(self, scores: Any, k: int) -> tuple[np.ndarray, ...]:
        """The rows, columns and values of a superset of each row's `k` highest finite
        scores, with all that tie with the k-th."""
        # One vectorized pass finds the maxima of interleaved groups. At least `k`
        # scores reach the k-th highest maximum, so only those groups are read again.
        item_count, flat = scores.shape[1], scores.ravel()
        depth = math.isqrt(item_count // (2 * k)) or 1
        width, rest = divmod(item_count, depth)
        maxima = flat.reshape(scores.shape)[:, : depth * width]
        maxima = maxima.reshape(-1, depth, width).max(1)
        np.maximum(maxima[:, :rest], scores[:, depth * width :], out=maxima[:, :rest])
        threshold = np.maximum(np.partition(maxima, -k)[:, -k, None], _LOWEST_SCORE)
        row, group = np.divmod((maxima >= threshold).ravel().nonzero()[0], width)
        index = (row * item_count + group)[:, None] + np.arange(depth + 1) * width
        is_kept = flat.take(index, mode="clip") >= threshold.take(row, axis=0)
        is_kept[:, -1] &= group < rest
        index = index.take(is_kept.ravel().nonzero()[0])
        return *np.divmod(index, item_count), flat.take(index)

    def map_row_blocks[T](
        self, function: Callable[[slice], T], shape: tuple[int, int], node_count: int
    ) -> list[T]:
        """Applies `function` to blocks of the rows of a score matrix, on all cores."""
        row_count, item_count = shape
        max_rows = max(_MAX_SCORES // item_count, 1)
        step = max(_BLOCK_SCORES // item_count, min(_MIN_ROWS, max_rows))
        worker_count = 1
        if row_count > _MIN_ROWS:
            step = min(step, max(-(-row_count // _count_cores()), _MIN_ROWS))
            worker_count = min(max_rows // step, -(-row_count // step), _count_cores())
        blocks = [slice(start, start + step) for start in range(0, row_count, step)]
        if worker_count < 2:
            return list(map(function, blocks))
        # Idle BLAS threads spin, so the workers divide them.
        with _blas_lock, _get_blas().limit(limits=_count_cores() // worker_count):
            function(slice(0, 1))  # Or each worker would build the lazy arrays.
            with ThreadPoolExecutor(worker_count) as pool:
                return list(pool.map(function, blocks))


@cache
def _count_cores() -> int:
    """BLAS's thread count, which follows ``OMP_NUM_THREADS`` and the affinity."""
    counts = [library["num_threads"] for library in _get_blas().info()]
    return max(counts, default=os.cpu_count() or 1)


@cache
def _get_blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
