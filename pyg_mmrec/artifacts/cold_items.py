"""Gives the items without interactions vectors from their content.

At full length, a catalogue of mostly such items would displace those that users do
choose, so all their vectors are multiplied by one strength: the largest whose estimated
loss of Recall@20 is small. The estimate needs only a calibration that was measured on
validation pairs, so training and `add_items` apply the same rule.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyg_mmrec.artifacts.content import find_nearest_items
from pyg_mmrec.artifacts.run import EXCLUDED_KINDS, Run
from pyg_mmrec.scoring.arrays import Pairs, get_prefixed, normalize_rows, pad_rows
from pyg_mmrec.scoring.top_k import RankedLists, find_hits

_STRENGTHS = 1.0, 0.9, 0.8, 0.7, 0.5, 0.25, 0.1
_LIST_LENGTH, _MAX_RECALL_LOSS = 20, 0.02
_CALIBRATION_USERS, _ESTIMATE_USERS = 2000, 500
_UNTRAINED_STRENGTH = 0.01  # Scores are negligible, but cosines are kept.

Calibration = dict[str, Any]
# For runs that were saved without one: hits are spread evenly, and none is cold.
_DEFAULT_CALIBRATION: Calibration = {
    "recall_by_rank": [1.0] * _LIST_LENGTH,
    "cold_recall": {},
}


def find_inferable_items(run: Run) -> np.ndarray:
    """A mask of the items that have a modality in common with a trained item."""
    trained = run.count_item_pairs() > 0
    mask = np.zeros(len(trained), bool)
    for x in get_prefixed(run.arrays, "content").values():
        present = np.asarray(x.any(1))
        mask |= present & present[trained].any()
    return mask


def infer_item_vectors(run: Run, rows: np.ndarray, untrained: bool = False) -> Run:
    """`run` with the vectors of `rows` set from their nearest trained items.

    If `untrained`, they score like the model's own vectors for items without
    interactions: LATTICE's content term alone, and otherwise about zero.
    """
    if len(rows) == 0:
        return run
    content, parts = (get_prefixed(run.arrays, name) for name in ("content", "part"))
    weights = run.manifest["modality_weights"] or dict.fromkeys(content, 1.0)
    pool = np.flatnonzero(find_inferable_items(run) & (run.count_item_pairs() > 0))
    neighbors, shares = find_nearest_items(content, weights, rows, pool)

    values = dict.fromkeys((f"part.{name}" for name in parts), np.zeros(1))
    values |= {f"share.{name}": share for name, share in shares.items()}
    arrays = {**run.arrays, "item": run.arrays["item"].T}
    for name in "item", "taste":
        # A plain mean is short, and would never outscore a trained item.
        near = arrays[name][neighbors]
        length = np.linalg.norm(near, axis=2).mean(1, keepdims=True)
        values[name] = normalize_rows(near.mean(1)) * length
    if untrained and parts:
        terms = np.stack([part[neighbors] for part in parts.values()])
        values["item"] = normalize_rows(terms.sum((0, 2)))
    elif untrained:
        values["item"] *= _UNTRAINED_STRENGTH
    changes = {}
    for name, value in values.items():
        changes[name] = pad_rows(arrays.get(name, value[:0]), len(run.get_text("item")))
        changes[name][rows] = value
    return run.replace_arrays(changes | {"item": changes["item"].T.copy()})


def calibrate_cold_items(run: Run, user: np.ndarray, item: np.ndarray) -> Calibration:
    """Measures on validation pairs what cold items would displace and gain.

    Returns:
        ``recall_by_rank``, the recall from each rank of lists without cold items, and
        ``cold_recall``, the recall from cold items at each strength.
    """
    users = _sample_users(user, _CALIBRATION_USERS)
    sampled = np.isin(user, users)
    row, item = users.searchsorted(user[sampled]), item[sampled]
    weight = 1 / np.bincount(row) / len(users)
    excluded = run.get_known_pairs(users, EXCLUDED_KINDS)

    def compute_recall(lists: RankedLists) -> np.ndarray:
        return find_hits(lists[:2], (row, item)) * weight[lists.row]

    cold = _find_cold_items(run)
    run = infer_item_vectors(run, cold)
    warm = run.rank_users(users, _LIST_LENGTH, excluded, blocked=cold)
    by_rank = np.bincount(warm.rank, compute_recall(warm), _LIST_LENGTH)
    return {
        "recall_by_rank": by_rank.tolist(),
        "cold_recall": {
            str(strength): float(compute_recall(lists) @ _find_retained(lists, warm))
            for strength, lists in _rank_by_strength(run, users, excluded, cold, 1.0)
        },
    }


def infer_cold_items(run: Run, calibration: Calibration | None) -> Run:
    """A trained run with vectors for all its cold items, and its ``cold_strength``."""
    cold = _find_cold_items(run)
    return _apply_strength(infer_item_vectors(run, cold), cold, 1.0, calibration)


def infer_added_items(run: Run, rows: np.ndarray) -> Run:
    """Gives `rows` the vectors that training would have given them as cold items."""
    metrics = run.manifest["metrics"]
    if not metrics["refit"]:  # Such a run keeps the model's own vectors for them.
        return infer_item_vectors(run, rows, untrained=True)
    strength = run.manifest.get("cold_strength", metrics["cold_strength"]) or 1.0
    run = _scale_items(infer_item_vectors(run, rows), rows, strength)
    calibration = metrics.get("cold_calibration")
    return _apply_strength(run, _find_cold_items(run), strength, calibration)


def _apply_strength(
    run: Run, cold: np.ndarray, current: float, calibration: Calibration | None
) -> Run:
    """Lowers the strength of the `cold` items from `current`, as far as needed."""
    if len(cold) == 0:
        return Run(run.manifest | {"cold_strength": None}, run.arrays)
    calibration = calibration or _DEFAULT_CALIBRATION
    by_rank = np.array(calibration["recall_by_rank"])
    active_users = np.flatnonzero(np.diff(run.arrays["known.ptr"]))
    users = _sample_users(active_users, _ESTIMATE_USERS)
    excluded = run.get_known_pairs(users)
    warm = run.rank_users(users, _LIST_LENGTH, excluded, blocked=cold)
    for strength, lists in _rank_by_strength(run, users, excluded, cold, current):
        loss = by_rank[warm.rank[~_find_retained(warm, lists)]].sum() / len(users)
        gain = calibration["cold_recall"].get(str(strength), 0)
        if loss - gain <= _MAX_RECALL_LOSS * by_rank.sum():
            break
    run = _scale_items(run, cold, strength / current)
    return Run(run.manifest | {"cold_strength": strength}, run.arrays)


def _rank_by_strength(
    run: Run, users: np.ndarray, excluded: Pairs, cold: np.ndarray, current: float
) -> Iterator[tuple[float, RankedLists]]:
    """Each strength from `current` down, and the users' best cold items at it."""
    for strength in _STRENGTHS[_STRENGTHS.index(current) :]:
        scaled = _scale_items(run, cold, strength / current)
        lists = scaled.rank_users(users, _LIST_LENGTH, excluded, candidates=cold)
        yield strength, lists


def _find_retained(lists: RankedLists, others: RankedLists) -> np.ndarray:
    """Which entries of `lists` stay in the top 20 when `others` are merged in."""
    row_count = max(lists.row.max(initial=0), others.row.max(initial=0)) + 1
    scores = np.full((row_count, _LIST_LENGTH), -np.inf, np.float32)
    scores[others.row, others.rank] = others.score
    return lists.score >= scores[lists.row, _LIST_LENGTH - 1 - lists.rank]


def _find_cold_items(run: Run) -> np.ndarray:
    return np.flatnonzero(find_inferable_items(run) & (run.count_item_pairs() == 0))


def _sample_users(users: np.ndarray, size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(np.unique(users))[:size])


def _scale_items(run: Run, rows: np.ndarray, factor: float) -> Run:
    if factor == 1 or len(rows) == 0:
        return run
    item = run.arrays["item"].copy()
    item[:, rows] *= factor
    return run.replace_arrays({"item": item})
