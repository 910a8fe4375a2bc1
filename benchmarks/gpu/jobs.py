"""Whole jobs with the default settings, from loaded data to a measured model."""

from functools import partial

from benchmarks.gpu.device import get_device, measure_peak_mb
from benchmarks.measure import make_cell, time_call
from benchmarks.scale.data import get_data_shape, prepare_directories
from pyg_mmrec import Recommender, load_data
from pyg_mmrec.training import item_graph, pretrain


def measure_job(bench, job, repeat=True):
    """The result of `job`, and the cells of its costs.

    The first run also compiles or loads the kernels, unless an earlier row did.
    """
    runs = [time_call(job)] if repeat and not bench.quick else []
    peak = measure_peak_mb(lambda: runs.append(time_call(job)), get_device(bench))
    cells = {"First run": make_cell(runs[0][1], "s")}
    if repeat:
        cells["Second run"] = make_cell(runs[-1][1], "s")
    return runs[-1][0], cells | {"Peak of GPU memory": make_cell(peak, "MB")}


def fit_model(bench, model, data, **settings):
    settings |= bench.quick_settings | {"device": str(get_device(bench))}
    recommender = Recommender(model, **settings)
    return recommender.fit(data, refit=False, progress=False).metrics


def describe_fit(metrics):
    return {
        "Graphs": make_cell(metrics["seconds"]["graphs"], "s"),
        "Epoch": make_cell(metrics["seconds"]["epochs"], "s"),
        "Test Recall@20": make_cell(metrics["test"]["recall@20"]),
    }


def fit_recommender(bench, model, name):
    job = partial(fit_model, bench, model, bench.load_dataset(name))
    metrics, cells = measure_job(bench, job)
    yield {"Model": model, "Data": f"`{name}`"} | cells | describe_fit(metrics)


def fit_synthetic(bench, model):
    size = bench.select_size(1_000_000, 300)
    with prepare_directories(bench, get_data_shape(size)) as (directory, _):
        job = partial(fit_model, bench, model, load_data(directory), epochs=3)
        metrics, cells = measure_job(bench, job, repeat=False)
    yield {"Model": model, "Items": f"{size:,}"} | cells | describe_fit(metrics)


def pretrain_pmgt(bench, name):
    settings = {"epochs": bench.select_size(5, 1), "device": str(get_device(bench))}
    job = partial(
        pretrain, item_graph(bench.load_dataset(name)), progress=False, **settings
    )
    (_, history), cells = measure_job(bench, job)
    row = {"Model": f"pmgt, {settings['epochs']} epochs", "Data": f"`{name}`"}
    yield row | cells | {"Epoch": make_cell(history.epoch_seconds, "s")}
