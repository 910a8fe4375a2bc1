"""MCNLoader and pre-training."""

import dataclasses
import itertools

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB

from benchmarks.measure import assert_close
from benchmarks.speed.convolution import make_random_graph
from benchmarks.speed.layers import apply_reference_encoder, apply_reference_fusion
from benchmarks.speed.training import step_optimizer
from pyg_mmrec import schema
from pyg_mmrec.loader import MCNLoader
from pyg_mmrec.models import node_features
from pyg_mmrec.training import PretrainSettings, item_graph
from pyg_mmrec.training.loop import train_epoch
from pyg_mmrec.training.pretraining_task import PretrainingTask
from pyg_mmrec.transforms import CO_INTERACTS, CoInteractionGraph

SAMPLING = {"num_neighbors": [10, 5, 2], "batch_size": 256, "shuffle": True}


def cycle_batches(make_loader):
    return itertools.chain.from_iterable(make_loader() for _ in itertools.count())


def make_batch_reader(loader, count=20):
    batches = cycle_batches(lambda: loader)
    return lambda: [next(batches) for _ in range(count)]


def compare_with_pyg_lib(bench, title, graph, weight_attr, **sampling):
    """The two sample differently, so pyg-lib's loader is only a reference."""
    sampling = SAMPLING | sampling | {"weight_attr": weight_attr}
    ours = make_batch_reader(MCNLoader(graph, **sampling))
    peer = None
    if WITH_PYG_LIB:
        peer = make_batch_reader(
            NeighborLoader(graph, replace=True, disjoint=True, **sampling)
        )
    name = "pyg-lib `NeighborLoader`"
    return bench.compare_speed(
        f"`MCNLoader`, 20 batches, {title}", ours, name, peer, None
    )


def time_loading(bench, kind):
    data = bench.load_dataset("baby")
    edges = CoInteractionGraph(max_neighbors=None)(data)[CO_INTERACTS]
    graph = Data(edge_index=edges.edge_index, num_nodes=schema.sizes(data)[1])
    if weight_attr := "edge_weight" if kind == "weighted" else None:
        graph.edge_weight = edges.edge_weight
    yield compare_with_pyg_lib(
        bench, kind, graph, weight_attr, drop_last=not bench.quick
    )


def time_random_loading(bench, size, kind, batch_size):
    graph = Data(edge_index=make_random_graph(size, kind)[0], num_nodes=size)
    title = f"{batch_size:,} seeds of {size:,} nodes, {kind}"
    yield compare_with_pyg_lib(bench, title, graph, None, batch_size=batch_size)


def time_growth(bench):
    def make_reader(size, hub=False):
        target = torch.arange(size).repeat(10)
        source = torch.randint_like(target, size)
        if hub:  # Node 0 has every node as a neighbour, and is a neighbour of each.
            source[:size], target[-size:] = 0, 0
        graph = Data(edge_index=torch.stack([source, target]), num_nodes=size)
        graph.w = torch.rand(len(source))
        seeds = torch.randint(size, (256 * 100,))
        return make_batch_reader(
            MCNLoader(graph, weight_attr="w", input_nodes=seeds, **SAMPLING)
        )

    large = bench.select_size(1_000_000, 1000)
    flat, title = make_reader(large), f"20 batches, {large:,} nodes"
    yield bench.compare_speed(
        title, flat, f"{large // 100:,} nodes", make_reader(large // 100), None
    )
    title += " and a hub joined to all"
    yield bench.compare_speed(title, make_reader(large, True), "no hub", flat, None)


class ReferenceTask(PretrainingTask):
    """Projects every slot, and computes every token in every layer."""

    def embed_contexts(self, batch, masked):
        x_dict = {
            m: F.normalize(x.float())[batch.context]
            for m, x in node_features(batch).items()
        }
        x = apply_reference_fusion(self.model.fuse, x_dict) * ~masked.unsqueeze(2)
        h = apply_reference_encoder(self.model.encoder, x, batch.context_mask)
        lins = self.model.feature_loss.lins
        error = sum(
            F.mse_loss(lins[m](h[masked]), x[masked]) for m, x in x_dict.items()
        )
        return F.normalize(self.model.lin(h[:, 0])), error

    def compute_losses(self, batch):
        masked = batch.context_mask & (torch.rand(batch.context.shape) < 0.2)
        masked[:, 0] = False
        embedding, error = self.embed_contexts(batch, masked)
        ends = batch.src_index, batch.dst_pos_index, batch.dst_neg_index
        edge_loss = self.edge_loss(*(embedding[end] for end in ends))
        return {"loss": edge_loss + self.settings.feature_weight * error}


def time_pretraining(bench):
    data, settings = bench.load_dataset("beauty"), PretrainSettings(device="cpu")
    graph = item_graph(data, settings.graph_transform())
    ours = PretrainingTask(graph, settings)
    reference = ReferenceTask(graph, dataclasses.replace(settings, in_batch=False))
    reference.model.load_state_dict(ours.model.state_dict())
    batch = next(iter(ours.loader))
    assert_close(
        ours.model(node_features(batch), batch.context, batch.context_mask),
        reference.embed_contexts(batch, batch.context_mask & False)[0],
    )

    def make_step_function(task):
        batches = cycle_batches(lambda: task.loader)
        return lambda: step_optimizer(
            task.optimizer, task.compute_losses(next(batches))["loss"]
        )

    yield bench.compare_speed(
        f"A pre-training step of {len(batch.input_id)} targets",
        make_step_function(ours),
        "The same model, unoptimized",
        make_step_function(reference),
        check=lambda *_: None,  # Done above, without masks.
    )
    yield bench.compare_speed(
        "An epoch's sampling and feature lookup",
        lambda: sum(1 for _ in ours.loader),
        "the whole epoch",
        lambda: train_epoch(ours),
        check=None,
    )
