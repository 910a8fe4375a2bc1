"""Whole processes: imports, commands, and a first call with Numba's cache empty."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.bench import make_tiny_data
from benchmarks.speed.serving import TINY, fit_recommender
from pyg_mmrec import schema

_PYG = "import torch_geometric"
_LAYER = (
    "import torch; from {}.nn import {} as Conv; "
    "x = torch.ones(900, 64, requires_grad=True); "
    "Conv()(x, torch.randint(900, (2, 9000))).sum().backward()"
)
COMMANDS = {  # Each with its reference.
    "--help": ("", "import typer"),
    "recommend": ("run --users 7", "import pandas"),
    "similar": ("run --items 7", "import pandas"),
    "train": ("data --epochs 1 --out new --overwrite", _PYG),
    "pretrain": ("data --epochs 1 --out pre --overwrite", _PYG),
}


def make_python_runner(directory, *args, cold=False):
    def run_process():
        with tempfile.TemporaryDirectory() as empty:
            env = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
            command = [sys.executable, *args]
            subprocess.run(
                command, check=True, capture_output=True, cwd=directory, env=env
            )

    return run_process


def make_command_runner(directory, name, cold=False):
    """A command, in a directory with a tiny data set and a saved run."""
    data, data_directory = make_tiny_data(), Path(directory, "data")
    if not data_directory.exists():
        data_directory.mkdir()
        pairs, x = schema.pairs(data).T, schema.features(data)["text"]
        np.savetxt(
            data_directory / "a.inter",
            pairs,
            "%d",
            "\t",
            header="userID\titemID",
            comments="",
        )
        np.save(data_directory / "text_feat.npy", x)
        fit_recommender(TINY, "hybrid")[0].save(Path(directory, "run"))
    arguments = COMMANDS[name][0].split()
    return make_python_runner(directory, "-m", "pyg_mmrec", name, *arguments, cold=cold)


def time_start(bench, name):
    with tempfile.TemporaryDirectory() as directory:
        title, ours = f"`pyg-mmrec {name}`", make_command_runner(directory, name)
        reference_code = COMMANDS[name][1]
        peer = make_python_runner(directory, "-c", reference_code)
        rounds = {"seconds": 0} if reference_code == _PYG else {}  # Those take long.
        yield bench.compare_speed(
            title, ours, f"`{reference_code}`", peer, None, **rounds
        )


def time_imports(bench):
    if not bench.quick:  # This and the next two are long at any size.
        ours, peer = (
            make_python_runner(".", "-c", code)
            for code in ("import pyg_mmrec.nn", _PYG)
        )
        yield bench.compare_speed(
            "`import pyg_mmrec.nn`", ours, f"`{_PYG}`", peer, None
        )


def time_first_layer_call(bench):
    if not bench.quick:
        ours = make_python_runner(
            ".", "-c", _LAYER.format("pyg_mmrec", "ItemConv"), cold=True
        )
        peer = make_python_runner(".", "-c", _LAYER.format("torch_geometric", "LGConv"))
        title = "A first `ItemConv` call"
        yield bench.compare_speed(title, ours, "`LGConv`'s", peer, None, seconds=0)


def time_first_training(bench):
    if not bench.quick:
        with tempfile.TemporaryDirectory() as directory:
            ours, peer = (
                make_command_runner(directory, "train", cold=True),
                make_command_runner(directory, "train"),
            )
            title = "A first `pyg-mmrec train`"
            yield bench.compare_speed(title, ours, "a later run", peer, None, seconds=0)
