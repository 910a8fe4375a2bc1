"""Exact top-k search by inner product, one cache-sized tile of scores at a time."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import torch
from torch import Tensor

from pyg_mmrec.kernels import select_backend
from pyg_mmrec.kernels.search_keys import EMPTY, pack_key, unpack_item, unpack_score
from pyg_mmrec.utils.csr import raise_malloc_thresholds
from pyg_mmrec.utils.distributed import SINGLE_PROCESS, ProcessGroup
from pyg_mmrec.utils.features import UnitRows
from pyg_mmrec.utils.pattern import check_range, group_by
from pyg_mmrec.utils.private_api import multiply_with_onednn

Score = Callable[[Tensor, Tensor], Tensor]

_MAX_SORTED_K = 32
_CPU_TILE, _DEVICE_TILE = 1024, 4096
_MIN_BUCKET_SCORES = 1 << 23
_MIN_ONEDNN_SCORES = 1 << 19  # oneDNN compiles for 1 ms for each new shape.


def top_k(
    query: Tensor,
    items: Tensor | UnitRows,
    k: int,
    exclude: Tensor | None = None,
    score: Score | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[Tensor, Tensor]:
    """The `k` items with the largest inner product with each query, best first.

    Scores are computed in float32. Equal scores are ordered by a fixed hash of the
    query's and the item's position, so they favour no item.

    Args:
        query: Finite vectors, of shape ``[num_queries, channels]``.
        items: Finite vectors, of shape ``[num_items, channels]``.
        k: The number of results for each query.
        exclude: The ``(query, item)`` pairs to leave out, of shape ``[2, num_pairs]``.
        score: Replaces the inner product. It maps blocks of queries and of items
            to their table of scores.
        group: The ranks that share the search. All must pass the same inputs.

    Returns:
        Scores and item indices, each ``[num_queries, k]``. Where a query has fewer
        than `k` candidates, the rest are ``-inf`` and ``-1``.
    """
    best = _TopKeys(len(query), k, query.device)
    if exclude is not None:
        check_range(exclude[0], len(query))
        check_range(exclude[1], len(items))
    if score is None and should_use_bucket_search(query, items):
        from pyg_mmrec.utils._bucket_search import search_buckets

        best.keys = search_buckets(query, items[:], k, exclude, group)
        return best.merge_ranks(group).get_result()

    side = _get_tile_size(query)
    height, width = 2 * side, side // 2  # BLAS is faster on tall tiles.
    num_cols = -(-len(items) // width)
    if exclude is not None:
        row, col = exclude.long()
        num_tiles = -(-len(query) // height) * num_cols
        ptr, perm = group_by(row // height * num_cols + col // width, num_tiles)
        bounds, row, col = ptr.tolist(), row[perm] % height, col[perm] % width
    for tile, row0, col0 in _compute_tiles(
        query, items, height, width, group, score=score
    ):
        if exclude is not None:
            index = row0 // height * num_cols + col0 // width
            span = slice(bounds[index], bounds[index + 1])
            tile[row[span], col[span]] = -torch.inf
        best.insert_tile(tile, row0, col0)
    return best.merge_ranks(group).get_result()


def column_top_k(table: Tensor, k: int) -> Tensor:
    """The rows of each column's `k` highest scores, as in :func:`top_k`."""
    best = _TopKeys(table.size(1), k, table.device)
    best.insert_tile(table.detach().float().contiguous(), 0, 0, transposed=True)
    return best.get_result()[1]


def find_mutual_top_k(
    x: Tensor | UnitRows, k: int, group: ProcessGroup = SINGLE_PROCESS
) -> Tensor:
    """The indices of ``top_k(x, x, k)`` with each row first in its own list.

    The scores are symmetric, so half of them are computed. `k` is at most `len(x)`.
    """
    if k > 1 and should_use_bucket_search(x, x):
        x, center = x[:], torch.arange(len(x), device=x.device)
        others = top_k(x, x, k - 1, center.expand(2, -1), group=group)[1]
        return torch.cat([center.unsqueeze(1), others.clamp_(min=0)], dim=1)
    best = _TopKeys(len(x), k, x.device)
    side = _get_tile_size(x)
    for tile, row0, col0 in _compute_tiles(x, x, side, side, group, upper=True):
        if row0 == col0:
            tile.fill_diagonal_(torch.inf)
        else:
            best.insert_tile(tile, row0, col0, transposed=True)
        best.insert_tile(tile, row0, col0)
    return best.merge_ranks(group).sort_items()


def should_use_bucket_search(
    query: Tensor | UnitRows, items: Tensor | UnitRows
) -> bool:
    """Whether Triton is available and the search amortizes its kernel launches."""
    is_large = len(query) * len(items) >= _MIN_BUCKET_SCORES and items.size(1) > 0
    return is_large and select_backend(torch.empty(0, device=query.device)) == "triton"


def _get_tile_size(x: Tensor | UnitRows) -> int:
    return _CPU_TILE if x.device.type == "cpu" else _DEVICE_TILE


def _compute_tiles(
    a: Tensor | UnitRows,
    b: Tensor | UnitRows,
    height: int,
    width: int,
    group: ProcessGroup,
    upper: bool = False,
    score: Score | None = None,
) -> Iterator[tuple[Tensor, int, int]]:
    """This rank's share of the tiles, each with its first row and column."""
    size = min(height, len(a)) * min(width, len(b))
    buffer = torch.empty(size, dtype=torch.float32, device=a.device)
    is_large = size >= _MIN_ONEDNN_SCORES and a.size(1) > 0
    use_onednn = score is None and is_large and _should_use_onednn(buffer)
    if use_onednn:
        raise_malloc_thresholds()
    corners = product(range(0, len(a), height), range(0, len(b), width))
    required = ((row0, col0) for row0, col0 in corners if col0 >= row0 or not upper)
    for row0, col0 in group.select_local_jobs(required):
        left = a[row0 : row0 + height].detach().float()
        right = b[col0 : col0 + width].detach().float()
        tile = buffer[: len(left) * len(right)].view(len(left), len(right))
        if use_onednn:
            tile = multiply_with_onednn(left, right)
        elif score is None:  # With `out`, autocast leaves the product in float32.
            torch.mm(left, right.T, out=tile)
        else:
            with torch.no_grad():
                tile.copy_(score(left, right))
        yield tile, row0, col0


def _should_use_onednn(x: Tensor) -> bool:
    """`torch.mm` uses MKL, which runs at half the speed on AMD CPUs with AVX-512."""
    is_wide = x.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and torch.backends.mkldnn.is_available()


class _TopKeys:
    """The best `k` keys of each query so far."""

    def __init__(self, num_queries: int, k: int, device: torch.device) -> None:
        if k < 1:
            raise ValueError(f"'k' must be positive (got {k})")
        self.cutoff = torch.full(
            (num_queries,), -torch.inf, dtype=torch.float32, device=device
        )
        has_overflow = k > _MAX_SORTED_K and select_backend(self.cutoff) == "numba"
        self.k, width = k, 2 * k if has_overflow else k
        self.used = self.cutoff.new_zeros(num_queries * has_overflow, dtype=torch.int32)
        self.keys = torch.full((num_queries, width), EMPTY, device=device)

    def insert_tile(
        self, tile: Tensor, row0: int, col0: int, transposed: bool = False
    ) -> None:
        if select_backend(tile) == "numba":
            from pyg_mmrec.kernels.cpu.search import scan_columns, scan_rows

            scan = scan_columns if transposed else scan_rows
            return scan(tile, row0, col0, self.keys, self.used, self.cutoff)

        if transposed:
            tile, row0, col0 = tile.T, col0, row0
        query = torch.arange(row0, row0 + tile.size(0), device=tile.device)
        item = torch.arange(col0, col0 + tile.size(1), device=tile.device)
        new_keys = pack_key(tile.view(torch.int32).long(), query.unsqueeze(1), item)
        current = self.keys[row0 : row0 + len(tile)]
        candidates = torch.cat([current, new_keys], 1)
        current.copy_(candidates.topk(current.size(1), sorted=False).values)

    def merge_ranks(self, group: ProcessGroup) -> "_TopKeys":
        """Merges the keys of all ranks."""
        if group.size > 1:
            keys = torch.cat(group.all_gather_objects(self.keys.cpu()), dim=1)
            self.keys = keys.to(self.keys).topk(self.k, sorted=False).values
        return self

    def sort_items(self) -> Tensor:
        """Sorts the keys and returns their items, which are arbitrary if empty."""
        if select_backend(self.keys) == "numba":  # NumPy sorts short rows faster.
            keys, query = self.keys.numpy(), np.arange(len(self.keys))[:, None]
            keys.sort()
            return torch.from_numpy(unpack_item(keys[:, ::-1][:, : self.k], query))
        self.keys = self.keys.sort().values
        queries = torch.arange(len(self.keys), device=self.keys.device).unsqueeze(1)
        return unpack_item(self.keys[:, -self.k :].flip(1), queries)

    def get_result(self) -> tuple[Tensor, Tensor]:
        item = self.sort_items()
        score = unpack_score(self.keys[:, -self.k :].flip(1))
        return score, item.masked_fill_(score == -torch.inf, -1)
