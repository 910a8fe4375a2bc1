"""The paths for large data, on data that is declared large."""

import copy
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pandas.testing import assert_frame_equal
from scipy.sparse import issparse
from torch.testing import assert_close

from pyg_mmrec import Recommender, evaluate, fit, schema
from pyg_mmrec.artifacts import content
from pyg_mmrec.artifacts.freeze import freeze_model
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.evaluation import make_scorer, sample
from pyg_mmrec.models import Filter, filter, interaction_graph
from pyg_mmrec.scoring.arrays import get_prefixed
from pyg_mmrec.scoring.filter_scorer import FilterScorer
from pyg_mmrec.training import (
    best_weights,
    build_model,
    make_settings,
    run_experiment,
)
from pyg_mmrec.training.ranking_task import RankingTask
from pyg_mmrec.transforms import RandomSplit
from tests.settings import select_settings
from tests.shop import fit_shop


def make_task(data, **given):
    settings = make_settings(device="cpu", **given)
    return RankingTask(build_model(data, settings), data, settings)


@pytest.mark.parametrize(("model", "steps"), [("lattice", 24), ("hybrid", 16)])
@pytest.mark.parametrize("num_users", [300, 1200])
def test_an_epoch_has_as_many_steps_at_any_size(monkeypatch, model, steps, num_users):
    monkeypatch.setattr(schema, "LARGE_PAIRS", 1000)
    data = RandomSplit()(synthetic_catalogue(num_users, 200, 20, 14))
    batches = list(make_task(data, model=model, batch_size=32).loader)
    assert len(batches) == steps
    visited = torch.cat(batches, dim=1)[:2]
    assert torch.equal(visited.unique(dim=1), schema.pairs(data).unique(dim=1))
    assert visited.size(1) == schema.pairs(data).size(1)
    assert len(make_task(data, model=model, batch_size=32, large=False).loader) > 80


@pytest.mark.parametrize("model", ["lattice", "hybrid", "dcn"])
def test_it_ranks_about_as_well(model):
    data = RandomSplit()(synthetic_catalogue(1200, 400, 20, 12))
    given = {"model": model, "epochs": 4, "batch_size": 96, "channels": 32, "lr": 0.01}
    exact, large = (
        run_experiment(data, make_settings(large=large, **given), progress=False)
        for large in (False, True)
    )
    assert large["test"]["recall@20"] > 0.9 * exact["test"]["recall@20"] > 0.1
    assert not exact["notes"]
    assert "an epoch has" in large["notes"][0]


def test_a_head_steps_on_each_batch_and_passes_on_the_whole_gradient(data):
    task = make_task(data, model="ncf", channels=16, batch_size=10, large=True)
    twin = RankingTask(copy.deepcopy(task.model), data, make_settings(model="ncf"))
    for group in task.optimizer.param_groups:
        group["lr"] = 0.0  # So that all batches meet the same head.
    batch = next(iter(task.loader))[:, :100]
    losses = [own.compute_losses(batch)["loss"] for own in (task, twin)]
    for loss in losses:
        loss.backward()
    assert_close(*losses)
    for name in "user_emb", "item_emb":
        grads = (getattr(own.model, name).grad for own in (task, twin))
        assert_close(*grads, atol=1e-8, rtol=1e-4)
    assert task.optimizer.state[next(task.model.head.parameters())]["step"] == 10


@pytest.mark.parametrize("model", ["mf", "filter", "ncf"])
def test_a_sample_of_users_scores_as_those_users_do(data, model):
    model = build_model(data, make_settings(**select_settings(model, channels=16)))
    sampled = evaluate(model, data, max_users=50)
    users = sampled.pairs[0].unique()
    assert sampled.protocol["sampled_users"] == len(users) == 50
    assert torch.isin(evaluate(model, data, max_users=20).pairs[0], users).all()
    assert "sampled_users" not in evaluate(model, data, max_users=300).protocol

    test = schema.pairs(data, "test")
    data[schema.INTERACTS].test_edge_index = test[:, torch.isin(test[0], users)]
    assert sampled == pytest.approx(evaluate(model, data))


@pytest.mark.parametrize("model", ["hybrid", "lattice"])
def test_a_large_job_says_that_it_samples(monkeypatch, capsys, model):
    monkeypatch.setattr(schema, "LARGE_ITEMS", 10)
    sizes = {
        "evaluation.validation": 30,
        "artifacts.training_job": 30,
        "training.experiment": 40,
    }
    for module, size in sizes.items():
        name = f"pyg_mmrec.{module}.compute_user_sample_size"
        monkeypatch.setattr(name, lambda *_, size=size: size)
    metrics = fit_shop(model).metrics
    assert capsys.readouterr().err == ""  # It has no progress to show.
    assert metrics["settings"]["large"]
    assert metrics["protocol"]["sampled_users"] == 40
    assert any("fixed sample of 30 users" in note for note in metrics["notes"])


def test_the_sample_shrinks_as_a_score_gets_more_expensive(data):
    models = [
        build_model(data, make_settings(model=m)) for m in ("mf", "filter", "ncf")
    ]
    sizes = [sample.compute_user_sample_size(model, 10**6, "test") for model in models]
    assert sizes == sorted(set(sizes), reverse=True)


def test_local_paths_follow_their_equations_in_training_and_serving(
    data, monkeypatch, backend
):
    monkeypatch.setattr(interaction_graph, "_MAX_USERS_PER_ITEM", 10)
    monkeypatch.setattr(filter, "_BEAM", 25)
    model, users = Filter(data, large=True).requires_grad_(False), np.arange(40)
    model.filter.log_scale += 4
    model.filter.weight.fill_(1)
    arrays = freeze_model(model, data)
    hops = {
        name: torch.sparse_coo_tensor(
            edges, arrays[f"hop_weight.{name}"], check_invariants=True
        ).to_dense()
        for name, edges in get_prefixed(arrays, "hop").items()
    }
    hops["content"] = hops["content.text"] + hops["content.image"]
    followed = (hops["users"] > 0).sum(0)
    assert followed[model.count > 20].float().mean() == pytest.approx(10, abs=1.5)
    assert torch.equal(followed[model.count <= 10], model.count[model.count <= 10])

    served, trained = FilterScorer(arrays), make_scorer(model, data)
    histories = trained.hops.histories[users]
    terms, _ = trained.compute_terms(histories, trained.embed_histories(histories))
    for path, found in zip(model.filter.paths, terms.paths, strict=True):
        x = F.normalize(torch.from_numpy(histories.toarray()), p=1).T
        for name in path:
            x = hops[name] @ x
            x = x * (x >= x.topk(25, dim=0).values[-1])
        found = torch.as_tensor(found.toarray() if issparse(found) else found)
        # Rounding may break a tie at the cut.
        assert torch.isclose(found, x, atol=1e-6).float().mean() > 0.99

    if issparse(terms.paths[0]):
        scores = trained.score_users(users)
        assert_close(served.score_users(users), scores)
        assert_close(served.score_history(histories[[7]].indices)[0], scores[7])


def test_a_large_run_opens_and_explains_the_same(tmp_path):
    recommender = fit_shop("hybrid", settings={"epochs": 1, "large": True})
    recommender.save(tmp_path)
    found = Recommender.load(tmp_path).recommend(["u1", "u2"], explain=True)
    assert_frame_equal(found, recommender.recommend(["u1", "u2"], explain=True))
    assert (found["because"] != "").all()
    some = recommender.recommend("u1", candidates=found["item"][:3])
    np.testing.assert_allclose(some["score"], found["score"][:3], atol=1e-5)


@pytest.mark.parametrize("limit", ["_MAX_IN_MEMORY_ELEMENTS", "_EXACT_POOL"])
def test_many_cold_items_find_the_same_neighbors(monkeypatch, limit):
    x_dict = schema.features(synthetic_catalogue(10, 2000, 20))
    stored = {
        m: content.center_features(x.numpy(), np.zeros(1)) for m, x in x_dict.items()
    }
    inputs = stored, {"text": 0.8, "image": 0.2}, np.arange(300), np.arange(300, 2000)
    exact, shares = content.find_nearest_items(*inputs)
    monkeypatch.setattr(
        content, limit, {"_MAX_IN_MEMORY_ELEMENTS": 50_000, "_EXACT_POOL": 0}[limit]
    )
    monkeypatch.setattr(content, "_EXACT_ROWS", 100)
    found, own_shares = content.find_nearest_items(*inputs)
    assert (found[:, :, None] == exact[:, None]).any(2).mean() > 0.97
    assert (np.diff(np.sort(found)) > 0).all()
    assert found.min() >= 300
    assert abs(own_shares["text"] - shares["text"]).mean() < 0.01


def test_the_best_epoch_comes_back_from_disk(data, monkeypatch):
    def trained():
        model = build_model(data, make_settings(model="lattice", channels=16))
        scores = iter([0.1, 0.3, 0.2, 0.2])
        monkeypatch.setattr(
            RankingTask, "compute_validation_score", lambda _: next(scores)
        )
        assert fit(model, data, progress=False, epochs=4).best_epoch == 2
        return model.state_dict()

    expected = trained()
    monkeypatch.setattr(best_weights, "MAX_IN_MEMORY_ELEMENTS", 3000)
    assert_close(trained(), expected, atol=0, rtol=0)


def test_a_finished_task_is_freed_at_once(data):
    make_task(
        data, model="ncf"
    )  # The first optimiser imports modules that keep frames.
    task = make_task(data, model="ncf", batch_size=10, large=True)
    watched = weakref.ref(task)
    del task
    assert watched() is None
