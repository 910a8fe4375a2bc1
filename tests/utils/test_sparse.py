import multiprocessing
import os
import subprocess
import sys

import pytest
import torch

from pyg_mmrec.utils import (
    Pattern,
    SparseMatrix,
    group_by,
    knn_graph,
    normalize_graph,
    pair_dot,
    power_mean,
    spmm,
    unite_edges,
)
from tests import dense

TOLERANCE = {"atol": 1e-3, "rtol": 1e-4}


def make_random_matrix(num_rows, num_cols, num_entries):
    row = torch.randint(num_rows - 1, (num_entries,))  # The last row stays empty.
    col = torch.randint(num_cols, (num_entries,))
    pattern, _ = Pattern.sort(row, col, (num_rows, num_cols))
    value = torch.randn(num_entries, requires_grad=True)
    edge_index = torch.stack([pattern.col, pattern.row])
    return pattern, value, dense.to_dense(edge_index, value, num_rows, num_cols)


@pytest.mark.parametrize("channels", [3, 19, 48, 64, 100, 128])
@pytest.mark.parametrize("rows", [None, [699, 5, 5, 0, 320]])
def test_spmm_equals_dense(backend, channels, rows):
    pattern, value, matrix = make_random_matrix(700, 40, 3000)
    x = torch.randn(channels, 40).T.requires_grad_()
    index = None if rows is None else torch.tensor(rows)
    expected = (matrix @ x)[rows or slice(None)]
    dense.assert_same(spmm(pattern, value, x, index), expected, [value, x], **TOLERANCE)


def test_spmm_with_a_large_output():
    pattern, value, matrix = make_random_matrix(9000, 20, 30_000)
    x = torch.randn(20, 64)
    torch.testing.assert_close(spmm(pattern, value, x), matrix @ x, **TOLERANCE)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("rows", [None, [29, 3, 3, 11]])
def test_power_mean_equals_dense(backend, degree, rows):
    pattern, value, matrix = make_random_matrix(30, 30, 90)
    blocks = tuple(torch.randn(n, 64, requires_grad=True) for n in (10, 20))
    powers = sum(matrix.detach().matrix_power(n) for n in range(degree + 1))
    expected = (powers @ torch.cat(blocks) / (degree + 1))[rows or slice(None)]
    index = None if rows is None else torch.tensor(rows)
    out = power_mean(SparseMatrix(pattern, value.detach()), blocks, degree, index)
    dense.assert_same(out, expected, blocks, **TOLERANCE)


def test_pair_dot_equals_dense(backend):
    a, b = (torch.randn(n, 64, requires_grad=True) for n in (9, 14))
    row, col = torch.randint(9, (60,)), torch.randint(14, (60,))
    dense.assert_same(
        pair_dot(a, b, row, col), (a @ b.T)[row, col], [a, b], **TOLERANCE
    )


def test_group_by_is_a_stable_sort(backend):
    key = torch.randint(20, (500,))
    ptr, perm = group_by(key, 25)
    assert torch.equal(perm, key.argsort(stable=True))
    assert torch.equal(ptr.diff(), key.bincount(minlength=25))


@pytest.mark.parametrize("index", [-1, 8])
def test_out_of_range_indices_raise(index):
    invalid, valid, x = torch.tensor([index]), torch.tensor([0]), torch.ones(8, 64)
    pattern, _ = Pattern.sort(valid, valid, (8, 8))
    for call in (
        lambda: Pattern.sort(invalid, valid, (8, 8)),
        lambda: Pattern.sort(valid, invalid, (8, 8)),
        lambda: spmm(pattern, None, x, invalid),
        lambda: pair_dot(x, x, valid, invalid),
    ):
        with pytest.raises(IndexError, match=f"index {index}"):
            call()


def test_unite_edges():
    first, second = torch.randint(6, (2, 30)), torch.randint(6, (2, 20))
    edge_index, slot = unite_edges([first, second], 6)
    assert torch.equal(edge_index[:, slot], torch.cat([first, second], 1))
    assert ((edge_index[1] * 6 + edge_index[0]).diff() > 0).all()


def test_normalize_graph_is_finite_at_degree_zero():
    edge_index = torch.tensor([[0, 1, 2, 3], [1, 1, 2, 1]])
    weight = torch.tensor([1.0, 3.0, 0.0, 0.0], requires_grad=True)
    _, out = normalize_graph(edge_index, weight, 4)
    assert out.tolist() == [0, 0.75, 0, 0]
    assert torch.autograd.grad(out.sum(), weight)[0].isfinite().all()


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="fork"
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # From `fork`.
def test_kernels_run_in_a_forked_worker():
    x = torch.randn(300, 8)
    expected, _ = knn_graph(x)  # Starts the thread pool before the fork.
    loader = torch.utils.data.DataLoader(
        [x],
        collate_fn=lambda batch: knn_graph(batch[0])[0],
        num_workers=1,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert torch.equal(next(iter(loader)), expected)


def test_kernels_preserve_thread_count():
    code = (
        "import torch; from pyg_mmrec.utils import knn_graph; torch.set_num_threads(3);"
        "knn_graph(torch.randn(99, 4)); assert torch.get_num_threads() == 3"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_kernels_compile_without_a_writable_cache():
    # With only this locator and no NUMBA_CACHE_DIR, Numba finds no cache directory.
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "",
    }
    code = (
        "import torch; from pyg_mmrec.utils import group_by;"
        "assert group_by(torch.tensor([1, 0]), 2)[1].tolist() == [1, 0]"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
