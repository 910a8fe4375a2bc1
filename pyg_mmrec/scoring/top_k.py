"""Exact top-k lists from a score matrix that exists one block of rows at a time."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from pyg_mmrec.scoring.arrays import Array, Pairs
from pyg_mmrec.scoring.numpy_backend import NumpyBackend

_LOW_BITS, _SEED_STEP, _MULTIPLIER = 0xFFFFFFFF, 0x6A09E667, 0x45D9F3B


class RankedLists(NamedTuple):
    """The entries of several lists, ordered by `row` and then by `rank`, from 0."""

    row: np.ndarray
    item: np.ndarray
    rank: np.ndarray
    score: np.ndarray

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        if not parts:
            empty = np.empty(0, np.int64)
            return cls(empty, empty, empty, np.empty(0, np.float32))
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def to_matrix(self, row_count: int, k: int) -> np.ndarray:
        """The items as ``[row_count, k]``, padded with -1."""
        items = np.full((row_count, k), -1)
        items[self.row, self.rank] = self.item
        return items


def find_hits(entries: Pairs, held_out: Pairs) -> np.ndarray:
    """A mask of the ``(list, item)`` entries that are among the `held_out` pairs."""
    keys = (np.asarray(row, np.int64) << 32 | item for row, item in (entries, held_out))
    return np.isin(*keys)


def compute_tie_keys(seed: Array, item: Array) -> Array:
    """The tie rule: of equal scores in the list `seed`, the lower key ranks first.

    The key is a hash, distinct for each item, so no ID is favored. The inputs are int64
    arrays or tensors. Changing it changes the lists of saved runs.
    """
    key = ((item + seed * _SEED_STEP) * _MULTIPLIER) & _LOW_BITS
    return ((key ^ (key >> 16)) * _MULTIPLIER) & _LOW_BITS


def select_top_k(
    score_rows: Callable[[slice], Array],
    shape: tuple[int, int],
    k: int,
    backend: NumpyBackend,
    seeds: np.ndarray | None = None,
    items: np.ndarray | None = None,
    node_count: int = 1,
) -> RankedLists:
    """Each row's `k` highest scores.

    Args:
        score_rows: Returns the scores of some rows. ``-inf`` excludes an item.
        shape: The numbers of rows and columns.
        k: The maximum length of a list.
        backend: The back end of the scores.
        seeds: Each row's seed for the tie rule. None orders ties by item index.
        items: The item of each column, if that is not its index.
        node_count: The height of the largest array that a row's scores need.
    """

    def select_block(block: slice) -> RankedLists:
        row, item, score = backend.find_top_scores(score_rows(block), min(k, shape[1]))
        row, item = row + block.start, item if items is None else items[item]
        # One integer key sorts many times as fast as `lexsort`, which only ties need.
        bits = np.abs(score).view(np.int32)
        key = (row << 32) - np.where(score < 0, -bits, bits)
        order = key.argsort()
        key, row = key[order], row[order]
        if len(tied := (key[1:] == key[:-1]).nonzero()[0]):
            tied = np.union1d(tied, tied + 1)
            tie_key = item[order[tied]]
            if seeds is not None:
                tie_key = compute_tie_keys(seeds[row[tied]], tie_key)
            order[tied] = order[tied[np.lexsort((tie_key, key[tied]))]]
        rank = np.arange(len(row)) - row.searchsorted(row)
        order = order[is_kept := rank < k]
        return RankedLists(row[is_kept], item[order], rank[is_kept], score[order])

    blocks = backend.map_row_blocks(select_block, shape, node_count) if shape[1] else []
    return RankedLists.concatenate(blocks)
