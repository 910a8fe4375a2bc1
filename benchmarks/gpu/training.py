"""Epochs. Both sides use the same loader, batch size and fused Adam."""

import torch

from benchmarks.gpu.device import get_device, measure_peak_mb
from benchmarks.measure import make_cell
from benchmarks.models.dense_lattice import DenseLATTICE
from benchmarks.models.pyg_lightgcn import PyGLightGCN
from benchmarks.speed.training import BATCH_SIZE, add_wide_features
from pyg_mmrec.models import LATTICE, LightGCN, RecommenderModel
from pyg_mmrec.models.plain_module import PlainModule
from pyg_mmrec.training import TrainSettings
from pyg_mmrec.training.loop import train_epoch
from pyg_mmrec.training.ranking_task import RankingTask


def make_task(model, data, device):
    settings = TrainSettings(
        batch_size=BATCH_SIZE, device=str(device), mixed_precision=False
    )
    if not isinstance(model, RecommenderModel):
        model = PlainModule(data, model)
    return RankingTask(model.to(device), data, settings)


def compare_epochs(bench, title, make_ours, peer_name, make_peer):
    """`make_ours` and `make_peer` each return a function that trains one epoch."""
    epochs, peaks = [], []
    for make_epoch in make_ours, make_peer:

        def start_training(make_epoch=make_epoch):
            epochs.append(make_epoch())
            epochs[-1](), epochs[-1]()

        peaks.append(measure_peak_mb(start_training, get_device(bench)))
    row = bench.compare_speed(
        title, epochs[0], peer_name, epochs[1], check=lambda *_: None
    )
    return row | {
        "Our peak": make_cell(peaks[0], "MB"),
        "Its peak": make_cell(peaks[1], "MB"),
    }


def train_lightgcn(bench, name):
    device, data = get_device(bench), bench.load_dataset(name)

    def make_ours():
        task = make_task(LightGCN(data), data, device)
        return lambda: train_epoch(task)

    def make_peer():
        model = PyGLightGCN(data)
        loader, step = make_task(model, data, device).loader, model.make_step_function()
        return lambda: list(map(step, loader))

    title, peer_name = f"LightGCN, `{name}`", "PyG `LightGCN` on CSR"
    yield compare_epochs(bench, title, make_ours, peer_name, make_peer)


def train_lattice(bench, name):
    device, data = get_device(bench), add_wide_features(bench.load_dataset(name))

    def make_ours():
        task = make_task(LATTICE(data.clone().to(device)), data, device)
        return lambda: train_epoch(task)

    def make_peer():
        with torch.device(device):
            model = DenseLATTICE(data.clone().to(device), num_layers=2)
        task = make_task(model, data, device)
        return lambda: train_epoch(task)

    title, peer_name = f"LATTICE, `{name}`", "Dense LATTICE"
    yield compare_epochs(bench, title, make_ours, peer_name, make_peer)
