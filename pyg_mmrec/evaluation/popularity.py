"""Results by the items' number of training pairs."""

import numpy as np

from pyg_mmrec.scoring.arrays import Pairs
from pyg_mmrec.scoring.top_k import find_hits

_GROUPS = {0: "cold", 1: "1-4", 5: "5-19", 20: "20-99", 100: "100+"}


def summarize_by_popularity(
    entries: Pairs, held_out: Pairs, counts: np.ndarray
) -> list[dict[str, str | float | None]]:
    """``found@20`` is the share of a group's held-out pairs that are `entries`,
    ``slots`` its share of all entries, and ``covered`` the share of its items that are
    in any list."""
    listed = entries[1]
    group = np.searchsorted(list(_GROUPS), counts, side="right") - 1
    hit_items, covered_items = (
        listed[find_hits(entries, held_out)],
        np.unique(listed),
    )
    selections = slice(None), held_out[1], hit_items, covered_items, listed
    totals = [
        np.bincount(group[x], minlength=len(_GROUPS)).tolist() for x in selections
    ]
    return [
        {
            "interactions": name,
            "items": items,
            "pairs": pairs,
            "found@20": hits / pairs if pairs else None,
            "covered": covered / items if items else None,
            "slots": slots / max(len(listed), 1),
        }
        for name, items, pairs, hits, covered, slots in zip(
            _GROUPS.values(), *totals, strict=True
        )
    ]
