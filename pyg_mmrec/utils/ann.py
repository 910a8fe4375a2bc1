"""Approximate nearest neighbours, in time about linear in the row count.

A compressed faiss index retrieves candidates, which are re-ranked by exact cosine.
"""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_mmrec.notices import log_notice
from pyg_mmrec.utils.distributed import SINGLE_PROCESS, ProcessGroup
from pyg_mmrec.utils.features import UnitRows, split_row_blocks
from pyg_mmrec.utils.principal import compute_top_eigenvectors
from pyg_mmrec.utils.search import top_k
from pyg_mmrec.utils.sparse import pair_dot

_SCAN_BUDGET = 8192  # The mean number of rows scanned for a query.
_RECALL_TOLERANCE = 0.003  # The recall loss accepted for fewer probes.
_SAMPLE_SIZE, _QUERY_BLOCK_SIZE = 512, 8192
_PROJECTION_WIDTHS, _TRAINING_ROWS_PER_LIST = (32, 256), 32


def find_approximate_neighbors(
    x: Tensor | UnitRows,
    k: int,
    previous: Tensor | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
) -> Tensor:
    """The approximate `k` nearest rows of each unit row of `x`, the row itself first.

    Logs the recall on a sample of rows. The `previous` neighbours are candidates too,
    and the probe count is then halved while the recall on a second sample holds.
    """
    search = _Search(x, k, previous)
    generator = torch.Generator().manual_seed(0)
    sample = torch.randperm(len(x), generator=generator)[: 2 * _SAMPLE_SIZE]
    sample = sample.to(x.device)
    tuning, test = slice(_SAMPLE_SIZE), slice(_SAMPLE_SIZE, None)
    # Recall is measured by cosine, so that duplicate rows are interchangeable.
    threshold = top_k(x[sample], x, k, group=group)[0][:, -1:] - 1e-6

    def compute_recall(subset: slice, found: Tensor) -> float:
        cosine = search.compute_cosines(sample[subset], found[:, 1:])
        return float((cosine >= threshold[subset]).float().mean())

    def measure_recall(probes: int) -> float:
        return compute_recall(tuning, search(sample[tuning], probes))

    probes = search.index.get_max_probes(k)
    if previous is not None:
        min_recall = measure_recall(probes) - _RECALL_TOLERANCE
        while probes and measure_recall(probes // 2) >= min_recall:
            probes //= 2
    probes = group.broadcast_from_rank_zero(probes)
    blocks = torch.arange(len(x)).split(_QUERY_BLOCK_SIZE)
    found = group.map_jobs(lambda rows: search(rows.to(x.device), probes).cpu(), blocks)
    neighbor = torch.cat(found).to(x.device)

    fraction = compute_recall(test, neighbor[sample[test]])
    log_notice(
        f"Approximate search of {len(x):,} x {x.size(1):,} features: found "
        f"{fraction:.1%} of the exact neighbours of {_SAMPLE_SIZE} sampled items"
    )
    return neighbor


class Index:
    """An IVF-PQ index that retrieves unit rows of `x` with a high cosine."""

    def __init__(self, x: Tensor | UnitRows) -> None:
        import faiss

        self.size, self.lists = len(x), int(2 * math.sqrt(len(x)))
        generator = torch.Generator().manual_seed(0)
        rows = torch.randperm(len(x), generator=generator).to(x.device)
        rows = rows[: self.lists * _TRAINING_ROWS_PER_LIST]
        self._axes = _fit_projection(x[rows[:4096]].float(), generator)

        faiss.omp_set_num_threads(torch.get_num_threads())
        width = self._axes.size(1)
        index: Any = faiss.index_factory(
            width, f"IVF{self.lists},PQ{width // 2}x4fsr", faiss.METRIC_INNER_PRODUCT
        )
        self._index, coarse, fine = index, index.cp, index.pq.cp
        coarse.niter, coarse.min_points_per_centroid = 6, 1
        fine.niter, fine.max_points_per_centroid = 8, 64
        self._index.train(self._project_rows(x, rows))
        for rows in torch.arange(len(x), device=x.device).split(1 << 16):
            self._index.add(self._project_rows(x, rows))

    def get_max_probes(self, k: int) -> int:
        """The number of inverted lists that hold one query's budget of rows."""
        fraction = max(_SCAN_BUDGET, 100 * k) / self.size
        return min(math.ceil(fraction * self.lists), self.lists)

    def find_candidates(
        self, x: Tensor | UnitRows, rows: Tensor, k: int, probes: int
    ) -> Tensor:
        """Candidates for the `k` nearest to each of ``x[rows]``, padded with -1."""
        self._index.nprobe = probes
        found = self._index.search(self._project_rows(x, rows), 2 * k + 30)[1]
        return torch.from_numpy(found).to(rows.device)

    def _project_rows(self, x: Tensor | UnitRows, rows: Tensor) -> Any:
        blocks = split_row_blocks(len(rows), x.size(1))
        with torch.autocast(rows.device.type, enabled=False):
            parts = [x[rows[span]].float() @ self._axes for span in blocks]
        return torch.cat(parts).numpy(force=True)


class _Search:
    def __init__(self, x: Tensor | UnitRows, k: int, previous: Tensor | None) -> None:
        self.x, self.k, self.previous, self.index = x, k, previous, Index(x)

    def __call__(self, rows: Tensor, probes: int) -> Tensor:
        """The neighbours of `rows`, from `probes` lists of the index."""
        candidates = [] if self.previous is None else [self.previous[rows].long()]
        if probes:
            candidates.append(self.index.find_candidates(self.x, rows, self.k, probes))
        item, center = torch.cat(candidates, dim=1), rows.unsqueeze(1)
        is_invalid = (item < 0) | (item == center)
        if len(candidates) == 2:
            repeats = candidates[0].unsqueeze(2) == candidates[1].unsqueeze(1)
            is_invalid[:, : self.k] |= repeats.any(2)
        cosine = self.compute_cosines(rows, item.clamp(min=0))
        cosine, index = cosine.masked_fill_(is_invalid, -torch.inf).topk(self.k - 1)
        best = item.gather(1, index)
        incomplete = (cosine[:, -1] == -torch.inf).nonzero().flatten()
        for block in incomplete.split(16) if len(incomplete) else ():
            best[block] = self._search_exactly(rows[block])
        return torch.cat([center, best], dim=1)

    def compute_cosines(self, rows: Tensor, item: Tensor) -> Tensor:
        """The cosine of ``rows[i]`` with each ``item[i, j]``."""
        if isinstance(self.x, UnitRows):
            return self.x.compute_cosines(rows, item)
        row = rows.repeat_interleave(item.size(1))
        return pair_dot(self.x, self.x, row, item.flatten()).view_as(item)

    def _search_exactly(self, rows: Tensor) -> Tensor:
        """The fallback for rows with fewer than `k` candidates."""
        query, blocks = self.x[rows], split_row_blocks(len(self.x), self.x.size(1))
        cosine = torch.cat([query @ self.x[span].T for span in blocks], dim=1)
        return cosine.scatter_(1, rows.unsqueeze(1), -torch.inf).topk(self.k - 1)[1]


def _fit_projection(sample: Tensor, generator: torch.Generator) -> Tensor:
    """A PCA projection, randomly rotated to equalize the variance of its outputs."""
    min_width, max_width = _PROJECTION_WIDTHS
    width = min(max(-(-sample.size(1) // 16) * 16, min_width), max_width)
    noise = torch.randn(width, width, generator=generator)
    rotation = torch.linalg.qr(noise).Q.to(sample)
    if sample.size(1) <= width:
        return rotation[: sample.size(1)]
    with torch.autocast(sample.device.type, enabled=False):
        _, axes = compute_top_eigenvectors(
            lambda v: sample.T @ (sample @ v), sample.size(1), width, sample.device
        )
        return axes @ rotation
