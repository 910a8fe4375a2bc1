"""The protocol between a model and evaluation, saving and serving."""

import copy
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple, Self

import numpy as np

from pyg_mmrec.errors import InputError
from pyg_mmrec.scoring.arrays import Array, Arrays, Pairs
from pyg_mmrec.scoring.numpy_backend import NumpyBackend
from pyg_mmrec.scoring.top_k import RankedLists, select_top_k


class Query(NamedTuple):
    """A batch of lists to rank. All indices are NumPy arrays.

    Attributes:
        kind: ``"users"`` and ``"items"`` ask for one list for each of `rows`.
            ``"history"`` asks for one list, of a new user whose items are `rows`.
        rows: User or item indices.
        excluded: The ``(list, item)`` pairs to omit, in ascending order of list.
        candidates: The only items that may be listed.
        blocked: The items that no list may have.
    """

    kind: Literal["users", "history", "items"]
    rows: np.ndarray
    excluded: Pairs
    candidates: np.ndarray | None = None
    blocked: np.ndarray | None = None


class Scorer(ABC):
    """Scores and ranks items from named arrays, which are NumPy arrays or tensors.

    A subclass's constructor takes only the arrays. Evaluation needs just
    :meth:`score_users`. One that retrieves candidates overrides :meth:`rank_items`.

    Attributes:
        items: The index of the items that the scoring methods return columns for.
        relative_cost: The cost of one score, in inner products.
        uses_content: Whether a run stores the items' features, to add items by.
        ties_by_index: Orders equal scores by item index, as runs of format 2 do.
    """

    items: slice | np.ndarray = slice(None)
    relative_cost = 16
    uses_content = True
    ties_by_index = False

    def __init__(self, arrays: Arrays, item_array: Array, user_count: int = 0) -> None:
        """`item_array` has a row for each item, and its type selects the back end."""
        self.arrays, self.backend = arrays, get_backend(item_array)
        self.item_count = len(item_array)
        self.node_count = max(self.item_count, user_count)

    @abstractmethod
    def score_users(self, users: np.ndarray) -> Array:
        """A new ``[users, items]`` matrix of scores."""

    def score_history(self, history: np.ndarray) -> np.ndarray:
        """The ``[1, items]`` scores of a new user who has the items `history`."""
        raise NotImplementedError

    def score_similar(self, items: np.ndarray) -> np.ndarray:
        """The similarity of each of `items` to every item."""
        raise NotImplementedError

    def explain_scores(
        self,
        user: int | None,
        history: np.ndarray,
        items: np.ndarray,
        scores: np.ndarray,
    ) -> tuple[np.ndarray | int, dict[str, np.ndarray]]:
        """For each of `items`, the history item that adds most to its score, or -1,
        and the part of the score that is due to each modality."""
        return -1, {}

    def find_content_items(self) -> np.ndarray:
        """A mask of the items whose similarities depend on their content."""
        raise InputError("this model cannot tell which items are similar")

    def get_vectors(self, side: str) -> np.ndarray:
        """One row for each ``"user"`` or ``"item"``, for a vector database."""
        raise NotImplementedError

    def select_items(self, items: np.ndarray) -> Self:
        """A scorer whose matrices have a column for each of `items` only."""
        selected = copy.copy(self)
        selected.items, selected.item_count = items, len(items)
        return selected

    def rank_items(self, query: Query, k: int) -> RankedLists:
        """The top `k` items of each list. Filters apply before the cut."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"`k` must be an integer above 0 (got {k!r})")
        kind, rows, (row, column), candidates, blocked = query
        scorer = self
        if candidates is not None:
            candidates = np.setdiff1d(candidates, [] if blocked is None else blocked)
            scorer, blocked = self.select_items(candidates), None
            is_listed = np.isin(column, candidates)
            row, column = row[is_listed], candidates.searchsorted(column[is_listed])
        score = scorer.score_users if kind == "users" else scorer.score_similar

        def score_rows(block: slice) -> Array:
            is_history = kind == "history"
            scores = scorer.score_history(rows) if is_history else score(rows[block])
            span = slice(*row.searchsorted([block.start, block.stop]))
            scores[row[span] - block.start, column[span]] = -np.inf
            if blocked is not None:
                scores[:, blocked] = -np.inf
            return scores

        seeds = rows.sum(keepdims=True) if kind == "history" else rows
        return select_top_k(
            score_rows,
            (len(seeds), scorer.item_count),
            k,
            self.backend,
            None if self.ties_by_index else seeds,
            candidates,
            self.node_count,
        )


def get_backend(array: Array) -> NumpyBackend:
    """The back end for the type and device of `array`."""
    if isinstance(array, np.ndarray):
        return NumpyBackend()
    from pyg_mmrec.scoring.torch_backend import TorchBackend

    return TorchBackend(array)
