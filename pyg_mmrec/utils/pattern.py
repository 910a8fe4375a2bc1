"""Index checks, sorting and sparsity patterns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pyg_mmrec.kernels import select_backend
from pyg_mmrec.utils.private_api import assert_async


def check_range(index: Tensor, size: int) -> None:
    """Raises unless `index` lies in ``[0, size)``. The kernels do not check."""
    if index.is_cuda and torch.cuda.is_current_stream_capturing():
        check_range_async(index, size)
    elif index.numel() > 0:
        low, high = map(Tensor.item, index.aminmax())
        if low < 0 or high >= size:
            found = low if low < 0 else high
            raise IndexError(f"Found index {found}, outside the range [0, {size})")


def check_range_async(index: Tensor, size: int) -> None:
    """:func:`check_range` without GPU synchronization, for training steps."""
    if select_backend(index) == "numba":
        return check_range(index, size)
    is_valid = (index.clamp(0, size - 1) == index).all()
    assert_async(is_valid, "Index outside the range")


def take(x: Tensor, rows: Tensor | None) -> Tensor:
    """``x[rows]``, or `x` if `rows` is None."""
    return x if rows is None else x.index_select(0, rows)


def group_by(key: Tensor, num_groups: int) -> tuple[Tensor, Tensor]:
    """A stable sort: ``perm[ptr[g] : ptr[g + 1]]`` are the entries of group g."""
    return sort_entries(key, key[:0], (num_groups, 0))[:2]


def sort_entries(
    row: Tensor, col: Tensor, shape: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`group_by` on `row`, and the sorted ``[col, row]`` (empty if `col` is)."""
    if col.numel() not in (0, row.numel()):
        raise ValueError("Expected indices of one length")
    if select_backend(row) != "numba":
        check_range(col, shape[1])
        check_range(row, shape[0])
        row, perm = row.sort(stable=True)
        ptr = torch.searchsorted(row, torch.arange(shape[0] + 1, device=row.device))
        entries = torch.stack([col[perm], row]) if len(col) else col.expand(2, 0)
        return ptr, perm, entries

    from pyg_mmrec.kernels.cpu.sparse import sort_by_key

    sizes = shape[0] + 2, row.numel(), (2, col.numel())
    cursor, order, out = (np.empty(size, np.int64) for size in sizes)
    if not sort_by_key(row, col, shape[1], cursor, order, out):
        check_range(row, shape[0])
        check_range(col, shape[1])
    ptr, perm, entries = map(torch.from_numpy, (cursor[:-1], order, out))
    return ptr, perm, entries


@dataclass(eq=False)
class Pattern:
    """The positions of a sparse matrix's entries, sorted by row.

    The values are stored separately, so a pattern and its transpose can be reused.
    """

    ptr: Tensor
    row: Tensor
    col: Tensor
    num_cols: int

    @classmethod
    def sort(
        cls, row: Tensor, col: Tensor, shape: tuple[int, int]
    ) -> tuple["Pattern", Tensor]:
        """The pattern of unordered entries, and the permutation that sorts them."""
        ptr, perm, (col, row) = sort_entries(row, col, shape)
        return cls(ptr, row, col, shape[1]), perm

    @classmethod
    def of_sorted(cls, row: Tensor, col: Tensor, shape: tuple[int, int]) -> "Pattern":
        """The pattern of entries that are sorted by row. It shares their memory."""
        check_range(row, shape[0])
        check_range(col, shape[1])
        rows = torch.arange(shape[0] + 1, device=row.device)
        return cls(torch.searchsorted(row, rows), row, col, shape[1])

    @property
    def num_rows(self) -> int:
        return len(self.ptr) - 1

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transposed pattern, and the index of each of its entries in this one."""
        return self.sort(self.col, self.row, (self.num_cols, self.num_rows))
