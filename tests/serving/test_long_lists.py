"""A huge `k` needs no table of users or items by items."""

import tracemalloc

import pytest
from pandas.testing import assert_frame_equal

from pyg_mmrec import Recommender
from pyg_mmrec.artifacts import run
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.evaluation import ranking
from tests.shop import fit_shop


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_stays_far_below_one_full_table(monkeypatch):
    size = 2000
    data = synthetic_catalogue(size, size, num_tastes=100, items_per_user=6)
    recommender = Recommender("filter").fit(data, progress=False)
    new_pairs = recommender.recommend(k=1, explain=False)[["user", "item"]]
    monkeypatch.setattr(run, "_REASON_ENTRIES", 1 << 16)
    monkeypatch.setattr(ranking, "_BLOCK_ENTRIES", 1 << 15)

    found, peak = measure_peak_bytes(
        lambda: recommender.recommend(0, 10**9, explain=True)
    )
    assert len(found) > size - 20
    assert peak < 2 * size * size
    metrics, peak = measure_peak_bytes(lambda: recommender.evaluate(new_pairs, 10**9))
    assert metrics["ndcg@1000000000"] == pytest.approx(1, abs=1e-3)
    assert metrics["precision@1000000000"] == pytest.approx(1e-9, rel=1e-3)
    assert peak < 2 * size * size


@pytest.mark.parametrize("model", ["hybrid", "lattice"])
def test_reasons_do_not_depend_on_the_block_size(model, monkeypatch):
    recommender = fit_shop(model, settings={"epochs": 1})
    expected = recommender.recommend(["u1", "u2"], 50, explain=True)
    monkeypatch.setattr(run, "_REASON_ENTRIES", 0)
    monkeypatch.setattr(run, "_MIN_REASON_ITEMS", 7)
    assert_frame_equal(
        recommender.recommend(["u1", "u2"], 50, explain=True), expected, atol=1e-5
    )
