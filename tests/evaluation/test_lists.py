import pytest
import torch

from pyg_mmrec import evaluate, schema
from pyg_mmrec.evaluation import lists, rank_metrics
from pyg_mmrec.evaluation.clicks import compute_auc, compute_click_metrics
from pyg_mmrec.evaluation.embed import make_embedding_scorer
from pyg_mmrec.evaluation.sample import UserSample
from pyg_mmrec.models import DCN
from pyg_mmrec.nn.pair_heads import HEADS
from tests.scoring import compute_list_metrics


def make_problem(num_users=80, num_items=900):
    """Embeddings for which some held-out items rank high, and disjoint pairs."""
    user, item = torch.randn(num_users, 8), torch.randn(num_items, 8)
    order = (user @ item.T + 3 * torch.randn(num_users, num_items)).topk(9).indices
    pairs = torch.stack([torch.arange(num_users)[:, None].expand(-1, 9), order])
    return user, item, pairs[:, 5:, :3].flatten(1), pairs[:, :, 3:].flatten(1)


@pytest.mark.parametrize("name", [None, *HEADS])
def test_screening_and_exhaustive_sampling_equal_a_dense_ranking(backend, name):
    user, item, held_out, seen = make_problem()
    head = name and HEADS[name](8)
    if head:  # With only dead units, two items would tie.
        torch.nn.init.ones_(head.mlp[1].bias[:1])
        torch.nn.init.constant_(head.bias[:2], 3)
    with torch.no_grad():
        table = head(user[:, None], item) if head else user @ item.T
    if head:  # Hold out items that this head likes.
        held_out[1] = table.topk(30).indices[5:, [2, 6, 29]].flatten()
        seen = seen[
            :, ~torch.isin(seen[0] * 900 + seen[1], held_out[0] * 900 + held_out[1])
        ]
    table[tuple(seen)] = -torch.inf
    rows = held_out - torch.tensor([[5], [0]])
    expected = compute_list_metrics(table[5:].topk(5).indices, rows, [2, 5])
    assert 0 < expected["recall@5"] < 1
    for negatives in None, 5000:
        found = rank_metrics(user, item, held_out, seen, [2, 5], head, negatives)
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("constant", [True, False])
def test_sampled_ranking_is_at_chance_without_a_signal(constant):
    user = torch.arange(4000)
    held_out, seen = (torch.stack([user, (user + n) % 300]) for n in (0, 1))
    embeddings = [torch.randn(n, 4) * (not constant) for n in (4000, 300)]
    found = rank_metrics(*embeddings, held_out, seen, 10, negatives=49)
    assert found["recall@10"] == pytest.approx(10 / 50, abs=0.025)
    assert found == rank_metrics(*embeddings, held_out, seen, 10, negatives=49)


def test_sampled_items_are_distinct_unseen_and_cover_the_catalogue():
    *_, held_out, seen = make_problem(200, 40)
    calls = []

    def score_pairs(pairs):
        calls.append(pairs)
        return torch.rand(pairs.size(1))

    sample = UserSample.from_pairs(held_out, seen, 200, None)
    lists.rank_sampled_items(score_pairs, sample, 40, 3, negatives=20)
    row, drawn = calls[1]
    keys = torch.cat([row * 40 + drawn, *(u * 40 + i for u, i in sample[1:])])
    assert len(drawn) == 195 * 20
    assert len(keys.unique()) == len(keys)
    assert drawn.bincount(minlength=40).min() > 50


def test_auc_counts_ties_as_half():
    positive, negative = torch.randint(6, (2, 50)).float()
    gap = positive[:, None] - negative
    assert compute_auc(positive, negative) == pytest.approx(
        float((gap.sign() / 2 + 0.5).mean())
    )


def test_click_metrics_have_five_unseen_items_for_each_click():
    head = HEADS["dcn"](1)
    head.lin_user = head.lin_item = torch.nn.Identity()
    head.finish = lambda user, item: item[:, 0]
    logits = torch.tensor([[2.0], [99.0], [-1.0]])
    held_out, seen = torch.tensor([[[0], [0]], [[0], [1]]])
    scorer = make_embedding_scorer(torch.zeros(1, 1), logits, head, None)
    found = compute_click_metrics(
        scorer, UserSample.from_pairs(held_out, seen, 1, None)
    )
    expected = -(logits[0].sigmoid().log() + 5 * (1 - logits[2].sigmoid()).log()) / 6
    assert found == pytest.approx({"auc": 1, "log_loss": float(expected)})


def test_the_protocol_names_sampled_negatives(data):
    metrics = evaluate(DCN(data, 8), data, negatives=50)
    assert "50 sampled" in metrics.protocol["candidates"]
    assert metrics["auc"] == pytest.approx(0.5, abs=0.1)
    assert metrics["recall@20"] > 20 / schema.sizes(data)[1]
