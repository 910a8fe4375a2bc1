import pytest
import torch

from pyg_mmrec.utils import Pattern, SparseMatrix, pair_dot, power_mean, spmm
from tests import dense

pytestmark = pytest.mark.any_device
TOLERANCE = {"atol": 1e-3, "rtol": 1e-4}
# Empty rows, one that is exactly a chunk, and hubs that start within a chunk.
DEGREES = [64, 0, 3, 200, 1, 63, 65, 0, 700, 5, 128, 0]


def make_matrix(to_triton, column_count=9, degrees=DEGREES):
    row = to_triton(torch.repeat_interleave(torch.tensor(degrees)))
    col = torch.randint_like(row, column_count)
    pattern = Pattern.of_sorted(row, col, (len(degrees), column_count))
    value = torch.randn(len(row), device=row.device, requires_grad=True)
    matrix = value.new_zeros(len(degrees), column_count)
    return pattern, value, matrix.index_put((row, col), value, accumulate=True)


@pytest.mark.parametrize("width", [1, 19, 64, 130])
@pytest.mark.parametrize("rows", [None, [8, 3, 3, 11, 0]])
def test_spmm_equals_dense(to_triton, width, rows):
    pattern, value, matrix = make_matrix(to_triton)
    x = to_triton(torch.randn(width, 9)).T.requires_grad_()
    index = rows and to_triton(torch.tensor(rows))
    expected = (matrix @ x)[rows or slice(None)]
    dense.assert_same(spmm(pattern, value, x, index), expected, [value, x], **TOLERANCE)


@pytest.mark.parametrize(("degrees", "rows"), [([0, 0], None), ([2, 1], [])])
def test_spmm_without_entries_or_rows(to_triton, degrees, rows):
    pattern, value, matrix = make_matrix(to_triton, degrees=degrees)
    x = to_triton(torch.randn(9, 16))
    index = None if rows is None else to_triton(torch.tensor(rows, dtype=torch.long))
    expected = (matrix @ x)[slice(None) if rows is None else rows]
    torch.testing.assert_close(spmm(pattern, value, x, index), expected)


def test_spmm_accumulates_float16_in_float32(to_triton):
    pattern, value, matrix = make_matrix(to_triton)
    x = to_triton(torch.randn(9, 16)).half()
    torch.testing.assert_close(spmm(pattern, value, x), (matrix @ x.float()).half())


@pytest.mark.parametrize("rows", [None, [8, 3, 3, 11]])
def test_power_mean_equals_dense(to_triton, rows):
    pattern, value, matrix = make_matrix(to_triton, len(DEGREES))
    blocks = tuple(to_triton(torch.randn(n, 16)).requires_grad_() for n in (5, 7))
    powers = sum((matrix.detach() / 8).matrix_power(n) for n in range(3))
    expected = (powers @ torch.cat(blocks) / 3)[rows or slice(None)]
    index = rows and to_triton(torch.tensor(rows))
    out = power_mean(SparseMatrix(pattern, value.detach() / 8), blocks, 2, index)
    dense.assert_same(out, expected, blocks, **TOLERANCE)


@pytest.mark.parametrize("width", [3, 64, 200])
def test_pair_dot_equals_dense(to_triton, width):
    a, b = (to_triton(torch.randn(n, width)).requires_grad_() for n in (9, 14))
    row, col = (to_triton(torch.randint(n, (70,))) for n in (9, 14))
    expected = (a @ b.T)[row, col]
    dense.assert_same(pair_dot(a, b, row, col), expected, [a, b], **TOLERANCE)
