"""Neighbour search, full ranking and the co-interaction graph."""

import itertools
from importlib.util import find_spec

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch_geometric.utils import coalesce

from benchmarks.bench import make_synthetic_data, make_tiny_data
from benchmarks.measure import assert_close
from benchmarks.models.built_in import train_model
from benchmarks.speed.convolution import make_random_graph
from pyg_mmrec import evaluate, schema
from pyg_mmrec.evaluation.ranking import build_metrics
from pyg_mmrec.transforms import CO_INTERACTS, CoInteractionGraph
from pyg_mmrec.utils import has_features, knn_graph


def compare_with_faiss(bench, x, k):
    def peer():
        import faiss

        unit = F.normalize(x.float()).numpy()
        index = faiss.IndexFlatIP(unit.shape[1])
        index.add(unit)
        return torch.from_numpy(index.search(unit, k)[0]).flatten().relu_()

    # Equal cosines at every rank mean the same neighbours, up to ties.
    return bench.compare_speed(
        f"`knn_graph`, {len(x):,} x {x.size(1)}, k={k}",
        lambda: knn_graph(x, k)[1],
        "faiss `IndexFlatIP`",
        find_spec("faiss") and peer,
    )


def features_knn(bench):
    for x in list(schema.features(bench.load_dataset("clothing")).values())[:1]:
        yield compare_with_faiss(
            bench, x[has_features(x)][: bench.select_size(None, 1000)], 10
        )


def knn(bench, size, width, k):
    yield compare_with_faiss(bench, torch.randn(size, width), k)


def compare_with_blocks(bench, title, model, data, k, table, block):
    """Both sides compute the same metrics, and the peer scores all pairs."""
    (user, item), held_out = schema.pairs(data), schema.pairs(data, "val")
    starts = torch.arange(0, len(model.user_emb) + block, block, device=user.device)
    bounds = torch.searchsorted(user, starts).tolist()

    @torch.no_grad()
    def peer():
        ranked = []
        for number, (first, last) in enumerate(itertools.pairwise(bounds)):
            scores = table(model.user_emb[number * block :][:block])
            scores[user[first:last] - number * block, item[first:last]] = -torch.inf
            ranked.append(scores.topk(k).indices)
        metrics = build_metrics([k], k)
        metrics.update(torch.cat(ranked), held_out)
        return {name: float(value) for name, value in metrics.compute().items()}

    def check(ours, theirs):  # A tie may cost one user a hit.
        slack = 1e-4 + 2 / len(model.user_emb)
        torch.testing.assert_close(
            {m: ours[m] for m in theirs}, theirs, atol=slack, rtol=0
        )

    name = "Blocks of scores, a mask and `topk`"
    return bench.compare_speed(
        title, lambda: evaluate(model, data, "val", k), name, peer, check
    )


def evaluation(bench, k):
    data = bench.load_dataset("baby")
    model = train_model(data, model="mf", epochs=3, device="cpu")
    yield compare_with_blocks(
        bench, f"`evaluate`, k={k}", model, data, k, lambda x: x @ model.item_emb.T, 512
    )


def head_ranking(bench, name):
    data = (
        make_synthetic_data(500, 2000, 20, 20) if not bench.quick else make_tiny_data()
    )
    model = train_model(data, model=name, epochs=bench.select_size(5, 1), device="cpu")
    head, item = model.head, model.head.lin_item(model.item_emb).detach()

    def table(user):  # As in ours, each side passes through the first layer once.
        return torch.stack([head.finish(row, item) for row in head.lin_user(user)])

    title = f"`evaluate`, {name.upper()}, {len(model.user_emb)} x {len(item):,} pairs"
    yield compare_with_blocks(bench, title, model, data, 20, table, 64)


def co_interactions(bench, kind):
    size = bench.select_size(50_000 if kind == "flat" else 5000, 300)
    pairs, weight, _ = make_random_graph(size, kind)
    data = schema.make_data(pairs, size, size)

    def peer():
        seen = scipy.sparse.csr_array((weight.numpy() * 0 + 1, tuple(pairs.numpy())))
        count = (seen.T @ seen).tocoo()
        other = count.row != count.col
        return np.stack([count.row[other], count.col[other]], dtype=int), count.data[
            other
        ]

    def check(*sides):
        sides = (
            (sides[0].edge_index, sides[0].edge_weight),
            map(torch.from_numpy, sides[1]),
        )
        assert_close(*(coalesce(*side) for side in sides))

    yield bench.compare_speed(
        f"`CoInteractionGraph`, {size:,} items, {kind}",
        lambda: CoInteractionGraph(max_neighbors=None)(data)[CO_INTERACTS],
        "SciPy's sparse product",
        peer,
        check,
    )
