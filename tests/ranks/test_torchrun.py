"""Two Gloo processes on loopback."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from pyg_mmrec import Recommender
from pyg_mmrec.artifacts import run_directory
from pyg_mmrec.datasets import write_power_law

ROOT = Path(__file__).parents[2]


def start_torchrun(*args, cwd=ROOT):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr", "127.0.0.1", "--nproc-per-node", "2", "-m", *args]
    quiet = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | quiet,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def kill_process(job):
    for process in [*psutil.Process(job.pid).children(recursive=True), job]:
        process.kill()
    job.communicate()


def read_output(job):
    try:
        text = job.communicate(timeout=300)[0]
    except subprocess.TimeoutExpired:
        kill_process(job)
        raise
    assert job.returncode == 0, text
    return text


def test_two_ranks_give_the_gradients_metrics_and_neighbors_of_one():
    assert read_output(start_torchrun("tests.ranks.compare")).count("compared") == 2


def test_killed_job_resumes_and_only_rank_zero_prints(tmp_path):
    data, run = write_power_law(tmp_path / "data", 300, 200, 4000), tmp_path / "run"
    settings = {"epochs": 12, "patience": 12, "channels": 16, "lr": 1e-3}
    command = ["pyg_mmrec", "train", data, "--model", "lightgcn", "--out", run]
    command += [f"--set={name}={value}" for name, value in settings.items()]
    job = start_torchrun(*command, "--resume")
    while not (run / run_directory.CHECKPOINT).exists():
        assert job.poll() is None, job.communicate()[0]
        time.sleep(0.005)
    kill_process(job)
    assert not (run / run_directory.MANIFEST).exists()

    text = read_output(start_torchrun(*command, "--resume"))
    assert text.count("Saved the recommender") == text.count("recall@10") == 1
    assert len(list(run.glob("*.safetensors"))) == 1
    alone = Recommender("lightgcn", **settings).fit(data, progress=False)
    losses = json.loads((run / run_directory.METRICS).read_text())["history"]["loss"]
    assert losses == pytest.approx(alone.metrics["history"]["loss"], rel=1e-4)
    scores = (r.recommend([1, 2])["score"] for r in (Recommender.load(run), alone))
    np.testing.assert_allclose(*scores, atol=1e-4)
