"""Pre-training with one and with two single-thread ranks, on one machine."""

import json
import os
import statistics
import subprocess
import sys
from itertools import product

from benchmarks.measure import make_cell
from benchmarks.scale.data import get_data_shape, prepare_directories


def time_epochs(directory, out, ranks, batch_size, epochs):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr", "127.0.0.1", "--nproc-per-node", str(ranks)]
    command += ["-m", "pyg_mmrec", "pretrain", directory, "--epochs", str(epochs)]
    command += ["--batch-size", str(batch_size)]
    command += ["--set", f"patience={epochs}", "--device", "cpu", "--out", out]
    threads = {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=os.environ | threads, check=True, stdout=sys.__stderr__)
    seconds = json.loads((out / "metrics.json").read_bytes())["seconds"]["epochs"]
    return seconds[1:] or seconds  # The first loads the kernels.


def compare_rank_counts(bench):
    single_rank_times, epochs = {}, bench.select_size(4, 1)
    cases = bench.select_size(list(product([256, 1024], [1, 2])), [(256, 2)])
    with prepare_directories(bench, get_data_shape(bench.select_size(20_000, 300))) as (
        directory,
        temporary,
    ):
        for size, ranks in cases:
            out = temporary / f"{size}-{ranks}"
            seconds = time_epochs(directory, out, ranks, size, epochs)
            base = single_rank_times.setdefault(size, statistics.median(seconds))
            yield {
                "Total batch": f"{size:,}",
                "Ranks": str(ranks),
                "Epoch": make_cell(seconds, "s"),
                "Speed-up": make_cell([base / duration for duration in seconds], "x"),
            }
