import pytest
import torch

from pyg_mmrec.utils import knn_graph, trim_graph
from tests import dense


@pytest.mark.parametrize(
    ("size", "k"), [(1, 3), (7, 10), (64, 1), (333, 10), (470, 200)]
)
def test_equals_dense(backend, small_tiles, size, k):
    x = torch.randn(size, 6, dtype=torch.double)
    edge_index, cosine = knn_graph(x, k)
    assert edge_index.size(1) == size * min(k, size)
    torch.testing.assert_close(
        dense.to_dense(edge_index, cosine, size), dense.build_knn_matrix(x, k)
    )


def test_gradient_equals_dense():
    x = torch.randn(40, 6, dtype=torch.double, requires_grad=True)
    dense.assert_same(
        dense.to_dense(*knn_graph(x, 5), 40), dense.build_knn_matrix(x, 5), [x]
    )


@pytest.mark.parametrize("k", [3, 200])
def test_duplicate_rows_get_k_distinct_neighbours_and_themselves(
    backend, small_tiles, k
):
    edge_index, _ = knn_graph(torch.randn(5, 4).repeat(80, 1), k)
    neighbor, center = edge_index.view(2, 400, k)
    assert torch.equal(neighbor[:, 0], torch.arange(400))
    assert torch.equal(center, torch.arange(400)[:, None].expand(-1, k))
    assert edge_index.unique(dim=1).size(1) == 400 * k


def test_missing_rows_get_no_edges():
    x = torch.randn(20, 4)
    x[3], x[7] = 0, torch.nan
    before = x.clone()
    edge_index, cosine = knn_graph(x, 30)
    assert edge_index.size(1) == 18 * 18
    assert not torch.isin(edge_index, torch.tensor([3, 7])).any()
    assert cosine.isfinite().all()
    torch.testing.assert_close(x, before, equal_nan=True, rtol=0, atol=0)
    assert knn_graph(torch.zeros(4, 2))[0].shape == (2, 0)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_result_is_scale_invariant(scale):
    x = torch.randn(30, 4)
    torch.testing.assert_close(knn_graph(x * scale, 4), knn_graph(x, 4))


def test_half_precision_and_autocast_are_searched_in_float32():
    x = torch.randn(200, 16).half()
    expected = knn_graph(x.float())
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(knn_graph(x), expected)


@pytest.mark.parametrize(
    ("value", "cause"), [("nan", "partly NaN"), ("-inf", "infinity")]
)
def test_non_finite_rows_raise(value, cause):
    x = torch.randn(9, 4)
    x[5, 2] = float(value)
    with pytest.raises(ValueError, match=f"row 5 .*{cause}"):
        knn_graph(x)


def test_trim_graph_keeps_the_nearest():
    x = torch.randn(50, 5)
    edge_index, cosine = knn_graph(x, 10)
    order = torch.randperm(500)
    trimmed = trim_graph(edge_index[:, order], cosine[order], 4, 50)
    torch.testing.assert_close(trimmed, knn_graph(x, 4))
    with pytest.raises(ValueError, match=r"k=11 .* width of 10"):
        trim_graph(edge_index, cosine, 11, 50)
