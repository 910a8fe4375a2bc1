"""Filtered and disliked pairs are never listed for their user."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_mmrec import Recommender, load_data, schema
from pyg_mmrec.artifacts.report import _sample_users
from pyg_mmrec.errors import InputError
from tests.settings import select_settings
from tests.shop import make_shop

PAIRS, ITEMS, FEATURES = make_shop()


def to_pair_set(table):
    return set(zip(table["user"], table["item"], strict=True))


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("model", ["hybrid", "lattice", "popular"])
def test_hidden_pairs_are_in_no_list(model, refit, tmp_path):
    is_hidden = np.arange(len(PAIRS)) % 5 == 0
    data = load_data(PAIRS[~is_hidden], items=ITEMS, features=FEATURES)
    rows = [data[side].ids.get_indexer(PAIRS[side][is_hidden]) for side in PAIRS]
    data[schema.INTERACTS][schema.HIDDEN] = torch.tensor(np.stack(rows))
    trained = Recommender(**select_settings(model, epochs=1, channels=8))
    trained.fit(data, refit=refit, progress=False).save(tmp_path)

    recommenders = [trained, Recommender.load(tmp_path)]
    if model != "popular":
        recommenders.append(copy.copy(trained).add_items(features=FEATURES))
    for recommender in recommenders:
        found = recommender.recommend(k=200, candidates=ITEMS["item"], explain=True)
        assert not to_pair_set(found) & to_pair_set(PAIRS)
        assert len(found) == 150 * 100 - len(PAIRS)
        reasons = found.assign(item=found["because"])
        assert not to_pair_set(reasons) & to_pair_set(PAIRS[is_hidden])
    if not refit:
        user, item = schema.pairs(data, "test").numpy()
        test = pd.DataFrame({"user": trained.users[user], "item": trained.items[item]})
        assert trained.evaluate(test) == pytest.approx(trained.metrics["test"])


def test_the_report_does_not_count_hidden_pairs_as_history():
    data = schema.make_data(torch.tensor([[0, 0, 0], [0, 1, 2]]), 1, 6)
    data[schema.INTERACTS][schema.HIDDEN] = torch.tensor([[0], [3]])
    (sample,) = _sample_users(Recommender("popular").fit(data)._run)
    assert {card["id"] for card in sample["has"]} == {"0", "1", "2"}
    assert {card["id"] for card, _ in sample["gets"]} == {"4", "5"}


@pytest.mark.parametrize("options", [{"min_rating": 4}, {"core": 3}])
def test_an_added_item_is_hidden_where_its_rows_were_filtered(options, tmp_path):
    filtered = pd.DataFrame({"user": ["u9", "u2", "u2"], "item": ["105", "105", "106"]})
    ratings = pd.concat([PAIRS.assign(rating=5), filtered.assign(rating=1)])
    trained = Recommender("filter")
    trained.fit(ratings, features=FEATURES, progress=False, **options).save(tmp_path)
    assert "105" not in trained.items
    found = Recommender.load(tmp_path).add_items(features=FEATURES).recommend(k=200)
    assert not to_pair_set(found) & to_pair_set(ratings)
    assert len(found) == 150 * 110 - len(ratings)


def test_evaluate_neither_scores_nor_ranks_dislikes():
    recommender = Recommender("popular").fit(PAIRS, progress=False)
    top = recommender.recommend("u1", 3)[["user", "item"]].assign(rating=[0, 2, 5])
    metrics = recommender.evaluate(top, 1)
    assert (metrics.protocol["pairs"], metrics["recall@1"]) == (2, 0.5)
    metrics = recommender.evaluate(top, 1, min_rating=4)
    assert (metrics.protocol["pairs"], metrics["recall@1"]) == (1, 1)
    with pytest.raises(InputError):
        recommender.evaluate(top[:1])
