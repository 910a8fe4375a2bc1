"""End-to-end training and serving jobs, each in a new process."""

import statistics
from itertools import product

import numpy as np

from benchmarks.measure import make_cell, run_in_subprocess, time_call
from benchmarks.scale.data import get_data_shape, prepare_directories
from pyg_mmrec import Recommender, load_data
from pyg_mmrec.artifacts.lifecycle import RunOutput
from pyg_mmrec.artifacts.lifecycle import run_job as run_lifecycle
from pyg_mmrec.artifacts.pretraining_job import PretrainingJob
from pyg_mmrec.io.memory import get_peak_memory_mb
from pyg_mmrec.training import PretrainSettings, capacity, make_settings

# LATTICE peaks in the second epoch, which rebuilds its graph while Adam's state exists.
_EPOCHS = {"hybrid": 1, "lattice": 2, "pmgt": 1}


def train_run(directory, temporary, name, settings):
    """The job's report, and its estimated peak memory in bytes."""
    data, init, report = load_data(directory), None, None
    if name == "pmgt":
        chosen, init = PretrainSettings(**settings), temporary / "pmgt"
        terms = capacity.estimate_pretraining_memory(data, chosen)
        job = PretrainingJob(chosen), lambda: data, RunOutput(init), ""
        with run_lifecycle(*job) as result:
            report, name = result.metrics, "mf"
        del result
    else:
        terms = capacity.estimate_training_memory(
            data, make_settings(model=name, **settings)
        )
    recommender = Recommender(name, init=init, **settings)
    recommender.fit(data, out=temporary / "run")
    return report or recommender.metrics, capacity.sum_estimate(terms)


def time_serving(run):
    """Single-user latency, matrix-vector product time, and batch throughput."""
    recommender, rng = Recommender.load(run), np.random.default_rng(0)
    users = rng.choice(recommender.users, 1024)
    assert len(recommender.recommend(users[0])) == 10
    latencies = [time_call(recommender.recommend, user)[1] for user in users[:50]]
    items = rng.random((len(recommender.items), 64), np.float32)
    product_times = [time_call(np.matmul, items, items[0])[1] for _ in range(50)]
    return (
        latencies,
        product_times,
        len(users) / time_call(recommender.recommend, users)[1],
    )


def run_isolated(bench, function, *args):
    """A new process takes seconds to start, so --quick has none."""
    if bench.quick:
        return function(*args), get_peak_memory_mb()
    return run_in_subprocess(function, *args)


def run_job(bench, num_items, name, settings):
    with prepare_directories(bench, get_data_shape(num_items)) as (
        directory,
        temporary,
    ):
        job = train_run, directory, temporary, name, settings | {"device": "cpu"}
        ((report, estimated), peak), seconds = time_call(run_isolated, bench, *job)
        served, serving_peak = run_isolated(bench, time_serving, temporary / "run")
    return report, estimated, seconds, (peak, serving_peak), served


def measure_growth(bench):
    sizes = bench.select_size([100_000, 1_000_000], [300])[
        : 1 if bench.user_data_path else None
    ]
    for name, size in bench.select_parts(product(_EPOCHS, sizes)):
        settings = {"epochs": bench.select_size(_EPOCHS[name], 1)}
        report, estimated, seconds, peaks, served = run_job(bench, size, name, settings)
        yield {
            "Model": name,
            "Items": f"{report['data']['items']:,}",
            "Graphs": make_cell(report["seconds"]["graphs"], "s"),
            "First epoch": make_cell(report["seconds"]["epochs"][0], "s"),
            "Total time": make_cell(seconds, "s"),
            "Peak": make_cell(peaks[0], "MB"),
            "Estimated peak": make_cell(estimated / 2**20, "MB"),
            "One user": make_cell(served[0], "s"),
            "Serving peak": make_cell(peaks[1], "MB"),
        }


def measure_full_fit(bench):
    size = bench.select_size(200_000, 300)
    report, _, seconds, peaks, served = run_job(
        bench, size, "hybrid", bench.quick_settings
    )
    latencies, product_times, rate = served
    yield {
        "Items": f"{report['data']['items']:,}",
        "Fit time": make_cell(seconds, "s"),
        "Epochs": make_cell(len(report["seconds"]["epochs"]), "epochs"),
        "Peak": make_cell(peaks[0], "MB"),
        "One user": make_cell(latencies, "s"),
        "Matrix-vector product, 64 wide": make_cell(product_times, "s"),
        "Ratio": make_cell(
            statistics.median(latencies) / statistics.median(product_times), "x"
        ),
        "Batch throughput": make_cell(rate, "users/s"),
    }
