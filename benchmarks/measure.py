"""Measures time and memory, and describes the machine."""

import multiprocessing
import os
import platform
import re
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path
from time import perf_counter

import psutil
import torch

from pyg_mmrec.io.memory import get_peak_memory_mb

_PACKAGES = (
    "pyg_mmrec torch torch-geometric numba numpy pyarrow torch-sparse pyg-lib "
    "faiss-cpu implicit triton"
)
_MIN_ROUNDS, _MAX_ROUNDS = 3, 15

assert_close = partial(torch.testing.assert_close, atol=1e-4, rtol=1e-4)


def make_cell(values, unit=""):
    """A cell of one or several measurements. A score has no unit."""
    values = values if isinstance(values, list) else [values]
    return {"values": [float(f"{value:.6g}") for value in values], "unit": unit}


def make_metric_cells(metrics, title=""):
    """The cells of the two headline metrics."""
    names = "Recall@20", "NDCG@20"
    return {
        f"{title} {name}".strip(): make_cell(metrics[name.lower()]) for name in names
    }


def time_call(function, *args, **kwargs):
    """The result of one call, and its seconds, including the work queued on a GPU."""
    start = perf_counter()
    result = function(*args, **kwargs)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, perf_counter() - start


def compare_speed(name, ours, peer_name, peer, check=assert_close, seconds=1.0):
    """Times two functions alternately, so that noise affects both, as one row.

    Args:
        peer: None if it is not installed.
        check: Raises unless the two first results are the same. None is for a peer
            that is only a reference, and the row then says so.
        seconds: The time limit once three rounds are complete. 0 times one call.
    """
    sides = [ours] if peer is None else [ours, peer]
    first = [side() for side in sides]  # These also compile, and fill the caches.
    if check and peer:
        check(*first)
    del first

    times, start = [[] for _ in sides], perf_counter()
    for count in range(_MAX_ROUNDS if seconds else 1):
        if count >= _MIN_ROUNDS and perf_counter() - start > seconds:
            break
        for durations, side in zip(times, sides, strict=True):
            calls = [time_call(side)[1]]
            while sum(calls) < seconds / 50:
                calls.append(time_call(side)[1])
            durations.append(statistics.median(calls))
    ratios = peer and [
        peer_time / our_time for our_time, peer_time in zip(*times, strict=True)
    ]
    return {
        "Operation": name,
        "Ours": make_cell(times[0], "s"),
        "Compared with": peer_name if check else f"Reference: {peer_name}",
        "Peer time": peer and make_cell(times[1], "s"),
        "Ratio": peer and make_cell(ratios, "x"),
    }


def run_in_subprocess(function, *args):
    """The result of a module's function, and the peak MB of the process that ran it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_with_peak_memory, function, *args).result()


def _call_with_peak_memory(function, *args):
    return function(*args), get_peak_memory_mb()


def describe_environment():
    info, versions = Path("/proc/cpuinfo"), {"python": platform.python_version()}
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    for name in _PACKAGES.split():
        for found in metadata.distributions(name=name):
            versions.setdefault(name, found.version)
    hardware = {
        "cpu": model[1] if model else platform.processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }
    return {"hardware": hardware, "versions": versions}
