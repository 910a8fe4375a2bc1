import pytest
import torch

from pyg_mmrec.utils import column_top_k, search, top_k


@pytest.mark.parametrize("seed", range(6))
def test_equals_dense_top_k(backend, small_tiles, seed):
    torch.manual_seed(seed)
    num_queries, num_items, k = (int(torch.randint(1, n, ())) for n in (400, 500, 80))
    # Integers make the scores exact, and many of them equal.
    query = torch.randint(-9, 9, (num_queries, 5)).float()
    items = torch.randint(-9, 9, (num_items, 5)).float()
    hidden = torch.rand(num_queries, num_items) < 0.2
    scores = (query @ items.T).masked_fill(hidden, -torch.inf)
    k = min(k, num_items)
    score, item = top_k(query, items, k, hidden.nonzero().T)
    assert torch.equal(score, scores.topk(k).values)
    found = item >= 0
    assert torch.equal(scores.gather(1, item.clamp(min=0))[found], score[found])
    assert all(len(set(row[row >= 0].tolist())) == (row >= 0).sum() for row in item)


def test_short_lists_are_padded(backend):
    items = torch.tensor([[1.0], [3.0], [-2.0]])
    score, item = top_k(torch.ones(1, 1), items, 4, torch.tensor([[0], [1]]))
    assert item.tolist() == [[0, 2, -1, -1]]
    assert score.tolist() == [[1, -2, -torch.inf, -torch.inf]]


def test_tie_breaking_is_uniform(backend):
    _, item = top_k(torch.zeros(5000, 2), torch.randn(100, 2), 10)
    count = item.flatten().bincount(minlength=100)
    assert 430 < count.min() <= count.max() < 570  # 500, within 3.3 sigma.


def test_backends_break_ties_identically(monkeypatch, small_tiles):
    query, items = torch.randint(3, (2, 400, 3)).float()
    expected = top_k(query, items, 20)
    monkeypatch.setattr("pyg_mmrec.kernels.backend.CPU_BACKEND", "torch")
    torch.testing.assert_close(top_k(query, items, 20), expected, rtol=0, atol=0)


@pytest.mark.parametrize("k", [1, 32, 33, 150])
@pytest.mark.parametrize("step", [1, -1])
def test_scores_in_order_for_short_and_long_lists(small_tiles, k, step):
    items = step * torch.arange(700.0).unsqueeze(1)
    expected = items.flatten().topk(k).indices.expand(70, -1)
    assert torch.equal(top_k(torch.ones(70, 1), items, k)[1], expected)
    assert torch.equal(column_top_k(items.expand(-1, 70), k), expected)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(("onednn", "width"), [(False, 9), (True, 9), (True, 0)])
def test_large_searches_are_exact_and_in_float32(monkeypatch, onednn, width):
    monkeypatch.setattr(search, "_should_use_onednn", lambda x: onednn)
    # Strided, and with integer scores that bfloat16 would round.
    query, items = (torch.randint(99, (width, n)).float().T for n in (2049, 1025))
    scores = query @ items.T
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        score, item = top_k(query, items, 5)
    assert torch.equal(score, scores.topk(5).values)
    assert torch.equal(scores.gather(1, item), score)
