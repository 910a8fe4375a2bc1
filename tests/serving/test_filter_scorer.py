import copy

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal

from pyg_mmrec import Recommender, schema
from pyg_mmrec.artifacts.freeze import freeze_model
from pyg_mmrec.errors import InputError
from pyg_mmrec.models import Filter
from pyg_mmrec.scoring.filter_scorer import FilterScorer
from tests.shop import fit_shop, make_shop

PAIRS, _, FEATURES = make_shop()


@pytest.fixture(scope="module")
def hybrid():
    return fit_shop("hybrid")


@pytest.fixture
def model(data):
    model = Filter(data).requires_grad_(False)
    model.filter.log_scale += 4
    model.filter.weight.fill_(1)
    return model


def freeze_scorer(model, data):
    return FilterScorer(freeze_model(model, data))


def test_a_new_user_with_the_same_items_gets_the_same_list(hybrid):
    known = hybrid.recommend("u7", explain=True).drop(columns="user")
    new = hybrid.recommend(history=PAIRS["item"][PAIRS["user"] == "u7"], explain=True)
    assert_frame_equal(known, new.drop(columns="user"), atol=1e-5)
    assert known["because"].isin(PAIRS["item"][PAIRS["user"] == "u7"]).all()


def test_the_modalities_add_up_to_what_content_adds(model, data):
    history, items = np.array([3, 23, 50]), np.arange(200)
    scorer = freeze_scorer(model, data)
    total = scorer.score_history(history)[0]
    parts = scorer.explain_scores(None, history, items, total)[1]
    model.filter.weight[2:], model.view_weight[:] = 0, 0
    rest = freeze_scorer(model, data).score_history(history)[0]
    assert parts.keys() == {"text", "image"}
    np.testing.assert_allclose(sum(parts.values()), total - rest, atol=1e-4)


@pytest.mark.parametrize("term", range(6))
def test_the_reason_is_the_item_that_adds_most_to_a_lone_term(model, data, term):
    weights = torch.eye(6)[term]
    model.filter.weight[:], model.others[0], model.others[2] = weights[:5], 0, 0
    model.view_weight[:] = torch.tensor([weights[5], 0])
    scorer, history = freeze_scorer(model, data), np.array([3, 24, 55])
    alone = np.concatenate([scorer.score_history(item[None]) for item in history])
    items = np.flatnonzero(alone.max(0) > 1e-3)
    found = scorer.explain_scores(None, history, items, alone.mean(0)[items])[0]
    assert np.array_equal(found, history[alone[:, items].argmax(0)])


def test_the_refit_keeps_the_weights_that_validation_chose(hybrid):
    terms = hybrid._run.scorer.weights
    assert hybrid.metrics["refit"]
    assert [t["weight"] for t in terms["paths"]] == hybrid.metrics["blend"][:5]
    assert hybrid._run.arrays["count"].sum() == len(PAIRS)


def test_an_export_says_that_it_is_the_learned_half(hybrid, tmp_path):
    recall = hybrid.metrics["learned_half"]["recall@20"]
    with pytest.warns(UserWarning, match=f"learned half.*{recall:.4f}"):
        hybrid.export(tmp_path / "items.npz")
    assert np.load(tmp_path / "items.npz")["features"].shape == (100, 16)
    with pytest.raises(InputError, match="no vectors"):
        fit_shop("filter").export(tmp_path / "items.npz")


def test_candidates_narrow_the_same_ranking(hybrid):
    candidates = PAIRS["item"].unique()[::3]
    for recommender in hybrid, fit_shop("filter"):
        for method, name in (
            (recommender.recommend, "item"),
            (recommender.similar, "similar"),
        ):
            full = method(k=100)
            kept = full[full[name].isin(candidates)].groupby(
                full.columns[0], sort=False
            )
            found = method(k=3, candidates=candidates)
            np.testing.assert_allclose(found["score"], kept.head(3)["score"], atol=1e-5)


def test_data_with_no_modality_and_a_user_with_no_pair(data):
    data = schema.make_data(schema.pairs(data), 301, 200)
    recommender = Recommender(epochs=2, channels=16).fit(data, progress=False)
    found = recommender.recommend([0, 300], explain=True)
    assert np.isfinite(found["score"]).all()
    assert (found["because"] == "").tolist() == [False] * 10 + [True] * 10
    with pytest.raises(InputError, match="no item features"):
        copy.copy(recommender).add_items(features=FEATURES)
