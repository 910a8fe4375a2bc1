import pytest
import torch
from torch.testing import assert_close

from pyg_mmrec.utils import knn_graph, search, top_k

pytestmark = pytest.mark.any_device


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(search, "_MIN_BUCKET_SCORES", 1)
    for name, value in ("_BLOCK_BUCKETS", 1 << 15), ("_BLOCK_SCORES", 1 << 14):
        monkeypatch.setattr(f"pyg_mmrec.utils._bucket_search.{name}", value)


@pytest.mark.parametrize(
    ("item_count", "width", "largest", "k", "excluded_share"),
    [
        (1500, 5, 9, 10, 0),
        (1500, 70, 60, 5, 0.2),
        (1300, 3, 2, 20, 0.1),  # Many ties.
        (1100, 8, 99, 40, 0.97),  # Some lists are short.
        (7, 4, 9, 10, 0),
    ],
)
def test_results_and_ties_equal_the_cpu(
    to_triton, item_count, width, largest, k, excluded_share
):
    # Integers make the float32 scores exact.
    query = torch.randint(-largest, largest, (70, width)).float()
    items = torch.randint(-largest, largest, (item_count, width)).float()
    query[3] = 0
    exclude = (torch.rand(70, item_count) < excluded_share).nonzero().T
    expected = top_k(query, items, k, exclude)
    found = top_k(to_triton(query), to_triton(items), k, to_triton(exclude))
    assert_close(found, expected, atol=0, rtol=0, check_device=False)


def test_differences_below_float16_precision_are_resolved(to_triton):
    items = torch.randn(1500, 4)
    index = torch.tensor([3, 515, 1027, 4, 700, 701, 1499])  # Three share a bucket.
    items[index] = 20 + torch.arange(7.0).unsqueeze(1) / 1024
    found = top_k(to_triton(torch.ones(2, 4)), to_triton(items), 5)[1]
    assert found.tolist() == [index.flip(0)[:5].tolist()] * 2


@pytest.mark.parametrize("scale", [1e-18, 1e15])
def test_scale_does_not_change_the_result(to_triton, scale):
    query, items = torch.randn(9, 6), torch.randn(1100, 6)
    expected = (query @ items.T).topk(4).indices
    found = top_k(to_triton(query * scale), to_triton(items * scale), 4)[1]
    assert torch.equal(found.cpu(), expected)


def test_knn_graph_equals_the_cpu(to_triton):
    x = torch.randn(150, 24)
    x[5] = 0
    expected = knn_graph(x, 6)
    assert_close(knn_graph(to_triton(x), 6), expected, check_device=False)
