import copy

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector

from pyg_mmrec import evaluate, fit, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.models import Filter, Hybrid
from pyg_mmrec.models.content_graph import build_content_graph
from pyg_mmrec.models.filter import VIEW_GAIN
from pyg_mmrec.training import build_model, make_settings
from pyg_mmrec.transforms import ColdSplit, RandomSplit
from tests.dense import to_dense
from tests.scoring import compute_all_scores, compute_list_metrics
from tests.settings import select_settings


def randomize_weights(model):
    with torch.no_grad():
        for parameter in model.get_validation_parameters():
            parameter.normal_()
        model.filter.log_scale += 4
    return model


def train_model(data, model="hybrid", **given):
    given = {"channels": 16, "epochs": 4, "device": "cpu"} | given
    settings = make_settings(**select_settings(model, **given))
    model = build_model(data, settings)
    fit(model, data, progress=False, **settings.for_fit())
    return model


@pytest.mark.parametrize("kind", [Filter, Hybrid])
def test_scores_equal_the_dense_equation(backend, data, kind):
    model = randomize_weights(kind(data))
    seen = torch.zeros(schema.sizes(data))
    seen[tuple(schema.pairs(data))] = 1
    items, users = seen.sum(0), seen.sum(1, keepdim=True)
    by_item = seen * items.clamp(min=1).rsqrt()
    p = (by_item / users.sqrt()).T @ by_item
    g = sum(to_dense(*part, 200) for part in model.content.parts.values())
    signals = torch.stack([seen / users @ m for m in (p, p @ p, g @ p, p @ g, g)], 2)
    paths = (signals * model.filter.log_scale.exp()).log1p() * model.filter.weight

    def compute_cosine(view):
        return F.normalize(seen @ view.history) @ view.item.T

    weight, log_scale, count_weight = model.others
    low_rank = (
        weight
        * (compute_cosine(model.compute_views()[0]).relu() * log_scale.exp()).log1p()
    )
    shared = paths[..., :3].sum(2) + low_rank + count_weight * items.log1p()
    views = (
        torch.stack(list(map(compute_cosine, model.compute_views()[1:])), 2)
        @ model.view_weight
    )
    expected = shared.relu() + paths[..., 3:].sum(2) + VIEW_GAIN * views
    torch.testing.assert_close(
        compute_all_scores(model), expected, atol=1e-4, rtol=1e-4
    )


def test_evaluate_ranks_by_the_whole_score(backend, data):
    model = randomize_weights(Filter(data))
    scores = compute_all_scores(model).index_put_(
        tuple(schema.pairs(data)), torch.tensor(-1e9)
    )
    expected = compute_list_metrics(
        scores.topk(20).indices, schema.pairs(data, "test"), [10, 20]
    )
    assert evaluate(model, data) == pytest.approx(expected)
    assert evaluate(model, data, negatives=999) == pytest.approx(expected)
    assert evaluate(copy.deepcopy(model).double(), data) == pytest.approx(expected)


def test_no_weights_reward_an_item_for_lacking_interactions(data):
    data = ColdSplit()(data)
    model = Filter(data)
    with torch.no_grad():
        model.filter.weight.copy_(torch.tensor([-1.0, -1, -1, 0, 0]))
        model.others.fill_(-1)
        model.view_weight.zero_()
    assert not compute_all_scores(model).any()
    cold = model.count == 0
    with torch.no_grad():
        model.filter.weight.abs_()
        model.others.abs_()
    assert not compute_all_scores(model)[:, cold].any()
    assert compute_all_scores(model)[:, ~cold].min() > 0


def test_noise_gets_no_share_and_a_low_edge_weight():
    data = RandomSplit()(synthetic_catalogue(1000, 1000, num_tastes=50))
    data["item"].image_feat = torch.randn(1000, 64)
    both = build_content_graph(data, 10)
    assert both.shares["text"] > 0.95
    del data["item"].text_feat
    assert both.edge_weight > 0.8 > 0.25 > build_content_graph(data, 10).edge_weight


def test_fitting_beats_the_start_and_the_learned_half(data):
    model = train_model(data)
    start = copy.deepcopy(model)
    with torch.no_grad():
        for fitted, fresh in zip(
            start.get_validation_parameters(),
            Hybrid(data).get_validation_parameters(),
            strict=True,
        ):
            fitted.copy_(fresh)
    ndcg = [evaluate(m, data)["ndcg@20"] for m in (model, start, model.backbone)]
    assert ndcg[0] > max(ndcg[1:])


def test_cold_items_are_found_by_their_content(data):
    data = ColdSplit()(data)
    model = train_model(data)
    assert evaluate(model, data)["recall@20"] > 0.4
    assert model.view_weight[-2:].min() == 0  # It would hide warm items if it could.


def test_test_pairs_change_no_weight(data):
    blind = data.clone()
    del blind[schema.INTERACTS].test_edge_index
    weights = (parameters_to_vector(train_model(d).parameters()) for d in (data, blind))
    assert torch.equal(*weights)


@pytest.mark.parametrize("name", ["filter", "hybrid"])
def test_needs_no_modality_and_no_size(data, name):
    del data["item"].text_feat, data["item"].image_feat
    assert evaluate(train_model(data, model=name), data)["recall@20"] > 0.3
    pairs = torch.tensor([[0, 0, 0, 1, 1, 2], [0, 1, 2, 0, 3, 1]])
    tiny = RandomSplit()(schema.make_data(pairs, 4, 5, {"text": torch.ones(5, 1)}))
    assert evaluate(train_model(tiny, model=name), tiny)["recall@20"] == 1


@pytest.mark.parametrize("large", [False, True])
def test_forward_warns_that_it_returns_only_the_cosine_terms(data, large):
    model = Hybrid(data, 16, large=large).requires_grad_(False)
    model.filter.weight.zero_()
    model.others.zero_()
    with pytest.warns(UserWarning, match="only the cosine terms"):
        user, item = model()
    torch.testing.assert_close(user @ item.T, compute_all_scores(model))
