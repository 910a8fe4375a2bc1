"""Single operations, each beside its fastest peer on the same device."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data

from benchmarks.gpu.device import get_device
from benchmarks.models.built_in import train_model
from benchmarks.speed.convolution import (
    MATMUL,
    build_interaction_graph,
    compare_item_conv,
    make_random_graph,
)
from benchmarks.speed.search import compare_with_blocks
from pyg_mmrec import schema
from pyg_mmrec.loader import MCNLoader
from pyg_mmrec.utils import has_features, knn_graph

_BLOCK_SCORES = 1 << 28


def convolve_interactions(bench, name):
    *graph, size = build_interaction_graph(bench.load_dataset(name))
    graph = *(x.to(get_device(bench)) for x in graph), size
    yield compare_item_conv(bench, name.title(), graph, "EdgeIndex", MATMUL)


def convolve_random_graph(bench, size, kind, width):
    with get_device(bench):
        graph = make_random_graph(bench.select_size(size, 300), kind, degree=20)
    title = f"{graph[2]:,} nodes, {kind}, {width} wide"
    yield compare_item_conv(bench, title, graph, "EdgeIndex", MATMUL, width)


def convolve_learned_weights(bench):
    with get_device(bench):
        edge_index, weight, size = make_random_graph(
            bench.select_size(200_000, 300), "hubs"
        )
    graph = edge_index, weight.requires_grad_(), size
    title = f"{size:,} nodes, learned weights"
    yield compare_item_conv(bench, title, graph, "EdgeIndex", "`LGConv`")


def compare_search(bench, x, k):
    def search_blocks():
        unit = F.normalize(x)
        blocks = unit.split(_BLOCK_SCORES // len(x))
        cosines = [(block @ unit.T).topk(k).values for block in blocks]
        return torch.cat(cosines).flatten().relu_()

    return bench.compare_speed(
        f"`knn_graph`, {len(x):,} x {x.size(1):,}, k={k}",
        lambda: knn_graph(x, k, exact=True)[1],
        "Blocked `mm` and `topk`",
        search_blocks,
    )


def search_features(bench):
    x = next(iter(schema.features(bench.load_dataset("clothing-mmrec")).values()))
    x = x[has_features(x)][: bench.select_size(None, 1000)]
    yield compare_search(bench, x.float().to(get_device(bench)), 10)


def search_random_rows(bench, size, width, k):
    x = torch.randn(bench.select_size(size, 300), width, device=get_device(bench))
    yield compare_search(bench, x, k)


def evaluate_embeddings(bench):
    device, data = get_device(bench), bench.load_dataset("sports-mmrec")
    model = train_model(data, model="mf", epochs=3, device=str(device))

    def score_items(user_emb):
        return user_emb @ model.item_emb.T

    title, data = "`evaluate`, Sports, k=20", data.clone().to(device)
    yield compare_with_blocks(bench, title, model, data, 20, score_items, 8192)


def sample_contexts(bench, batch_size):
    device = get_device(bench)
    with device:
        edge_index, weight, size = make_random_graph(
            bench.select_size(200_000, 300), degree=20
        )
        x = torch.randn(size, 384)
    seeds = torch.randint(size, (bench.select_size(8, 1) * batch_size,))

    def make_epoch(graph_device):
        graph = Data(x, edge_index, edge_weight=weight).to(graph_device)
        loader = MCNLoader(
            graph, weight_attr="edge_weight", input_nodes=seeds, batch_size=batch_size
        )

        def load_batches():
            torch.default_generator.manual_seed(0)
            return [batch.to(device).n_id for batch in loader]

        return load_batches

    yield bench.compare_speed(
        f"`MCNLoader`, 8 batches of {batch_size:,} seeds",
        make_epoch(device),
        "The same loader on the CPU, and a copy",
        make_epoch("cpu"),
    )
