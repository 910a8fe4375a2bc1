"""Exact top-k search on a GPU, without a table of scores.

A float16 product has a bounded error, so it yields a few candidates that are certain to
include the best `k`. Their float32 scores decide.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_mmrec.kernels.gpu import search as kernel
from pyg_mmrec.kernels.search_keys import EMPTY, pack_key
from pyg_mmrec.utils.distributed import ProcessGroup
from pyg_mmrec.utils.features import split_row_blocks
from pyg_mmrec.utils.sparse import pair_dot

_BLOCK_BUCKETS, _BLOCK_SCORES = 1 << 26, 1 << 24
_MIN_BUCKETS, _BUCKETS_PER_RESULT = 512, 16


@torch.no_grad()
def search_buckets(
    query: Tensor, items: Tensor, k: int, exclude: Tensor | None, group: ProcessGroup
) -> Tensor:
    """The keys of each query's best `k` items, for this rank's share of the queries."""
    query, items = query.float().contiguous(), items.float().contiguous()
    keys = torch.full((len(query), k), EMPTY, device=query.device)
    search = _BucketSearch(items, k)
    if exclude is None:
        exclude = keys.new_empty(2, 0)
    excluded = (exclude[0].long() * len(items) + exclude[1]).sort().values
    size = min(-(-len(query) // group.size), _BLOCK_BUCKETS // search.bucket_count + 1)
    starts = range(0, len(query), size)
    first_keys = torch.tensor([*starts, len(query)], device=keys.device) * len(items)
    bounds = torch.searchsorted(excluded, first_keys).tolist()
    for index, start in group.select_local_jobs(enumerate(starts)):
        local = excluded[bounds[index] : bounds[index + 1]] - start * len(items)
        block = slice(start, start + size)
        search.fill_keys(keys[block], query[block], start, local)
    return keys


class _BucketSearch:
    """Excluded pairs are sorted values of ``query * len(items) + item``."""

    def __init__(self, items: Tensor, k: int) -> None:
        self.items, self.k = items, k
        # With this many, two of a query's best items seldom share a bucket.
        count = max(
            _MIN_BUCKETS,
            _BUCKETS_PER_RESULT * k,
            3 * math.isqrt(len(items)),
            -(-len(items) // kernel.MAX_BUCKET_SIZE),
        )
        self.bucket_count = count + -count % kernel.BUCKET_MULTIPLE
        # Centring changes no ranking, and reduces the error for similar items.
        mean, blocks = (
            items.mean(0),
            split_row_blocks(len(items), items.size(1), items.device),
        )
        radius = torch.stack([(items[b] - mean).norm(dim=1).max() for b in blocks])
        radius = radius.max().clamp(min=1e-12)
        self.half_items = torch.cat(
            [_to_padded_half((items[b] - mean).div_(radius)) for b in blocks]
        )
        # Rounding of both inputs, the item's index in the score, and accumulation.
        self.max_error = 2**-10 + 2**-14 + items.size(1) * 2**-23

    def fill_keys(
        self, keys: Tensor, query: Tensor, start: int, excluded: Tensor
    ) -> None:
        """Fills `keys` for a block of queries, the first of which has index `start`."""
        row, item, is_dense = self._find_candidates(query, excluded)
        score = pair_dot(query, self.items, row, item)
        found = self._pack_keys(score, row, item, start, excluded)
        column = torch.arange(len(row), device=row.device) - torch.searchsorted(
            row, row
        )
        width = max(int(column.max()) + 1 if len(row) else 0, self.k)
        table = keys.new_full((len(keys), width), EMPTY)
        table.index_put_((row, column), found)
        keys.copy_(table.topk(self.k, sorted=False).values)

        dense_rows = is_dense.nonzero()
        size = _BLOCK_SCORES // len(self.items) + 1
        for first in range(0, len(dense_rows), size):
            row = dense_rows[first : first + size]
            item = torch.arange(len(self.items), device=row.device)
            with torch.autocast(row.device.type, enabled=False):
                score = query[row[:, 0]] @ self.items.T
            found = self._pack_keys(score, row, item, start, excluded)
            found = found.topk(min(self.k, len(item)), sorted=False).values
            keys[row[:, 0], : found.size(1)] = found

    def _find_candidates(
        self, query: Tensor, excluded: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Pairs sorted by query, and which queries have too many to be listed."""
        item_count, bucket_count = len(self.items), self.bucket_count
        half_query = _to_padded_half(F.normalize(query))
        best, second = kernel.scan_buckets(half_query, self.half_items, bucket_count)
        if len(excluded):
            row, item = excluded // item_count, excluded % item_count
            bucket = item % bucket_count
            score = best[row, bucket]
            is_best = kernel.get_best_items(score, bucket, bucket_count) == item
            score.masked_fill_(is_best, kernel.NO_SCORE)
            best.view(-1).scatter_reduce_(0, row * bucket_count + bucket, score, "amin")
        threshold = best.topk(self.k, sorted=False).values.amin(1, keepdim=True)
        threshold -= 2 * self.max_error

        # A bucket whose second score reaches the threshold may hide further items.
        is_expanded = second >= threshold
        bucket_size = -(-item_count // bucket_count)
        is_dense = is_expanded.sum(1) * bucket_size > bucket_count
        is_dense |= threshold[:, 0] < kernel.NO_SCORE
        is_listed = (best >= threshold).logical_or_(is_expanded)
        row, bucket = is_listed.logical_and_(~is_dense.unsqueeze(1)).nonzero().T
        best_item = kernel.get_best_items(best[row, bucket], bucket, bucket_count)
        is_expanded = is_expanded[row, bucket]
        member_count = (item_count - 1 - bucket) // bucket_count + 1
        entry = torch.repeat_interleave(member_count.where(is_expanded, 1))
        step = torch.arange(len(entry), device=entry.device)
        step -= torch.searchsorted(entry, entry)
        item = bucket.where(is_expanded, best_item)[entry] + step * bucket_count
        return row[entry], item, is_dense

    def _pack_keys(
        self, score: Tensor, row: Tensor, item: Tensor, start: int, excluded: Tensor
    ) -> Tensor:
        keys = pack_key(score.view(torch.int32).long(), row + start, item)
        if len(excluded):
            pair = row * len(self.items) + item
            index = torch.searchsorted(excluded, pair).clamp_(max=len(excluded) - 1)
            keys.masked_fill_(excluded[index] == pair, EMPTY)
        return keys


def _to_padded_half(x: Tensor) -> Tensor:
    return F.pad(x.half(), (0, -x.size(1) % kernel.CHANNEL_MULTIPLE))
