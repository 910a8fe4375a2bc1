"""CSR products without gradients or checks, dispatched by back end and dtype."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_mmrec.kernels import select_backend
from pyg_mmrec.utils.pattern import Pattern, take

Blocks = tuple[Tensor, ...]  # A matrix, as one or two blocks of rows.

_MIN_SORTED_ELEMENTS, _MIN_HUGE_PAGE_ELEMENTS = 1 << 18, 1 << 23
_EMPTY_FLOAT32 = torch.empty(0, dtype=torch.float32, device="cpu")
_NO_INDEX = np.empty(0, np.int64)
_NO_MATRIX = np.empty((0, 0), np.float32)


def multiply_csr(
    pattern: Pattern,
    value: Tensor,
    x: Blocks,
    rows: Tensor | None = None,
    base: Blocks = (),
    value_index: Tensor | None = None,
) -> Tensor:
    """``(A @ x + base)[rows]``, where `A` has the values ``value[value_index]``."""
    first_block = x[0]
    if not can_use_numba(first_block):
        dense = _concatenate_blocks(x)
        offset = _concatenate_blocks(base) if base else None
        if can_use_triton(dense) and len(value) > 0:
            from pyg_mmrec.kernels.gpu import sparse as kernels

            entries = pattern.ptr, pattern.row, pattern.col, value, value_index
            return kernels.multiply_csr(*entries, dense, rows, offset)
        # An embedding bag is a CSR product, and a faster one than `torch.sparse.mm`.
        # Detached inputs skip the bookkeeping for its backward pass.
        weight = take(value, value_index).detach().to(dense.dtype)
        out = F.embedding_bag(
            pattern.col,
            dense.detach().contiguous(),
            pattern.ptr,
            mode="sum",
            per_sample_weights=weight.contiguous(),
            include_last_offset=True,
        )
        return take(out if offset is None else out.add_(offset), rows)

    from pyg_mmrec.kernels.cpu.sparse import compile_csr_product

    raise_malloc_thresholds()
    width = first_block.size(1)
    out = allocate_matrix(pattern.num_rows if rows is None else len(rows), width)
    lanes = min(64, 1 << width.bit_length() - 1)
    compile_csr_product(lanes, len(x) == 2, value_index is not None)(
        pattern.ptr,
        pattern.col,
        value.float(),
        _NO_INDEX if value_index is None else value_index,
        _NO_INDEX if rows is None else rows,
        *(*x, _NO_MATRIX)[:2],
        *(*base, _NO_MATRIX, _NO_MATRIX)[:2],
        out,
        torch.get_num_threads(),
    )
    return out


def multiply_transposed(
    pattern: Pattern, value: Tensor, x: Tensor, rows: Tensor | None
) -> Tensor:
    """``A[rows].T @ x``."""
    is_worth_sorting = rows is None and len(value) * x.size(1) > _MIN_SORTED_ELEMENTS
    if is_worth_sorting or not can_use_numba(x):
        transposed, perm = pattern.transposed
        x = scatter_rows(x, rows, pattern.num_rows)
        return multiply_csr(transposed, value, (x,), value_index=perm)

    from pyg_mmrec.kernels.cpu.sparse import multiply_transposed_rows

    out = allocate_matrix(pattern.num_cols, x.size(1))
    multiply_transposed_rows(
        pattern.ptr,
        pattern.col,
        value.float(),
        _NO_INDEX if rows is None else rows,
        x,
        out,
        torch.get_num_threads(),
    )
    return out


def scatter_rows(x: Tensor, rows: Tensor | None, num_rows: int) -> Tensor:
    """Zeros with `x` added at `rows`: the gradient of taking those rows."""
    if rows is None:
        return x
    if can_use_numba(x):
        return allocate_matrix(num_rows, x.size(1)).zero_().index_add_(0, rows, x)
    return x.new_zeros(num_rows, x.size(1)).index_add_(0, rows, x)


def allocate_matrix(num_rows: int, width: int) -> Tensor:
    """An empty float32 matrix. A large one uses NumPy, which requests huge pages."""
    size = num_rows * width
    if size < _MIN_HUGE_PAGE_ELEMENTS:
        return _EMPTY_FLOAT32.new_empty((num_rows, width))
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4  # Rows then start on cache lines.
    return torch.from_numpy(buffer[start : start + size].reshape(num_rows, width))


def _concatenate_blocks(blocks: Blocks) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks)


def can_use_numba(x: Tensor) -> bool:
    return select_backend(x) == "numba" and x.dtype == torch.float32 and x.size(1) >= 16


def can_use_triton(x: Tensor) -> bool:
    """The Triton kernels accumulate in float32."""
    is_supported = x.dtype in (torch.float32, torch.bfloat16, torch.float16)
    return select_backend(x) == "triton" and is_supported and x.numel() > 0


@cache
def raise_malloc_thresholds() -> None:
    """Frees one large, untouched block, which raises glibc's thresholds permanently.

    With the default thresholds, glibc returns each step's buffers to the OS, and the
    page faults take 25% of the step.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
