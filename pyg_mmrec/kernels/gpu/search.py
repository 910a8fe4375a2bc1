"""A float16 matrix product that keeps two scores for each query and bucket of items.

Item `i` is in bucket ``i % bucket_count``. A program's tile covers the same buckets in
every step, so the running maxima are elementwise and stay in registers. The step
replaces a score's lowest bits, and so identifies the best item.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_BUCKET_SIZE = 256
BUCKET_MULTIPLE, CHANNEL_MULTIPLE = 128, 64
NO_SCORE = -4.0  # Below any inner product of vectors within the unit ball.

_BLOCK_QUERIES, _BLOCK_BUCKETS = 128, 64
_LAUNCH_OPTIONS = {"num_warps": 4, "num_stages": 3}


def scan_buckets(
    query: Tensor, items: Tensor, bucket_count: int
) -> tuple[Tensor, Tensor]:
    """The best and the second-best score, each ``[len(query), bucket_count]``.

    The inputs are contiguous, within the unit ball, and a `CHANNEL_MULTIPLE` wide.
    """
    best, second = query.new_empty((2, len(query), bucket_count), dtype=torch.float32)
    grid = -(-len(query) // _BLOCK_QUERIES), bucket_count // _BLOCK_BUCKETS
    with torch.cuda.device_of(query):
        _scan_buckets[grid](
            query,
            items,
            best,
            second,
            len(query),
            len(items),
            bucket_count,
            query.size(1),
            _BLOCK_QUERIES,
            _BLOCK_BUCKETS,
            CHANNEL_MULTIPLE,
            MAX_BUCKET_SIZE,
            NO_SCORE,
            **_LAUNCH_OPTIONS,
        )
    return best, second


def get_best_items(best: Tensor, bucket: Tensor, bucket_count: int) -> Tensor:
    """The items that scored `best`, some entries of `scan_buckets`' first result."""
    return (best.view(torch.int32) & MAX_BUCKET_SIZE - 1).long() * bucket_count + bucket


@triton.jit(do_not_specialize=["query_count", "item_count"])
def _scan_buckets(
    query,
    items,
    best_out,
    second_out,
    query_count,
    item_count,
    bucket_count,
    width: tl.constexpr,
    block_queries: tl.constexpr,
    block_buckets: tl.constexpr,
    block_width: tl.constexpr,
    max_bucket_size: tl.constexpr,
    no_score: tl.constexpr,
):
    row = tl.program_id(0) * block_queries + tl.arange(0, block_queries)[:, None]
    bucket = tl.program_id(1) * block_buckets + tl.arange(0, block_buckets)
    channel = tl.arange(0, block_width)[None, :]
    left = query + tl.minimum(row, query_count - 1).to(tl.int64) * width + channel
    if width == block_width:
        resident = tl.load(left)
    best = tl.full((block_queries, block_buckets), no_score, tl.float32)
    second = best
    for step in range(0, tl.cdiv(item_count, bucket_count)):
        item = step * bucket_count + bucket
        readable = tl.minimum(item, item_count - 1).to(tl.int64)
        right = items + readable[:, None] * width + channel
        if width == block_width:
            score = tl.dot(resident, tl.trans(tl.load(right)))
        else:
            score = tl.zeros((block_queries, block_buckets), tl.float32)
            for start in range(0, width, block_width):
                tile = tl.trans(tl.load(right + start))
                score = tl.dot(tl.load(left + start), tile, score)
        bits = (score.to(tl.int32, bitcast=True) & -max_bucket_size) | step
        score = bits.to(tl.float32, bitcast=True)
        score = tl.where(item[None, :] < item_count, score, no_score)
        second = tl.maximum(second, tl.minimum(best, score))
        best = tl.maximum(best, score)
    index = row.to(tl.int64) * bucket_count + bucket[None, :]
    tl.store(best_out + index, best, row < query_count)
    tl.store(second_out + index, second, row < query_count)
