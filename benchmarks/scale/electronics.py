"""LATTICE and PyG's LightGCN, on synthetic data of Amazon Electronics's size."""

import statistics
from itertools import islice

from benchmarks.measure import make_cell, time_call
from benchmarks.models.pyg_lightgcn import PyGLightGCN
from benchmarks.scale.data import get_data_shape, prepare_directories
from benchmarks.scale.jobs import run_isolated, train_run
from pyg_mmrec import load_data, schema
from pyg_mmrec.loader import InteractionLoader
from pyg_mmrec.training import TrainSettings

_SHAPE, _WIDTHS = (192_403, 63_001, 1_700_000), (4096, 384)


def estimate_peer_epoch(data, batch_size, steps):
    """The seconds of an epoch, from those of some steps."""
    step, loader = (
        PyGLightGCN(data).make_step_function(),
        InteractionLoader(data, batch_size),
    )
    times = [time_call(step, batch)[1] for batch in islice(loader, steps + 1)]
    return statistics.median(times[1:]) * len(loader)


def compare_epochs(bench):
    shape, widths = bench.select_size(
        (_SHAPE, _WIDTHS), (get_data_shape(300), (128, 128))
    )
    with prepare_directories(bench, shape, widths) as (directory, temporary):
        settings = {"epochs": bench.select_size(3, 1), "device": "cpu"}
        (report, _), peak = run_isolated(
            bench, train_run, directory, temporary, "lattice", settings
        )
        data = load_data(directory)
    timings = report["seconds"]
    # A later epoch's rebuild of the graph happens for the validation before it.
    epochs, validations = timings["epochs"], timings["evaluations"]
    ours = [a + b for a, b in zip(epochs[1:] or epochs, validations, strict=False)]
    yield {
        "Model": "LATTICE, with its graph's rebuild and a validation",
        "Epoch": make_cell(ours, "s"),
        "Job peak": make_cell(peak, "MB"),
    }
    merged = TrainSettings(large=True).step_size_for(schema.pairs(data).size(1))
    for size, steps in (2048, 20), (merged, 5):
        seconds = estimate_peer_epoch(data, size, steps)
        yield {
            "Model": f"PyG `LightGCN` on CSR, steps of {size:,} pairs",
            "Epoch": make_cell(seconds, "s"),
            "Speed-up": make_cell(seconds / statistics.median(ours), "x"),
        }
