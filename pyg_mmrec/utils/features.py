"""Feature matrices in which some items lack the modality."""

import torch
from torch import Tensor

MAX_IN_MEMORY_ELEMENTS = 1 << 25  # A larger matrix is read in blocks, never copied.
_BLOCK, _GPU_BLOCK = 1 << 20, 1 << 24
_SAFE_NORMS = 1e-12, 1e12  # Outside this range, float32 squares may be inexact.


def split_row_blocks(
    num_rows: int, width: int, device: torch.device | None = None
) -> list[slice]:
    """Spans of rows that fit the CPU's cache, or that amortize a GPU's launches."""
    is_cpu = device is None or device.type == "cpu"
    step = max((_BLOCK if is_cpu else _GPU_BLOCK) // width, 1)
    return [slice(start, start + step) for start in range(0, max(num_rows, 1), step)]


class UnitRows:
    """The rows of `x` that have features, converted to unit length as they are read.

    It is indexed like a matrix, of float32 unless `x` is float64. The boolean
    mask `among` restricts the rows further.

    Attributes:
        node: The index of each row in `x`.
    """

    def __init__(self, x: Tensor, among: Tensor | None = None) -> None:
        norms = compute_row_norms(x).unsqueeze(1)
        present = norms[:, 0] > 0
        self.node = (present if among is None else present & among).nonzero().flatten()
        self._x, self.device = x, x.device
        self._norms = norms.index_select(0, self.node)

    def __len__(self) -> int:
        return len(self.node)

    def size(self, dim: int) -> int:
        return self._x.size(1) if dim else len(self)

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        return self._read_rows(rows).div_(self._norms[rows])

    def compute_cosines(self, rows: Tensor, others: Tensor) -> Tensor:
        """The cosine of ``rows[i]`` with each ``others[i, j]``."""
        out = self._norms.new_empty(others.shape)
        width = others.size(1) * self.size(1)
        for span in split_row_blocks(len(rows), width, self.device):
            block = others[span]
            right = self._read_rows(block.flatten()).unflatten(0, block.shape)
            torch.sum(right.mul_(self[rows[span]].unsqueeze(1)), 2, out=out[span])
        return out.div_(self._norms.flatten()[others])

    def _read_rows(self, rows: slice | Tensor) -> Tensor:
        return self._x.index_select(0, self.node[rows]).to(self._norms.dtype)


def has_features(x: Tensor) -> Tensor:
    """Which rows of `x` are neither all zero nor all NaN.

    Raises:
        ValueError: If a row is partly NaN or holds an infinity.
    """
    return compute_row_norms(x) > 0


def compute_row_norms(x: Tensor) -> Tensor:
    """The rows' norms, and 0 for a missing row. It raises like :func:`has_features`."""
    if x.dim() != 2 or x.size(1) == 0:
        raise ValueError(f"expected features as [items, channels], got {list(x.shape)}")
    x, dtype = x.detach(), torch.promote_types(x.dtype, torch.float32)
    norms = x.new_empty(len(x), dtype=dtype)
    for span in split_row_blocks(len(x), x.size(1), x.device):
        rows = x[span].to(dtype)
        norm = torch.linalg.vector_norm(rows, dim=1, out=norms[span])
        unsafe = (norm.clamp(*_SAFE_NORMS) != norm).nonzero().flatten()
        if len(unsafe) > 0:
            norm[unsafe] = _compute_scaled_norms(rows[unsafe], unsafe + span.start)
    return norms


def _compute_scaled_norms(rows: Tensor, row_indices: Tensor) -> Tensor:
    max_abs = rows.abs().amax(1)
    invalid = (~max_abs.isfinite() & ~rows.isnan().all(1)).nonzero().flatten()
    if len(invalid) > 0:
        first = invalid[0]
        cause = "holds an infinity" if rows[first].isinf().any() else "is partly NaN"
        raise ValueError(
            f"feature row {int(row_indices[first])} {cause} (mark a missing row as all "
            f"zeros or all NaN)"
        )
    return ((rows / max_abs.unsqueeze(1)).norm(dim=1) * max_abs).where(max_abs > 0, 0)


def unit_rows(x: Tensor) -> Tensor:
    """Scales each row to unit length. A zero row stays zero, with a finite gradient."""
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return x * norm.masked_fill(norm == 0, 1).reciprocal()
