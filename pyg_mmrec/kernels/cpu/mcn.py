"""CPU kernels for MCNSampling. They do not validate their inputs.

The time and memory of sampling depend on the batch size, not on the graph size.
"""

import numpy as np
from numba import njit
from numpy import int64, ndarray, uint64

from pyg_mmrec.kernels.cpu.jit import compile_serial
from pyg_mmrec.kernels.cpu.simd import prefetch_vector

_ALIAS_SCALE = 1 << 31
_STEP = uint64(0x9E3779B97F4A7C15)


@compile_serial
def fill_alias_table(ptr: ndarray, weight: ndarray, table: ndarray) -> None:
    """Vose's alias method. A row of `table` is a neighbour, its alias, and the alias
    probability times 2^31."""
    mass, stacks = weight.copy(), np.empty(len(weight), int64)
    for node in range(len(ptr) - 1):
        first, end = ptr[node], ptr[node + 1]
        if first == end:
            continue
        mass[first:end] /= mass[first:end].max()  # The sum could overflow.
        mass[first:end] *= (end - first) / mass[first:end].sum()
        small, large = first, end  # Two stacks, which grow towards each other.
        for slot in range(first, end):
            table[slot, 1], table[slot, 2] = table[slot, 0], 0
            if mass[slot] < 1:
                stacks[small] = slot
                small += 1
            else:
                large -= 1
                stacks[large] = slot
        while small > first and large < end:
            slot, donor = stacks[small - 1], stacks[large]
            table[slot, 1] = table[donor, 0]
            table[slot, 2] = min(
                int64((1 - mass[slot]) * _ALIAS_SCALE), _ALIAS_SCALE - 1
            )
            mass[donor] -= 1 - mass[slot]
            if mass[donor] < 1:
                stacks[small - 1] = donor
                large += 1
            else:
                small -= 1


@njit(inline="always")
def _mix_bits(counter: uint64) -> uint64:
    """SplitMix64. Numba's own generator would not follow torch's seed."""
    bits = (counter ^ (counter >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@njit(inline="always")
def _allocate_hash_table(num_keys: int) -> tuple[ndarray, uint64]:
    bits = 1
    while 1 << bits < 4 * num_keys:
        bits += 1
    return np.full(1 << bits, -1, np.int32), uint64(64 - bits)


@njit(inline="always")
def _find_slot(slots: ndarray, shift: uint64, keys: ndarray, key: int) -> uint64:
    """The slot that holds the position of `key` in `keys`, or the free one for it."""
    slot = (uint64(key) * _STEP) >> shift
    while slots[slot] >= 0 and keys[uint64(slots[slot])] != key:
        slot = (slot + uint64(1)) & uint64(len(slots) - 1)
    return slot


@compile_serial
def sample_contexts(
    ptr: ndarray,
    table: ndarray,
    seeds: ndarray,
    fanouts: ndarray,
    key: int,
    context: ndarray,
    scores: ndarray,
) -> None:
    """Fills each seed's row of `context`, best first. `scores` starts as zeros.

    Each seed that has a neighbour takes one random number for each node of its full
    tree of draws, so a GPU can compute the same numbers in parallel.
    """
    num_draws, size = fanouts.cumprod().sum() + 1, context.shape[1]
    drawn, seen = np.empty(num_draws, np.int32), np.empty(num_draws, np.int32)
    score, used_slots = np.empty(num_draws, int64), np.empty(num_draws, uint64)
    slots, shift = _allocate_hash_table(num_draws)
    edges, alias_draws = np.empty(num_draws, uint64), np.empty(num_draws, np.int32)
    tree_index = np.zeros(num_draws, int64)  # Its index in the round's full list.
    counter, weighted, last = uint64(key), table.shape[1] > 1, table.shape[1] - 1
    for row in range(len(seeds)):
        drawn[0] = seen[0] = seeds[row]
        used_slots[0] = _find_slot(slots, shift, seen, seeds[row])
        slots[used_slots[0]] = 0
        first, end, num_seen, round_size = 0, 1, 1, 1
        for hop in range(len(fanouts)):
            cursor = end
            # Separate passes let the cache misses overlap.
            for entry in range(first, end):
                node = uint64(drawn[uint64(entry)])
                start = uint64(ptr[node])
                degree = uint64(ptr[node + uint64(1)]) - start
                first_child = tree_index[uint64(entry)] * fanouts[hop]
                for child in range(fanouts[hop] if degree else 0):
                    tree_index[uint64(cursor)] = first_child + child
                    bits = _mix_bits(counter + uint64(first_child + child + 1) * _STEP)
                    edge = start + (((bits >> uint64(32)) * degree) >> uint64(32))
                    prefetch_vector(table, int64(edge) * table.shape[1], 1)
                    edges[uint64(cursor)] = edge
                    alias_draws[uint64(cursor)] = bits & uint64(_ALIAS_SCALE - 1)
                    cursor += 1
            first, end, round_size = end, cursor, round_size * fanouts[hop]
            counter += uint64(round_size if end > 1 else 0) * _STEP
            for entry in range(first, end):
                edge, alias_draw = edges[uint64(entry)], alias_draws[uint64(entry)]
                use_alias = uint64(weighted & (alias_draw < table[edge, last]))
                drawn[uint64(entry)] = table[edge, use_alias]
                prefetch_vector(ptr, int64(drawn[uint64(entry)]), 1)
            for entry in range(first, end):
                slot = _find_slot(slots, shift, seen, drawn[uint64(entry)])
                if slots[slot] < 0:
                    new = uint64(num_seen)
                    seen[new], score[new] = drawn[uint64(entry)], 0
                    used_slots[new] = slot
                    slots[slot] = num_seen
                    num_seen += 1
                score[uint64(slots[slot])] += len(fanouts) - hop

        slots[used_slots[0]] = -1
        top_nodes, top_scores = context[row], scores[row]
        for position in range(1, num_seen):
            slots[used_slots[uint64(position)]] = -1
            value, rank = score[uint64(position)], size - 1
            if value > top_scores[uint64(rank)]:  # The first occurrence wins a tie.
                while rank > 0 and top_scores[uint64(rank - 1)] < value:
                    top_scores[uint64(rank)] = top_scores[uint64(rank - 1)]
                    top_nodes[uint64(rank)] = top_nodes[uint64(rank - 1)]
                    rank -= 1
                top_scores[uint64(rank)] = value
                top_nodes[uint64(rank)] = seen[uint64(position)]


@compile_serial
def fill_subgraph(
    seeds: ndarray,
    context: ndarray,
    scores: ndarray,
    disjoint: bool,
    node: ndarray,
    edges: ndarray,
    sizes: ndarray,
) -> None:
    """Numbers the nodes, seeds first, and fills `edges` with source, target and score.

    `sizes` gets the numbers of nodes and edges.
    """
    slots, shift = _allocate_hash_table(len(node))
    node[: len(seeds)] = seeds
    for row in range(len(seeds) - 1, -1, -1):  # Maps a seed to its first row.
        slots[_find_slot(slots, shift, node, seeds[row])] = row
    num_nodes, num_edges = len(seeds), 0
    for row in range(len(seeds)):
        for rank in range(context.shape[1]):
            if scores[row, rank] == 0:
                break
            slot = _find_slot(slots, shift, node, context[row, rank])
            if disjoint or slots[slot] < 0:
                node[num_nodes], slots[slot] = context[row, rank], num_nodes
                num_nodes += 1
            edges[0, num_edges], edges[1, num_edges] = slots[slot], row
            edges[2, num_edges] = scores[row, rank]
            num_edges += 1
    sizes[0], sizes[1] = num_nodes, num_edges
