"""MCNSampling with the random numbers and the results of the CPU kernel.

One program samples one seed. Slot 0 of its row holds the seed, and each round's draws
follow in order. The descendants of a node without neighbours are -1.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_SLOTS = 1024  # Scoring compares all pairs of slots.
_BLOCK = 16


def sample_contexts(
    ptr: Tensor,
    table: Tensor,
    seeds: Tensor,
    fanouts: tuple[int, ...],
    slot_count: int,
    key: int,
    context_size: int,
) -> tuple[Tensor, Tensor]:
    """Each seed's context, best first, and its scores, which are 0 for padding."""
    stream = (ptr[seeds + 1] > ptr[seeds]).cumsum(0)
    drawn = seeds.new_empty((len(seeds), slot_count), dtype=torch.int32)
    context, scores = seeds.new_zeros((2, len(seeds), context_size))
    with torch.cuda.device_of(seeds):
        _sample_context[(len(seeds),)](
            ptr,
            table,
            seeds.contiguous(),
            stream,
            key,
            drawn,
            context,
            scores,
            tuple(map(tl.constexpr, fanouts)),
            slot_count,
            max(triton.next_power_of_2(slot_count), _BLOCK),
            _BLOCK,
            context_size,
            table.size(1) > 1,
        )
    return context, scores


@triton.jit
def _draw_bits(key, index):
    """Output number `index` of SplitMix64."""
    bits = key.to(tl.uint64) + index.to(tl.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@triton.jit(do_not_specialize=["key"], do_not_specialize_on_alignment=["seeds"])
def _sample_context(
    ptr,
    table,
    seeds,
    stream,
    key,
    drawn,
    context,
    scores,
    fanouts,
    slot_count: tl.constexpr,
    padded_count: tl.constexpr,
    block: tl.constexpr,
    context_size: tl.constexpr,
    is_weighted: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    slot, seed = tl.arange(0, padded_count), tl.load(seeds + row).to(tl.int32)
    bits = _draw_bits(key, (tl.load(stream + row) - 1) * (slot_count - 1) + slot)
    drawn += row * slot_count
    tl.store(drawn, seed)
    tl.debug_barrier()
    first, end = 0, 1
    for hop in tl.static_range(len(fanouts)):
        next_end = end + (end - first) * fanouts[hop]
        in_round = (slot >= end) & (slot < next_end)
        parent = tl.load(drawn + first + (slot - end) // fanouts[hop], in_round, -1)
        start = tl.load(ptr + parent, parent >= 0, 0)
        degree = tl.load(ptr + parent + 1, parent >= 0, 0) - start
        edge = start + (((bits >> 32) * degree.to(tl.uint64)) >> 32).to(tl.int64)
        if is_weighted:
            alias_share = tl.load(table + edge * 3 + 2, degree > 0, 0)
            edge = edge * 3 + ((bits & 0x7FFFFFFF).to(tl.int32) < alias_share)
        tl.store(drawn + slot, tl.load(table + edge, degree > 0, -1), in_round)
        tl.debug_barrier()
        first, end = end, next_end

    node = tl.load(drawn + slot, slot < slot_count, -1)
    score, first_slot = tl.zeros_like(slot), slot
    for offset in range(0, slot_count, block):
        other = offset + tl.arange(0, block)[None, :]
        weight, round_size, round_end = tl.zeros_like(other), 1, 1
        for hop in tl.static_range(len(fanouts)):
            round_size *= fanouts[hop]
            round_end += round_size
            weight += (other < round_end).to(tl.int32)
        is_same = node[:, None] == tl.load(drawn + other, other < slot_count, -1)
        score += tl.sum(tl.where(is_same, weight, 0), 1)
        earliest = tl.min(tl.where(is_same, other, padded_count), 1)
        first_slot = tl.minimum(first_slot, earliest)
    # Ordered by score, and then by first occurrence.
    is_candidate = (first_slot == slot) & (node >= 0) & (node != seed)
    order = tl.where(is_candidate, score * padded_count + (padded_count - 1 - slot), 0)
    for rank in range(context_size):
        largest = tl.max(order)
        best = tl.load(
            drawn + (padded_count - 1 - largest % padded_count), largest > 0, 0
        )
        tl.store(context + row * context_size + rank, best)
        tl.store(scores + row * context_size + rank, largest // padded_count)
        order = tl.where(order == largest, 0, order)
