import math

import pytest
import torch

from pyg_mmrec import evaluate, schema
from pyg_mmrec.errors import DivergenceError, InputError
from pyg_mmrec.evaluation import rank_metrics, ranking
from tests.scoring import MatrixScorer

NO_PAIRS = torch.empty(2, 0, dtype=torch.long)


class Fixed(torch.nn.Module):
    def __init__(self, *out):
        super().__init__()
        self.out = out

    def forward(self):
        return self.out


def compute_reference_metrics(scores, held_out, seen, k):
    rows = []
    for user in held_out[0].unique():
        relevant = held_out[1, held_out[0] == user].tolist()
        hidden = seen[1, seen[0] == user].tolist()
        order = scores[user].argsort(descending=True).tolist()
        ranked = [item for item in order if item not in hidden][:k]
        ranks = [rank for rank, item in enumerate(ranked, 1) if item in relevant]
        max_hits = min(len(relevant), k)
        ideal = sum(1 / math.log2(rank + 2) for rank in range(max_hits))
        rows.append(
            {
                "recall": len(ranks) / len(relevant),
                "ndcg": sum(1 / math.log2(rank + 1) for rank in ranks) / ideal,
                "precision": len(ranks) / k,
                "map": sum(n / rank for n, rank in enumerate(ranks, 1)) / max_hits,
                "hit": bool(ranks),
            }
        )
    return {f"{name}@{k}": sum(r[name] for r in rows) / len(rows) for name in rows[0]}


@pytest.mark.parametrize("exclude_val", [False, True])
def test_equals_a_plain_loop(backend, small_tiles, exclude_val):
    label = torch.randint(12, (170, 160))
    label[::7] = 0  # Users with nothing held out.
    train, val, test = ((label == n).nonzero().T for n in range(3))
    data = schema.make_data(train, 170, 160)
    data[schema.INTERACTS].update({"val_edge_index": val, "test_edge_index": test})
    user, item = torch.randn(170, 8), torch.randn(160, 8)
    out = evaluate(Fixed(user, item), data, k=[1, 20, 200], exclude_val=exclude_val)
    seen, expected = torch.cat([train, val], 1) if exclude_val else train, {}
    for k in 1, 20, 200:
        expected |= compute_reference_metrics(user @ item.T, test, seen, k)
    assert out == pytest.approx(expected, abs=1e-6)
    assert out.protocol["excluded"] == ["train", "val"][: 1 + exclude_val]


@pytest.mark.parametrize("negatives", [None, 10**6])
@pytest.mark.parametrize("has_scorer", [False, True])
def test_a_huge_k_is_ranked_in_blocks(data, monkeypatch, has_scorer, negatives):
    monkeypatch.setattr(ranking, "_BLOCK_ENTRIES", 200 * 70)
    user, item = torch.randn(300, 8), torch.randn(200, 8)
    model = Fixed(user, item)
    if has_scorer:
        model.scorer_class = MatrixScorer
        model.get_scorer_arrays = lambda: {"scores": user @ item.T}
    out = evaluate(model, data, k=[5, 10**9], negatives=negatives, max_users=250)
    inputs = user @ item.T, out.pairs, schema.pairs(data)
    expected = compute_reference_metrics(*inputs, 5) | compute_reference_metrics(
        *inputs, 10**9
    )
    assert out == pytest.approx(expected, rel=1e-4)
    assert out.lists is None


def test_hidden_pairs_are_not_ranked():
    data = schema.make_data(torch.tensor([[0], [0]]), 1, 4)
    data[schema.INTERACTS].test_edge_index = torch.tensor([[0], [2]])
    model = Fixed(torch.ones(1, 1), -torch.arange(4.0)[:, None])
    assert evaluate(model, data, k=1)["recall@1"] == 0
    data[schema.INTERACTS][schema.HIDDEN] = torch.tensor([[0], [1]])
    out = evaluate(model, data, k=1)
    assert (out["recall@1"], out.protocol["excluded"]) == (1, ["train", "hidden"])


def test_ideal_dcg_counts_the_held_out_items():
    item, held_out = -torch.arange(50.0)[:, None], torch.tensor([[0, 0], [0, 49]])
    out = rank_metrics(torch.ones(1, 1), item, held_out, NO_PAIRS, 20)
    assert out["ndcg@20"] == pytest.approx(0.613, abs=5e-4)


@pytest.mark.parametrize("item", [0, 199])
def test_equal_scores_come_out_at_chance(item):
    held_out = torch.stack([torch.arange(1000), torch.full((1000,), item)])
    out = rank_metrics(torch.ones(1000, 2), torch.ones(200, 2), held_out, NO_PAIRS, 20)
    assert out["recall@20"] == pytest.approx(0.1, abs=0.02)


def test_leaves_the_training_mode_alone(data):
    model = Fixed(torch.ones(300, 2), torch.ones(200, 2))
    evaluate(model, data)
    assert model.training


def test_bad_models_are_refused(data):
    with pytest.raises(DivergenceError):
        evaluate(Fixed(torch.ones(300, 2), torch.full((200, 2), torch.nan)), data)
    with pytest.raises(InputError, match="300 and 200 rows"):
        evaluate(Fixed(torch.ones(200, 2), torch.ones(300, 2)), data)
