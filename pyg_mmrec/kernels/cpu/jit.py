"""Compiles and launches Numba kernels. Import it lazily, since Numba loads slowly.

A cached loop is rebuilt when its own file changes. After editing only a helper that it
inlines, delete ``__pycache__``.
"""

import threading
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numba
import torch
from torch import Tensor

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}}
_launch_lock = threading.Lock()  # Numba's fallback thread pool is not re-entrant.
_thread_state = threading.local()

# Disables reference counting, by a private Numba option, in helpers of inner loops.
compile_without_refcounts = partial(numba.njit, _nrt=False)


def compile_serial(loop: Any) -> Callable[..., Any]:
    """Compiles a loop over arrays, to be called with CPU tensors."""
    return _compile_kernel(loop, parallel=False)


def compile_parallel(loop: Any) -> Callable[..., None]:
    """Compiles a ``prange`` loop, which follows torch's thread count."""
    serial_kernel = compile_serial(_copy_with_suffix(loop, "serial"))
    parallel_kernel = _compile_kernel(_copy_with_suffix(loop, "parallel"), True)

    def launch_kernel(*args: Any) -> None:
        threads = torch.get_num_threads()
        if threads == 1:  # Numba's thread pool would crash a forked loader worker.
            return serial_kernel(*args)
        with _launch_lock:
            if getattr(_thread_state, "threads", None) != threads:
                _thread_state.threads = threads
                numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
                # Starting Numba's pool resets the OpenMP runtime that torch shares.
                torch.set_num_threads(threads)
            parallel_kernel(*args)

    return launch_kernel


def _compile_kernel(loop: Any, parallel: bool) -> Callable[..., Any]:
    """Tensors are passed as contiguous arrays, so outputs must be contiguous."""
    try:
        kernel = numba.njit(cache=True, parallel=parallel, **_OPTIONS)(loop)
    except RuntimeError:  # No cache directory is writable.
        kernel = numba.njit(parallel=parallel, **_OPTIONS)(loop)
    return lambda *args: kernel(
        *[a.contiguous().data.numpy() if isinstance(a, Tensor) else a for a in args]
    )


def _copy_with_suffix(loop: Any, suffix: str) -> FunctionType:
    """Numba names cache files and symbols after the function, so builds must differ."""
    clone = FunctionType(loop.__code__, loop.__globals__, closure=loop.__closure__)
    constants = [str(cell.cell_contents) for cell in loop.__closure__ or ()]
    clone.__qualname__ = "_".join([loop.__name__, suffix, *constants])
    return clone
