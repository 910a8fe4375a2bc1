"""Scores by the inner product of embeddings.

==============  =======================================================================
``user``        ``[users, F]``, or the rows of the ascending ``user_index``
``item``        ``[F, items]``: one user's product is twice as fast in this layout
``taste``       ``[items, F]``: the embedding of a history of this one item
``credit``      ``[items, F]``: what the item adds to its users' vectors, in LightGCN
``part.NAME``   ``[items, F]``: the term of the item's vector that a modality adds
``share.NAME``  ``[items]``: a modality's share in inferring a cold item's vector
==============  =======================================================================
"""

from functools import cached_property
from typing import Any, Self

import numpy as np

from pyg_mmrec.scoring.arrays import Array, Arrays, get_prefixed, normalize_rows
from pyg_mmrec.scoring.scorer import Scorer


class EmbeddingScorer(Scorer):
    """Ranking known users needs only ``user`` and ``item``."""

    relative_cost = 1
    head: Any = None  # A network in place of the inner product.

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays, arrays["item"].T)
        self._columns = arrays["item"]

    def select_items(self, items: np.ndarray) -> Self:
        selected = super().select_items(items)
        selected._columns = self.arrays["item"][:, items]
        vars(selected).pop("_inverse_length", None)
        return selected

    def embed_users(self, users: np.ndarray) -> Array:
        if "user_index" in self.arrays:
            users = self.arrays["user_index"].searchsorted(users)
        return self.arrays["user"][users]

    def score_users(self, users: np.ndarray) -> Array:
        return self._score_vectors(self.embed_users(users), self._columns)

    def score_history(self, history: np.ndarray) -> np.ndarray:
        return self._score_vectors(self._embed_history(history), self._columns)

    def score_similar(self, items: np.ndarray) -> np.ndarray:
        cosine = normalize_rows(self.arrays["item"].T[items]) @ self._columns
        cosine *= self._inverse_length
        return cosine

    def explain_scores(
        self,
        user: int | None,
        history: np.ndarray,
        items: np.ndarray,
        scores: np.ndarray,
    ) -> tuple[np.ndarray | int, dict[str, np.ndarray]]:
        arrays, terms = self.arrays, get_prefixed(self.arrays, "part")
        vector = (
            self._embed_history(history)[0] if user is None else arrays["user"][user]
        )
        parts = {name: x[items] @ vector for name, x in terms.items()}
        for name, share in get_prefixed(arrays, "share").items():
            parts[name] = parts.get(name, 0) + share[items] * scores
        if len(history) == 0:
            return -1, parts
        # Without ``credit``, a known user is explained like a new one.
        name = "taste" if user is None or "credit" not in arrays else "credit"
        scores = self._score_vectors(arrays[name][history], arrays["item"][:, items])
        return history[scores.argmax(0)], parts

    def find_content_items(self) -> np.ndarray:
        mask = np.zeros(self.item_count, bool)
        for term in get_prefixed(self.arrays, "part").values():
            mask |= term.any(1)
        for share in get_prefixed(self.arrays, "share").values():
            mask |= share > 0
        return mask

    def get_vectors(self, side: str) -> np.ndarray:
        return self.arrays["user"] if side == "user" else self.arrays["item"].T

    def _score_vectors(self, users: Array, columns: Array) -> Array:
        if self.head is None:
            return users @ columns
        return self.head.table(users, columns.T)

    def _embed_history(self, history: np.ndarray) -> np.ndarray:
        return self.arrays["taste"][history].mean(0, keepdims=True)

    @cached_property
    def _inverse_length(self) -> np.ndarray:
        squares = np.einsum("fi,fi->i", self._columns, self._columns)
        return np.where(squares > 0, squares, 1) ** -0.5


class PopularScorer(EmbeddingScorer):
    """Gives every user the items' counts, so it has no reasons and no similar items."""

    uses_content = False
    explain_scores = Scorer.explain_scores
    find_content_items = Scorer.find_content_items
