"""Checksums of tensors, with which a cached layer detects changed inputs."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from pyg_mmrec.utils.features import split_row_blocks
from pyg_mmrec.utils.graph import to_plain_tensor
from pyg_mmrec.utils.private_api import get_version

_INTEGER_DTYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SAMPLES_PER_AXIS = 16

_checksums = WeakIdKeyDictionary()  # tensor -> (state, view, sample, checksum)


def get_checksum(x: Tensor) -> int:
    """:func:`compute_checksum`, which is not repeated while `x` is unmodified."""
    if x.is_inference():  # It has no version counter.
        return int(compute_checksum(x))
    plain = to_plain_tensor(x)
    state = get_version(x), plain.data_ptr(), plain.shape
    cached_state, view, sample, checksum = _checksums.get(x, (None,) * 4)
    if state != cached_state or view.tobytes() != sample:
        # Writes through NumPy or `.data` keep the version, so a sample is compared too.
        view = np.empty(0)
        if x.is_cpu:
            bits = plain.detach().view(_INTEGER_DTYPES[x.element_size()]).numpy()
            view = bits[tuple(slice(0, n, n // _SAMPLES_PER_AXIS + 1) for n in x.shape)]
        checksum = int(compute_checksum(x))
        _checksums[x] = state, view, view.tobytes(), checksum
    return checksum


def compute_checksum(x: Tensor) -> Tensor:
    """A 64-bit hash of all values of a vector or a matrix, and of their positions."""
    bits = to_plain_tensor(x).detach().view(_INTEGER_DTYPES[x.element_size()])
    bits = bits.flatten(1) if bits.dim() > 1 else bits.unsqueeze(1)
    bits = bits.T if len(bits) == 2 else bits  # An edge index is read by column.
    factors = _mix_bits(torch.arange(1, bits.size(1) + 1, device=x.device)) | 1
    spans = [slice(None)]
    if not torch.compiler.is_compiling():
        spans = split_row_blocks(len(bits), max(bits.size(1), 1), x.device)
    rows = torch.cat([(bits[span] * factors).sum(1) for span in spans])
    return _mix_bits(rows + _mix_bits(torch.arange(len(rows), device=x.device))).sum()


def _mix_bits(x: Tensor) -> Tensor:
    x = (x ^ (x >> 30)) * 0x3F58476D1CE4E5B9
    return (x ^ (x >> 27)) * 0x14D049BB133111EB
