"""An added item scores like a catalogue item without interactions."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pyg_mmrec import Recommender
from pyg_mmrec.artifacts.content import (
    center_features,
    compute_center,
    restore_directions,
)
from pyg_mmrec.errors import InputError
from pyg_mmrec.scoring.arrays import normalize_rows
from pyg_mmrec.serving import new_items
from tests.shop import fit_shop, make_shop

PAIRS, ITEMS, FEATURES = make_shop(300, 300)
NEW_IDS = ITEMS["item"][-4:].tolist()


def fit_with_and_without(model, catalogue, new_ids, features=FEATURES, **options):
    """One recommender that was trained with `new_ids`, and one that added them."""
    smaller = catalogue[~catalogue["item"].isin(new_ids)]
    trained, grown = (
        fit_shop(model, (PAIRS, items, features), **options)
        for items in (catalogue, smaller)
    )
    return trained, grown.add_items(catalogue, features=features)


def get_scores(recommender, item_ids):
    found = recommender.recommend(k=len(item_ids), candidates=item_ids)
    return found.sort_values(["user", "item"])["score"].to_numpy()


def count_slots(recommender, item_ids):
    return recommender.recommend()["item"].isin(item_ids).sum()


@pytest.mark.parametrize("model", ["filter", "hybrid", "lattice", "lightgcn", "mf"])
def test_an_added_item_scores_as_after_training_with_it(model):
    trained, grown = fit_with_and_without(model, ITEMS, NEW_IDS)
    expected, found = (get_scores(r, NEW_IDS) for r in (trained, grown))
    tolerance = 0.1 if model == "filter" else 0.35  # Others start from other weights.
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("model", ["lattice", "lightgcn", "mf"])
def test_without_a_refit_added_items_rank_like_the_models_cold_ones(model):
    trained, grown = fit_with_and_without(model, ITEMS, NEW_IDS, refit=False)
    assert count_slots(grown, NEW_IDS) <= count_slots(trained, NEW_IDS) + 10


def test_many_added_items_get_the_strength_that_training_gives_them():
    features = {
        name: pd.concat([x, *(x.assign(item=f"{n}-" + x["item"]) for n in range(5))])
        for name, x in FEATURES.items()
    }
    catalogue = features["text"][["item"]]
    new_ids = catalogue["item"][~catalogue["item"].isin(ITEMS["item"])]
    trained, grown = fit_with_and_without("lightgcn", catalogue, new_ids, features)
    strength = grown._run.manifest["cold_strength"]
    assert strength < grown.metrics["cold_strength"]
    assert strength == pytest.approx(trained.metrics["cold_strength"], abs=0.11)


def test_stored_content_gives_back_the_feature_directions():
    x = np.random.default_rng(0).normal(1, 1, (50, 8)).astype(np.float32)
    x[3] = 0
    restored = restore_directions(
        center_features(x, compute_center(x)), compute_center(x)
    )
    np.testing.assert_allclose(restored, normalize_rows(x), atol=2e-3)


@pytest.fixture(scope="module")
def hybrid():
    return fit_shop("hybrid", settings={"epochs": 1})


def test_adding_nothing_new_changes_nothing(hybrid):
    known = {"text": make_shop()[2]["text"][:5]}
    grown = copy.copy(hybrid).add_items(features=known)
    assert_frame_equal(grown.recommend(), hybrid.recommend())


def test_concurrent_additions_are_all_kept(hybrid, monkeypatch, tmp_path):
    def read_slowly(*args, read_items=new_items.read_items, **options):
        time.sleep(0.05)
        return read_items(*args, **options)

    monkeypatch.setattr(new_items, "read_items", read_slowly)
    recommender, text = copy.copy(hybrid), make_shop()[2]["text"]

    def add_item(row):
        recommender.add_items(features={"text": text[row : row + 1]})
        return len(recommender.similar(str(row)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add_item, range(100, 104))) == [10] * 4
    recommender.save(tmp_path)
    assert set(Recommender.load(tmp_path).items[100:]) == {"100", "101", "102", "103"}


def test_add_uses_the_id_column_of_training():
    pairs, items, features = make_shop()
    catalogue = items.rename(columns={"item": "sku"}).assign(id=range(1000, 1100))
    recommender = fit_shop("filter", (pairs, catalogue[:95], features))
    recommender.add_items(catalogue[95:], features=features)
    assert recommender.items.tolist() == items["item"].tolist()


def test_two_id_columns_of_a_feature_table_are_refused(hybrid):
    table = make_shop()[2]["text"].rename(columns={"item": "id"})
    with pytest.raises(InputError, match="'sku' or 'id'"):
        copy.copy(hybrid).add_items(features={"text": table.assign(sku=range(110))})


def test_encoders_run_on_the_recommenders_device(monkeypatch):
    devices = []

    def record_device(*args, read_items=new_items.read_items, **options):
        devices.append(options["device"])
        return read_items(*args, **options)

    monkeypatch.setattr(new_items, "read_items", record_device)
    recommender = fit_shop("filter", settings={"device": "cpu"})
    for device in None, "auto":
        recommender.add_items(features=make_shop()[2], device=device)
    assert devices == ["cpu", "auto"]
