"""A trained recommender as it is saved, addressed by row.

Besides the scorer's arrays, it has:

=====================  ================================================================
``text.NAME``          JSON lists: the ``user`` and ``item`` ids, ``title``, ``picture``
``known.ptr``          Each user's span in the next two
``known.item``         The items of all known pairs
``known.trained``      Whether the model trained on the pair
``known.hidden``       Optional: whether the pair was filtered out or disliked
``removed_pairs``      Optional: hidden pairs of the absent items in ``text.removed``
``pretrained_pairs``   The keys of the pairs behind pre-trained embeddings
``unverified_items``   Optional: items added with embeddings whose pairs are unknown
``content.NAME``       The items' features, centred on ``center.NAME``
=====================  ================================================================
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.ids import format_examples
from pyg_mmrec.io.joins import check_near_matches, to_canonical_ids, to_id_array
from pyg_mmrec.io.pair_record import hash_pairs, merge_keys
from pyg_mmrec.scoring import SCORER_CLASSES, Query, RankedLists
from pyg_mmrec.scoring.arrays import Arrays, Pairs

EXCLUDED_KINDS = "trained", "hidden"  # The known pairs that an evaluation omits.
_REASON_ENTRIES, _MIN_REASON_ITEMS = 1 << 21, 32


class Run:
    """A manifest and its arrays. Neither is ever changed in place."""

    def __init__(self, manifest: dict[str, Any], arrays: Arrays) -> None:
        self.manifest, self.arrays = manifest, arrays
        self.scorer = SCORER_CLASSES[manifest["scorer"]](arrays)
        self.scorer.ties_by_index = manifest.get("ties_by_index", False)
        self._text: dict[str, np.ndarray] = {}
        self._rows: dict[str, dict[str, int]] = {}
        self._canonical_rows: dict[str, dict[str, int]] = {}

    def get_text(self, name: str) -> np.ndarray:
        """The ``"user"`` or ``"item"`` ids, or each ``"title"`` or ``"picture"``."""
        if name not in self._text:
            values = json.loads(self.arrays[f"text.{name}"].tobytes())
            self._text[name] = np.array(values, dtype=object)
        return self._text[name]

    def find_rows(self, side: str, ids: Iterable[str]) -> np.ndarray:
        """The rows of `ids`, with -1 for those that are unknown."""
        if side not in self._rows:
            self._rows[side] = {id: row for row, id in enumerate(self.get_text(side))}
        rows = self._rows[side]
        return np.array([rows.get(id, -1) for id in ids], dtype=np.int64)

    def resolve_ids(
        self, side: str, ids: Any, ignore_unknown: bool = False
    ) -> np.ndarray:
        """The rows of one ID or of many. A number stands for its decimal text."""
        if isinstance(ids, Mapping | pd.DataFrame):
            raise InputError(
                f"expected {side} IDs, got a {type(ids).__name__}: pass a list of IDs "
                "(weights are not supported)"
            )
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        is_collection = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
        values = list(ids) if is_collection else [ids]
        rows = self.find_rows(side, map(str, values))
        if (missing := np.flatnonzero(rows < 0)).size == 0:
            return rows
        texts = [_to_id_text(values[index], side) for index in missing]
        rows[missing] = self.find_rows(side, texts)
        unknown = [id for id, row in zip(texts, rows[missing], strict=True) if row < 0]
        if unknown and not ignore_unknown:
            raise InputError(
                f"unknown {side} {format_examples(unknown)} (the run's IDs look like "
                f"{format_examples(self.get_text(side)[:3].tolist())})"
            )
        rows = rows[rows >= 0]
        if unknown:
            self._refuse_near_matches(side, unknown, rows)
        return rows

    def _refuse_near_matches(
        self, side: str, unknown: list[str], matched_rows: np.ndarray
    ) -> None:
        """Ignoring ``"AB"`` in a block list would silently recommend ``"ab"``."""
        if side not in self._canonical_rows:
            keys = to_canonical_ids(to_id_array(self.get_text(side))).to_pylist()
            self._canonical_rows[side] = {key: row for row, key in enumerate(keys)}
        ids, index = to_id_array(unknown), self._canonical_rows[side]
        keys = to_canonical_ids(ids).to_pylist()
        if near_rows := [index[key] for key in keys if key in index]:
            unmatched = self.get_text(side)[np.setdiff1d(near_rows, matched_rows)]
            check_near_matches(ids, to_id_array(unmatched))

    def get_known_pairs(
        self, users: np.ndarray, kinds: Sequence[str] | None = None
    ) -> Pairs:
        """The known pairs of `users`: positions in `users`, ascending, and items.

        `kinds` selects the ``"trained"`` pairs, the ``"hidden"`` ones, or both.
        """
        ptr = self.arrays["known.ptr"]
        end = ptr[users + 1]
        count = end - ptr[users]
        row = np.arange(len(users)).repeat(count)
        index = np.arange(len(row)) + (end - count.cumsum())[row]
        if kinds is not None:
            selected = np.zeros(len(index), bool)
            for key in self.arrays.keys() & {f"known.{kind}" for kind in kinds}:
                selected |= self.arrays[key][index]
            row, index = row[selected], index[selected]
        return row, self.arrays["known.item"][index]

    def hash_trained_pairs(self) -> np.ndarray:
        """The sorted keys of the training pairs."""
        users = self.get_text("user")
        pairs = np.stack(self.get_known_pairs(np.arange(len(users)), ["trained"]))
        return merge_keys(hash_pairs(users, self.get_text("item"), pairs))

    def count_item_pairs(self) -> np.ndarray:
        """Each item's number of training pairs."""
        trained = self.arrays["known.item"][self.arrays["known.trained"]]
        return np.bincount(trained, minlength=len(self.get_text("item")))

    def rank_users(
        self, users: np.ndarray, k: int, excluded: Pairs, **filters: Any
    ) -> RankedLists:
        """One list for each of `users`. `filters` are fields of :class:`Query`."""
        return self.scorer.rank_items(Query("users", users, excluded, **filters), k)

    def rank_similar(
        self, items: np.ndarray, k: int, candidates: Any = None, blocked: Any = None
    ) -> RankedLists:
        """One list for each of `items`. Items with a random vector are left out."""
        rows = np.arange(len(items))
        if len(uninformed := self._uninformed_items):
            rows = rows[~np.isin(items, uninformed)]
            blocked = uninformed if blocked is None else np.append(blocked, uninformed)
        excluded = np.arange(len(rows)), items[rows]
        query = Query("items", items[rows], excluded, candidates, blocked)
        lists = self.scorer.rank_items(query, k)
        return lists._replace(row=rows[lists.row])

    def explain_lists(
        self,
        lists: RankedLists,
        users: Sequence[int | None],
        histories: Pairs,
        titles: bool,
    ) -> dict[str, np.ndarray]:
        """The reason columns of `lists`. A user of None is a new one."""
        size = len(lists.row)
        because, modality = np.full(size, -1), np.full(size, "", dtype=object)
        largest, starts = np.zeros(size, np.float32), np.arange(len(users) + 1)
        spans = (pairwise(x.searchsorted(starts)) for x in (lists.row, histories[0]))
        # Each listed item's paths may reach every item and every user.
        step = max(_REASON_ENTRIES // self.scorer.node_count, _MIN_REASON_ITEMS)
        for user, (start, end), history_span in zip(users, *spans, strict=True):
            history = histories[1][slice(*history_span)]
            for span in (slice(n, min(n + step, end)) for n in range(start, end, step)):
                because[span], parts = self.scorer.explain_scores(
                    user, history, lists.item[span], lists.score[span]
                )
                for name, part in parts.items():
                    modality[span][part > largest[span]] = name
                    largest[span] = np.maximum(part, largest[span])
        texts = {"because": "item"} | ({"because_title": "title"} if titles else {})
        return {
            column: np.where(because >= 0, self.get_text(name)[because], "")
            for column, name in texts.items()
        } | {"modality": modality, "modality_score": largest}

    @cached_property
    def _uninformed_items(self) -> np.ndarray:
        """The items whose vectors come from neither interactions nor content."""
        return np.flatnonzero(
            (self.count_item_pairs() == 0) & ~self.scorer.find_content_items()
        )

    def replace_arrays(self, arrays: Arrays) -> "Run":
        """A run with these arrays added or replaced."""
        return Run(self.manifest, {**self.arrays, **arrays})


def _to_id_text(value: Any, side: str) -> str:
    """Strict, since an unknown ID in a block list is ignored."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))  # A pandas column of integers with a gap.
    if isinstance(value, bytes | os.PathLike | list | tuple | set | dict | np.ndarray):
        raise InputError(f"{side} IDs must be text or numbers (got {value!r:.80})")
    return str(value)
