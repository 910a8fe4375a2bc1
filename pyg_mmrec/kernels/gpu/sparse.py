"""The CSR product and the inner products of row pairs, accumulated in float32.

The entries are divided into aligned chunks. A first launch sums each chunk that lies
within one row, and a second sums each row's remaining entries and its chunk sums. So no
program walks all of a hub's row, nothing waits for the host, and the order is fixed.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_CHUNK_SIZE, _UNROLL = 64, 8
_TILE_SIZE, _MAX_CHANNELS, _MAX_ROWS = 512, 128, 128
_WARP_COUNT = 4


def multiply_csr(
    ptr: Tensor,
    row: Tensor,
    col: Tensor,
    value: Tensor,
    value_index: Tensor | None,
    x: Tensor,
    rows: Tensor | None,
    base: Tensor | None,
) -> Tensor:
    """``(A @ x + base)[rows]``, where `A` has the values ``value[value_index]``."""
    width, chunk_count = x.size(1), col.size(0) // _CHUNK_SIZE
    row_count = ptr.size(0) - 1 if rows is None else rows.size(0)
    out = x.new_empty((row_count, width))
    chunk_sums = x.new_empty((chunk_count, width), dtype=torch.float32)
    block_rows, block_width = _get_tile_shape(width)
    slab_count = -(-width // block_width)
    inputs = col.contiguous(), value.contiguous(), value_index, x.contiguous()
    constants = width, block_rows, block_width, _CHUNK_SIZE, _UNROLL
    with torch.cuda.device_of(x):
        _sum_chunks[-(-chunk_count // block_rows), slab_count](
            row.contiguous(),
            *inputs,
            chunk_sums,
            chunk_count,
            *constants,
            num_warps=_WARP_COUNT,
        )
        _sum_rows[-(-row_count // block_rows), slab_count](
            ptr,
            *inputs,
            chunk_sums,
            None if rows is None else rows.contiguous(),
            None if base is None else base.contiguous(),
            out,
            row_count,
            *constants,
            num_warps=_WARP_COUNT,
        )
    return out


def dot_pairs(a: Tensor, b: Tensor, row: Tensor, col: Tensor, out: Tensor) -> None:
    """``out = (a[row] * b[col]).sum(1)``."""
    block_pairs, block_width = _get_tile_shape(a.size(1))
    block_pairs *= 4
    inputs = (x.contiguous() for x in (a, b, row, col))
    with torch.cuda.device_of(a):
        _dot_pairs[(-(-len(out) // block_pairs),)](
            *inputs, out, len(out), a.size(1), block_pairs, block_width
        )


def _get_tile_shape(width: int) -> tuple[int, int]:
    block_width = min(1 << (width - 1).bit_length(), _MAX_CHANNELS)
    return min(_TILE_SIZE // block_width, _MAX_ROWS), block_width


@triton.jit
def _add_entries(
    total,
    start,
    count,
    gap_start,
    gap_size,
    col,
    value,
    value_index,
    x,
    channel,
    width: tl.constexpr,
    unroll: tl.constexpr,
):
    """Adds `count` entries from `start` to each row of `total`, skipping one gap."""
    for offset in range(0, tl.max(count), unroll):
        for lane in tl.static_range(unroll):
            is_active = offset + lane < count
            entry = start + (offset + lane)
            entry += tl.where(entry >= gap_start, gap_size, 0)
            source = tl.load(col + entry, is_active, 0).to(tl.int64)
            if value_index is not None:
                entry = tl.load(value_index + entry, is_active, 0)
            weight = tl.load(value + entry, is_active, 0).to(tl.float32)
            mask = is_active[:, None] & (channel < width)
            term = tl.load(x + source[:, None] * width + channel, mask, 0)
            total += weight[:, None] * term.to(tl.float32)
    return total


@triton.jit(
    do_not_specialize=["chunk_count"],
    do_not_specialize_on_alignment=["row", "col", "value", "value_index"],
)
def _sum_chunks(
    row,
    col,
    value,
    value_index,
    x,
    chunk_sums,
    chunk_count,
    width: tl.constexpr,
    block_rows: tl.constexpr,
    block_width: tl.constexpr,
    chunk_size: tl.constexpr,
    unroll: tl.constexpr,
):
    chunk = tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    channel = tl.program_id(1) * block_width + tl.arange(0, block_width)[None, :]
    chunk, exists = chunk.to(tl.int64), chunk < chunk_count
    start = chunk * chunk_size
    first_row = tl.load(row + start, exists, 0)
    is_inner = exists & (first_row == tl.load(row + start + chunk_size - 1, exists, 0))
    total = _add_entries(
        tl.zeros((block_rows, block_width), tl.float32),
        start,
        tl.where(is_inner, chunk_size, 0),
        start,
        0,
        col,
        value,
        value_index,
        x,
        channel,
        width,
        unroll,
    )
    mask = is_inner[:, None] & (channel < width)
    tl.store(chunk_sums + chunk[:, None] * width + channel, total, mask)


@triton.jit(
    do_not_specialize=["row_count"],
    do_not_specialize_on_alignment=["ptr", "col", "value", "value_index", "rows"],
)
def _sum_rows(
    ptr,
    col,
    value,
    value_index,
    x,
    chunk_sums,
    rows,
    base,
    out,
    row_count,
    width: tl.constexpr,
    block_rows: tl.constexpr,
    block_width: tl.constexpr,
    chunk_size: tl.constexpr,
    unroll: tl.constexpr,
):
    index = tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    channel = tl.program_id(1) * block_width + tl.arange(0, block_width)[None, :]
    index, exists = index.to(tl.int64), index < row_count
    row = index
    if rows is not None:
        row = tl.load(rows + index, exists, 0).to(tl.int64)
    start, end = tl.load(ptr + row, exists, 0), tl.load(ptr + row + 1, exists, 0)
    first_chunk = (start + chunk_size - 1) // chunk_size
    chunk_count = tl.maximum(end // chunk_size - first_chunk, 0)
    total = _add_entries(
        tl.zeros((block_rows, block_width), tl.float32),
        start,
        (end - start - chunk_count * chunk_size).to(tl.int32),
        first_chunk * chunk_size,
        chunk_count * chunk_size,
        col,
        value,
        value_index,
        x,
        channel,
        width,
        unroll,
    )
    for offset in range(0, tl.max(chunk_count.to(tl.int32)), unroll):
        for lane in tl.static_range(unroll):
            is_active = (offset + lane < chunk_count)[:, None] & (channel < width)
            chunk = first_chunk[:, None] + (offset + lane)
            total += tl.load(chunk_sums + chunk * width + channel, is_active, 0)
    mask = exists[:, None] & (channel < width)
    if base is not None:
        total += tl.load(base + row[:, None] * width + channel, mask, 0).to(tl.float32)
    tl.store(out + index[:, None] * width + channel, total, mask)


@triton.jit(
    do_not_specialize=["pair_count"], do_not_specialize_on_alignment=["row", "col"]
)
def _dot_pairs(
    a,
    b,
    row,
    col,
    out,
    pair_count,
    width: tl.constexpr,
    block_pairs: tl.constexpr,
    block_width: tl.constexpr,
):
    pair = tl.program_id(0).to(tl.int64) * block_pairs + tl.arange(0, block_pairs)
    exists = pair < pair_count
    left = a + tl.load(row + pair, exists, 0).to(tl.int64)[:, None] * width
    right = b + tl.load(col + pair, exists, 0).to(tl.int64)[:, None] * width
    total = tl.zeros((block_pairs, block_width), tl.float32)
    for start in range(0, width, block_width):
        channel = start + tl.arange(0, block_width)[None, :]
        mask = exists[:, None] & (channel < width)
        term = tl.load(left + channel, mask, 0).to(tl.float32)
        total += term * tl.load(right + channel, mask, 0).to(tl.float32)
    tl.store(out + pair, tl.sum(total, 1), exists)
