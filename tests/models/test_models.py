import copy

import pytest
import torch
import torch.nn.functional as F

from pyg_mmrec import evaluate, fit, schema
from pyg_mmrec.models import LATTICE, MF, NGCF, LightGCN, Popular
from pyg_mmrec.training import build_model, make_settings
from pyg_mmrec.transforms import ColdSplit
from tests import dense

MODELS = [{"model": name} for name in ("mf", "ngcf", "lightgcn")] + [
    {"model": "lattice", "backbone": name} for name in ("mf", "ngcf", "lightgcn")
]
LOOSE = {"atol": 1e-4, "rtol": 1e-3}


@pytest.fixture(params=MODELS, ids=lambda given: "-".join(given.values()))
def build_recommender(request):
    return lambda data: build_model(data, make_settings(**request.param))


def build_dense_adjacency(data, adjacency):
    user, item = schema.pairs(data)
    matrix = torch.zeros(500, 500)
    matrix[user, item + 300] = matrix[item + 300, user] = 1
    if adjacency == "symmetric":
        return dense.normalize_adjacency(matrix)
    return F.normalize(matrix + torch.eye(500), p=1, dim=1)


@pytest.mark.parametrize("adjacency", ["symmetric", "mean"])
@pytest.mark.parametrize("backbone", [LightGCN, NGCF])
def test_backbones_equal_dense(data, backbone, adjacency):
    model, matrix = (
        backbone(data, adjacency=adjacency).eval(),
        build_dense_adjacency(data, adjacency),
    )
    x = total = torch.cat([model.user_emb, model.item_emb])
    for depth in range(2):
        if backbone is LightGCN:
            x = matrix @ x
            total = total + x
        else:
            conv, s = model.convs[depth], matrix @ x
            x = F.leaky_relu(conv.lin_sum(s)) + F.leaky_relu(conv.lin_product(x * s))
            total = total + F.normalize(x, dim=1)
    dense.assert_same(torch.cat(model()), total / 3, model.parameters(), **LOOSE)


def test_lattice_adds_the_content_term_to_items_only(data):
    model = LATTICE(data, MF(data))
    user_emb, item_emb = model()
    table = model.backbone.item_emb
    expected = table + dense.apply_lattice_conv(
        model.conv, table, schema.features(data)
    )
    assert torch.equal(user_emb, model.backbone.user_emb)
    dense.assert_same(item_emb, expected, [table, *model.conv.parameters()], **LOOSE)


def test_rows_equal_the_full_output(data, build_recommender):
    model = build_recommender(data).eval()
    users, items = torch.randint(300, (40,)), torch.randint(200, (70,))
    user_emb, item_emb = model()
    expected = torch.cat([user_emb[users], item_emb[items]])
    tables = [p for name, p in model.named_parameters() if name.endswith("_emb")]
    dense.assert_same(torch.cat(model(users, items)), expected, tables, **LOOSE)


def test_recovers_planted_tastes(data, build_recommender):
    model = build_recommender(data)
    fit(model, data, progress=False, epochs=25, batch_size=512, lr=0.01)
    floor = evaluate(Popular(data), data)["recall@20"]
    assert evaluate(model, data)["recall@20"] > 1.4 * floor


def test_held_out_pairs_reach_no_graph(data, build_recommender):
    torch.testing.assert_close(
        build_recommender(data).eval()(),
        build_recommender(schema.without_held_out(data)).eval()(),
        rtol=0,
        atol=0,
    )


def test_cold_items_get_finite_scores(data, build_recommender):
    data = ColdSplit()(data)
    model = build_recommender(data)
    fit(model, data, progress=False, epochs=1)
    assert evaluate(model, data, k=200)["recall@200"] == 1


def test_survives_a_copy_and_a_new_dtype(data, build_recommender):
    model = build_recommender(data)
    torch.cat(model()).sum().backward()
    expected = torch.cat(model.eval()()).double()
    torch.testing.assert_close(
        torch.cat(copy.deepcopy(model).double()()), expected, **LOOSE
    )


def test_popular_counts_training_pairs(data):
    user_emb, item_emb = Popular(data)()
    expected = schema.pairs(data)[1].bincount(minlength=200).float()
    scores = item_emb @ user_emb[7]
    assert torch.equal(scores, expected)
