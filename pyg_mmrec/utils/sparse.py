"""Sparse products. No pass allocates rows x columns or entries x channels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any

import torch
from torch import Tensor

from pyg_mmrec.kernels import select_backend
from pyg_mmrec.utils.csr import (
    Blocks,
    can_use_numba,
    can_use_triton,
    multiply_csr,
    multiply_transposed,
    scatter_rows,
)
from pyg_mmrec.utils.pattern import Pattern, check_range_async, group_by, take

_MAX_SCATTER_ROWS = 1 << 16  # From this row count, the full product is faster.
_PAIR_BLOCK = 1 << 22  # Elements gathered at once where there is no kernel.


def spmm(
    pattern: Pattern, value: Tensor | None, x: Tensor, rows: Tensor | None = None
) -> Tensor:
    """``(A @ x)[rows]``, differentiable in `x` and in `value` (None for ones)."""
    if value is None:
        value = x.new_ones(len(pattern.col))
    if value.shape != pattern.col.shape:
        raise ValueError(f"Got {value.numel()} values for {len(pattern.col)} entries")
    return _Product.apply(pattern, value, x, _validate_inputs(pattern, (x,), rows))


def pair_dot(a: Tensor, b: Tensor, row: Tensor, col: Tensor) -> Tensor:
    """``(a[row] * b[col]).sum(1)``, without the two gathered matrices."""
    if a.shape[1:] != b.shape[1:] or row.shape != col.shape:
        raise ValueError("Expected matrices of one width and indices of one length")
    check_range_async(row, len(a))
    check_range_async(col, len(b))
    return _PairDot.apply(a, b.to(a.dtype), row, col)


@dataclass(eq=False)
class SparseMatrix:
    """A constant CSR matrix."""

    pattern: Pattern
    value: Tensor

    @cached_property
    def T(self) -> "SparseMatrix":
        old = self.pattern
        ptr, perm = group_by(old.col, old.num_cols)
        col, value = take(old.row, perm), take(self.value, perm)
        if all(map(torch.equal, (ptr, col, value), (old.ptr, old.col, self.value))):
            return replace(self)  # Symmetric, so share the arrays.
        return SparseMatrix(Pattern(ptr, take(old.col, perm), col, old.num_rows), value)


def power_mean(
    matrix: SparseMatrix,
    blocks: Blocks,
    degree: int,
    rows: Tensor | None = None,
) -> Tensor:
    """The mean of ``x, A @ x, ..., A^degree @ x`` at `rows`, with ``x = cat(blocks)``.

    There are one or two blocks. The last product, and the first of the backward pass,
    read only `rows`.
    """
    if degree < 1 or matrix.pattern.num_rows != matrix.pattern.num_cols:
        raise ValueError("Expected a square matrix and a positive degree")
    return _PowerMean.apply(
        matrix, degree, _validate_inputs(matrix.pattern, blocks, rows), *blocks
    )


def _validate_inputs(
    pattern: Pattern, blocks: Blocks, rows: Tensor | None
) -> Tensor | None:
    is_uniform = len(blocks) <= 2 and len({(x.shape[1:], x.dtype) for x in blocks}) == 1
    row_count = sum(map(len, blocks)) if blocks and blocks[0].dim() == 2 else None
    if not is_uniform or row_count != pattern.num_cols:
        shapes = ", ".join(str(list(x.shape)) for x in blocks)
        raise ValueError(
            f"Expected a matrix with {pattern.num_cols} rows (got {shapes})"
        )
    if rows is None:
        return None
    if rows.dim() != 1 or rows.dtype not in (torch.int32, torch.int64):
        raise ValueError("Expected 'rows' to be a vector of indices")
    check_range_async(rows, pattern.num_rows)
    return rows.long()


def _forbid_double_backward(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a backward pass that cannot itself be differentiated.

    torch's `once_differentiable` does not raise when the incoming gradient is constant,
    and the second derivative then lacks this operation's term.
    """

    @wraps(backward)
    def run_backward(*args: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("Fused operations do not support create_graph=True")
        return backward(*args)

    return run_backward


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pattern: Pattern, value: Tensor, x: Tensor, rows: Tensor | None
    ) -> Tensor:
        ctx.pattern = pattern
        # Saving the edges lets autograd detect an in-place change by the caller.
        edges = None if pattern.col.is_inference() else pattern.col
        ctx.save_for_backward(
            value, x if ctx.needs_input_grad[1] else None, rows, edges
        )
        return multiply_csr(pattern, value, (x,), rows)

    @staticmethod
    @_forbid_double_backward
    def backward(
        ctx: Any, grad: Tensor
    ) -> tuple[None, Tensor | None, Tensor | None, None]:
        value, x, rows, _ = ctx.saved_tensors
        pattern, grad_value, grad_x = ctx.pattern, None, None
        if ctx.needs_input_grad[1]:
            full = scatter_rows(grad, rows, pattern.num_rows)
            grad_value = _PairDot.apply(full, x, pattern.row, pattern.col)
        if ctx.needs_input_grad[2]:
            grad_x = multiply_transposed(pattern, value, grad, rows)
        return None, grad_value, grad_x, None


class _PairDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, row: Tensor, col: Tensor) -> Tensor:
        ctx.save_for_backward(a, b, row, col)
        out = a.new_empty(len(row))
        if select_backend(a) == "numba" and a.dtype in (torch.float32, torch.float64):
            from pyg_mmrec.kernels.cpu.sparse import dot_pairs

            dot_pairs(a, b, row, col, out)
        elif can_use_triton(a):
            from pyg_mmrec.kernels.gpu import sparse as gpu_kernels

            gpu_kernels.dot_pairs(a, b, row, col, out)
        else:
            step = max(1, _PAIR_BLOCK // a.size(1))
            for start in range(0, len(row), step):
                block = slice(start, start + step)
                out[block] = (a[row[block]] * b[col[block]]).sum(1)
        return out

    @staticmethod
    @_forbid_double_backward
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        a, b, row, col = ctx.saved_tensors
        pattern, perm = Pattern.sort(row, col, (len(a), len(b)))
        value = take(grad, perm)
        grad_a = multiply_csr(pattern, value, (b,))
        return grad_a, multiply_transposed(pattern, value, a, None), None, None


class _PowerMean(torch.autograd.Function):
    """Horner's rule. Autograd would zero and add one dense matrix for each term."""

    @staticmethod
    def forward(
        ctx: Any,
        matrix: SparseMatrix,
        degree: int,
        rows: Tensor | None,
        *blocks: Tensor,
    ) -> Tensor:
        ctx.matrix, ctx.degree, ctx.sizes = matrix, degree, [len(x) for x in blocks]
        ctx.save_for_backward(rows)
        if not can_use_numba(blocks[0]):  # Only that kernel reads two blocks directly.
            blocks = (torch.cat(blocks),)
        inner = _sum_powers(matrix, blocks, degree - 1)
        out = multiply_csr(matrix.pattern, matrix.value, inner, rows, base=blocks)
        return out.mul_(1 / (degree + 1))

    @staticmethod
    @_forbid_double_backward
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows,), matrix, degree = ctx.saved_tensors, ctx.matrix, ctx.degree
        grad = grad * (1 / (degree + 1))
        if rows is not None and can_use_numba(grad) and len(rows) < _MAX_SCATTER_ROWS:
            first = multiply_transposed(matrix.pattern, matrix.value, grad, rows)
        else:
            first = scatter_rows(grad, rows, matrix.pattern.num_rows)
            first = multiply_csr(matrix.T.pattern, matrix.T.value, (first,))
        (out,) = _sum_powers(matrix.T, (first,), degree - 1)
        out = out.add_(grad) if rows is None else out.index_add_(0, rows, grad)
        return None, None, None, *out.split(ctx.sizes)


def _sum_powers(matrix: SparseMatrix, x: Blocks, degree: int) -> Blocks:
    """``x + A @ x + ... + A^degree @ x``."""
    out = x
    for _ in range(degree):
        out = (multiply_csr(matrix.pattern, matrix.value, out, base=x),)
    return out
