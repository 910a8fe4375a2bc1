"""Principal directions, in memory that is linear in the input."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_mmrec.utils.features import MAX_IN_MEMORY_ELEMENTS, UnitRows, split_row_blocks

_OVERSAMPLING, _POWER_ITERATIONS = 32, 3


def compute_top_eigenvectors(
    apply: Callable[[Tensor], Tensor], size: int, rank: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues, ascending, and eigenvectors of the positive semidefinite
    matrix that `apply` multiplies by. They are approximate, and the same in each call.
    """
    generator = torch.Generator().manual_seed(0)
    width = min(rank + _OVERSAMPLING, size)
    basis = torch.randn(size, width, generator=generator).to(device)
    for _ in range(_POWER_ITERATIONS):
        basis = torch.linalg.qr(apply(basis)).Q.contiguous()
    value, vector = torch.linalg.eigh(basis.T @ apply(basis))
    return value[-rank:].clamp(min=0), basis @ vector[:, -rank:]


def whiten(x: Tensor, rank: int, power: float) -> Tensor:
    """Unit rows in the `rank` principal directions of the centred unit rows of `x`.

    Each direction is divided by its variance to the `power`, so 0.5 equalizes them. A
    row that is all zero or all NaN becomes zero. The directions of a large matrix come
    from a sample of its rows.
    """
    rows = UnitRows(x)
    sample = rows[:: len(rows) * x.size(1) // MAX_IN_MEMORY_ELEMENTS + 1].float()
    mean = sample.sum(0) / max(len(sample), 1)
    sample -= mean
    variance, axes = compute_top_eigenvectors(
        lambda v: sample.T @ (sample @ v), x.size(1), rank, x.device
    )
    relative = variance / variance.mean().clamp(min=1e-12)
    axes *= (relative + 0.1) ** -power
    out = axes.new_zeros(len(x), axes.size(1))
    for span in split_row_blocks(len(rows), x.size(1), x.device):
        centred = rows[span].float().sub_(mean)
        out[rows.node[span]] = F.normalize(centred @ axes, eps=1e-5)
    return out
