"""A saved recommender on synthetic data: LightGCN, unless a row says otherwise."""

import tempfile
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import torch

from benchmarks.bench import make_synthetic_data
from benchmarks.models.built_in import train_model
from benchmarks.models.pyg_lightgcn import PyGLightGCN
from pyg_mmrec import Recommender, schema

SETTINGS = {"epochs": 1, "device": "cpu"}
BABY, TINY, ITEMS_PER_USER = (19_445, 7050), (200, 300), 8


@cache
def fit_recommender(sizes, model="lightgcn"):
    data = make_synthetic_data(*sizes, 100, ITEMS_PER_USER)
    return Recommender(model, **SETTINGS).fit(data, refit=False, progress=False), data


def get_vectors(recommender, side):
    with tempfile.TemporaryDirectory() as folder:
        recommender.export(f"{folder}/out.npz", side)
        with np.load(f"{folder}/out.npz") as archive:
            return archive["features"]


def all_users(bench, k):
    ours, data = fit_recommender(bench.select_size(BABY, TINY))
    model, theirs = train_model(data, model="lightgcn", **SETTINGS), PyGLightGCN(data)
    theirs.model.embedding.weight.data = torch.cat([model.user_emb, model.item_emb])
    users, items = torch.arange(sum(theirs.sizes)).split(theirs.sizes)
    recommend = partial(theirs.model.recommend, theirs.adjacency, dst_index=items, k=k)

    @torch.no_grad()
    def peer():
        return torch.cat([recommend(src_index=batch) for batch in users.split(4096)])

    def check(ours, theirs):  # PyG hides nothing, so our best item may be further down.
        first = ours["item"][ours["rank"] == 1].astype(int).to_numpy() + len(users)
        assert (theirs[:, : ITEMS_PER_USER + 1].numpy() == first[:, None]).any(
            1
        ).mean() > 0.999

    yield bench.compare_speed(
        f"Top {k} of {len(items):,} items for {len(users):,} users",
        lambda: ours.recommend(k=k),
        "PyG `LightGCN.recommend` on CSR",
        peer,
        check,
    )


def one_user(bench):
    ours, data = fit_recommender(bench.select_size((500, 100_000), TINY))
    items, user = get_vectors(ours, "item"), get_vectors(ours, "user")[7]
    found = ours.recommend(7)
    assert np.allclose(found["score"], (items @ user)[found["item"].astype(int)], 1e-4)
    yield bench.compare_speed(
        f"One user's top 10 of {schema.sizes(data)[1]:,} items",
        lambda: ours.recommend(7),
        "the bare `items @ user` in NumPy",
        lambda: items @ user,
        check=None,
    )


def similar_items(bench):
    ours, data = fit_recommender(bench.select_size(BABY, TINY))
    # Without a refit, `similar` leaves out the items that have no training pair.
    items = get_vectors(ours, "item")[schema.pairs(data)[1].unique().numpy()]
    items /= np.linalg.norm(items, axis=1, keepdims=True)

    def peer():
        import faiss

        return faiss.knn(items, items, 11, faiss.METRIC_INNER_PRODUCT)[0][:, 1:].ravel()

    yield bench.compare_speed(
        f"The 10 most similar to each of {len(items):,} items",
        ours.similar,
        "faiss's exact search",
        find_spec("faiss") and peer,
        lambda ours, theirs: np.testing.assert_allclose(
            ours["score"], theirs, atol=1e-4
        ),
    )


def hybrid(bench):
    """What the default model's graph terms cost, beside an inner product."""
    sizes = bench.select_size(BABY, TINY)
    (ours, _), (plain, _) = fit_recommender(sizes, "hybrid"), fit_recommender(sizes)
    some = list(range(min(sizes[0], 2000)))
    for title, users in (f"{len(some):,} users", some), ("one user", 7):
        yield bench.compare_speed(
            f"The hybrid, {title}, {sizes[1]:,} items",
            partial(ours.recommend, users),
            "our LightGCN",
            partial(plain.recommend, users),
            check=None,
        )
