"""The operations of :class:`NumpyBackend` on tensors, which stay on their device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_mmrec.scoring.numpy_backend import NumpyBackend
from pyg_mmrec.utils import Pattern, column_top_k, spmm

CPU_BLOCK_USERS, _GPU_BLOCK_SCORES = 64, 1 << 25


def count_block_users(node_count: int, device: torch.device) -> int:
    """The users to score at once, given the larger of the user and item counts."""
    if device.type == "cpu":
        return CPU_BLOCK_USERS
    # A power of two, since the kernels are compiled for each width.
    count = min(max(_GPU_BLOCK_SCORES // node_count, CPU_BLOCK_USERS), 1024)
    return 1 << count.bit_length() - 1


class TorchBackend(NumpyBackend):
    """Signals are dense, and the logarithms are differentiable in their weights."""

    sparse_layout = "csr"
    max_signal_columns = math.inf

    def __init__(self, like: Tensor) -> None:
        self.device, self.dtype = like.device, like.dtype

    def from_numpy(self, x: np.ndarray) -> Tensor:
        dtype = self.dtype if x.dtype.kind == "f" else torch.long
        return torch.tensor(x, dtype=dtype, device=self.device)

    def make_operator(self, matrix: Any) -> tuple[Pattern, Tensor]:
        row, column, value = self._upload_entries(matrix)
        return Pattern.of_sorted(row, column, matrix.shape), value

    def make_signal(self, matrix: Any) -> Tensor:
        row, column, value = self._upload_entries(matrix)
        return value.new_zeros(matrix.shape).index_put_((row, column), value)

    def propagate_signal(
        self, operator: Any, signal: Tensor, beam: int | None
    ) -> Tensor:
        signal = spmm(operator[0], operator[1], signal)
        if beam is None or beam >= len(signal):
            return signal
        largest = signal.T.contiguous().topk(beam, sorted=False).values
        return signal.where(signal >= largest.amin(1), 0)

    def sum_rows(self, histories: Any, x: Tensor) -> Tensor:
        index, offsets = map(self.from_numpy, (histories.indices, histories.indptr))
        return F.embedding_bag(index, x, offsets[:-1], mode="sum")

    def clip_negative(self, x: Tensor) -> Tensor:
        return x.clamp_(min=0)

    def compute_log1p(self, x: Tensor) -> Tensor:
        return x.log1p()

    def apply_log(self, signal: Tensor, weight: Any, scale: Any) -> Tensor:
        return (signal * scale).log1p_().mul_(weight)

    def add_log(self, out: Tensor, signal: Tensor, weight: Any, scale: Any) -> None:
        if isinstance(weight, Tensor):
            out.addcmul_((signal * scale).log1p(), weight)
        else:
            out.add_((signal * scale).log1p_(), alpha=weight)

    def find_top_scores(self, scores: Tensor, k: int) -> tuple[np.ndarray, ...]:
        scores = scores.float()
        item = column_top_k(scores.T, k + 1)
        last = scores.gather(1, item[:, -2:].clamp(min=0))
        # The kernel's choice among the scores that tie with the k-th is arbitrary.
        is_tied = (last[:, 0] == last[:, 1]) & (item[:, -1] >= 0)
        row, rank = ((item >= 0) & ~is_tied.unsqueeze(1)).nonzero().T
        tied_rows = is_tied.nonzero().flatten()
        position, tied_item = (scores[tied_rows] >= last[tied_rows, 1:]).nonzero().T
        item = torch.cat([item[row, rank], tied_item])
        row = torch.cat([row, tied_rows[position]])
        return tuple(x.numpy(force=True) for x in (row, item, scores[row, item]))

    def map_row_blocks[T](
        self, function: Callable[[slice], T], shape: tuple[int, int], node_count: int
    ) -> list[T]:
        step = count_block_users(node_count, self.device)
        return [function(slice(n, n + step)) for n in range(0, shape[0], step)]

    def _upload_entries(self, matrix: Any) -> list[Tensor]:
        matrix = matrix.tocoo()
        return [self.from_numpy(x) for x in (matrix.row, matrix.col, matrix.data)]
