"""Epochs and steps. Both sides get the same batches, and fused Adam."""

import copy

import torch
import torch.nn.functional as F

from benchmarks.bench import make_tiny_data
from benchmarks.measure import assert_close, make_cell, run_in_subprocess
from benchmarks.models.built_in import train_model
from benchmarks.models.pyg_lightgcn import PyGLightGCN
from benchmarks.speed.convolution import apply_reference_ngcf, make_cached_matmul
from pyg_mmrec import evaluate, schema
from pyg_mmrec.loader import InteractionLoader
from pyg_mmrec.models import LATTICE, LightGCN
from pyg_mmrec.nn import DCNHead
from pyg_mmrec.nn.pair_heads import NEGATIVES_PER_CLICK
from pyg_mmrec.training import TrainSettings, build_model, make_settings
from pyg_mmrec.training.loop import train_epoch
from pyg_mmrec.training.ranking_task import RankingTask

BATCH_SIZE = 2048


def step_optimizer(optimizer, loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def add_wide_features(data):
    """The same interactions, with random features as wide as the paper's."""
    sizes = schema.sizes(data)
    x_dict = {"image": torch.randn(sizes[1], 4096), "text": torch.randn(sizes[1], 384)}
    wide = schema.make_data(schema.pairs(data), *sizes, x_dict)
    wide[schema.INTERACTS].val_edge_index = schema.pairs(data, "val")
    return wide


def time_epoch(bench, name):
    data = bench.load_dataset("baby")
    backbone, pyg_model = LightGCN(data), PyGLightGCN(data)
    tables = backbone.user_emb, backbone.item_emb
    pyg_model.model.embedding.weight.data = torch.cat(tables).detach()
    assert_close(backbone(), pyg_model())
    loader, peer_step = (
        InteractionLoader(data, BATCH_SIZE),
        pyg_model.make_step_function(),
    )
    model = (
        LATTICE(add_wide_features(data), backbone) if name == "LATTICE" else backbone
    )
    task = RankingTask(model, data, TrainSettings(batch_size=BATCH_SIZE, device="cpu"))
    yield bench.compare_speed(
        f"An epoch of {name}",
        lambda: train_epoch(task),
        "PyG `LightGCN` on CSR",
        lambda: list(map(peer_step, loader)),
        check=lambda *_: None,  # Done above, before training drew different batches.
    )


def make_reference_loss(model, l2):
    """A function from a batch to its loss, from the equations of `model`."""
    depth, convs = getattr(model, "num_layers", 0), getattr(model, "convs", None)
    sizes = len(model.user_emb), len(model.item_emb)
    matmul = depth and make_cached_matmul(
        model.edge_index, model.edge_weight, sum(sizes)
    )

    def compute_loss(batch):
        user, item = model.user_emb, model.item_emb
        if depth:
            total = x = torch.cat([user, item])
            for layer in range(depth):
                x = (
                    apply_reference_ngcf(convs[layer], x, matmul)
                    if convs
                    else matmul(x)
                )
                total = total + (F.normalize(x) if convs else x)
            user, item = (total / (depth + 1)).split(sizes)
        user, item = F.embedding(batch[0], user), F.embedding(batch[1:], item)
        head = getattr(model, "head", None)
        seen, unseen = head(user, item) if head else (user * item).sum(2)
        if isinstance(head, DCNHead):
            losses = F.softplus(-seen) + NEGATIVES_PER_CLICK * F.softplus(unseen)
            losses = losses / (1 + NEGATIVES_PER_CLICK)
        else:
            losses = F.softplus(unseen - seen)
        squares = user.square().sum() + item.square().sum()
        return losses.mean() + l2 / 2 / len(user) * squares

    return compute_loss


def time_step(bench, name, source, width):
    data = make_tiny_data() if source == "tiny" else bench.load_dataset(source)
    settings = make_settings(model=name, channels=width, device="cpu")
    task = RankingTask(build_model(data, settings), data, settings)
    model, reference = task.model, copy.deepcopy(task.model)
    optimizer = torch.optim.Adam(reference.parameters(), settings.lr, fused=True)
    batch, loss = next(iter(task.loader)), make_reference_loss(reference, settings.l2)
    model.eval(), reference.eval()
    assert_close(task.compute_losses(batch)["loss"], loss(batch), atol=1e-6, rtol=1e-6)
    model.train(), reference.train()

    yield bench.compare_speed(
        f"{type(model).__name__}, {len(reference.item_emb):,} items, {width} wide",
        lambda: step_optimizer(task.optimizer, task.compute_losses(batch)["loss"]),
        "Its equations in PyTorch and PyG",
        lambda: step_optimizer(optimizer, loss(batch)),
        check=lambda *_: None,  # Done above, without dropout.
    )


def run_lattice(data, epochs):
    data = add_wide_features(data)
    model = train_model(
        data, model="lattice", epochs=epochs, batch_size=BATCH_SIZE, device="cpu"
    )
    evaluate(model, data, "val")


def measure_memory(bench):
    _, peak = run_in_subprocess(
        run_lattice, bench.load_dataset("baby"), bench.select_size(10, 1)
    )
    yield {
        "Job": "Trains and evaluates LATTICE",
        "Peak": make_cell(peak, "MB"),
    }
