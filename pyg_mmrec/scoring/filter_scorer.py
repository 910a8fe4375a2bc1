"""The score of :class:`~pyg_mmrec.models.Filter`: terms, and their weighted sum.

================  =====================================================================
``terms``         JSON: the weights of the ``paths``, ``low_rank``, count and ``views``
``view.taste``    ``[items, F]``: each view's history embeddings, the low-rank one first
``view.columns``  ``[F, items]``: each view's item embeddings
``count``         ``[items]``: the training pairs of each item
``hop.NAME``      See :class:`Hops`
================  =====================================================================

A saved hybrid also has ``user`` and ``item``, the embeddings of its backbone.
"""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pyg_mmrec.errors import InputError
from pyg_mmrec.scoring.arrays import Array, Arrays, divide_nonzero, normalize_rows
from pyg_mmrec.scoring.embedding_scorer import EmbeddingScorer
from pyg_mmrec.scoring.hops import CONTENT, Hops
from pyg_mmrec.scoring.scorer import Scorer, get_backend

type Weights = Mapping[str, Any]  # The content of ``terms``, as floats or tensors.


class ScoreTerms(NamedTuple):
    """The terms that enter as logarithms. They broadcast to the shape of `low_rank`."""

    paths: list[Array]
    low_rank: Array
    log_count: Array

    def add_content_score(self, out: Array, weights: Weights) -> Array:
        """Adds the paths that end in a content edge to `out`."""
        return self._add_paths(out, weights, "content")

    def compute_interaction_score(self, weights: Weights) -> Array:
        """The sum of the terms that need an item to have interactions, at least 0."""
        backend, term = get_backend(self.low_rank), weights["low_rank"]
        out = backend.apply_log(self.low_rank, term["weight"], term["scale"])
        out += weights["count_weight"] * self.log_count
        return backend.clip_negative(self._add_paths(out, weights, "items"))

    def compute_score(self, view_score: Array, weights: Weights) -> Array:
        """The whole score. It overwrites `view_score`, the weighted sum of cosines."""
        out = self.add_content_score(view_score, weights)
        out += self.compute_interaction_score(weights)
        return out

    def _add_paths(self, out: Array, weights: Weights, last_hop: str) -> Array:
        for term, signal in zip(weights["paths"], self.paths, strict=True):
            if term["path"][-1] == last_hop:
                get_backend(out).add_log(out, signal, term["weight"], term["scale"])
        return out


class FilterScorer(Scorer):
    """Scores from the history alone, so a new user is served like a known one."""

    def __init__(self, arrays: Arrays) -> None:
        self.weights = json.loads(arrays["terms"].tobytes())
        super().__init__(arrays, arrays["count"], self.weights["users"])
        self.widths = [view["width"] for view in self.weights["views"]]
        ends = np.cumsum([0, *self.widths]).tolist()
        self.spans = list(map(slice, ends[:-1], ends[1:]))
        self.hops = Hops(arrays, (self.weights["users"], self.item_count), self.backend)
        self._log_count = self.backend.compute_log1p(arrays["count"])[:, None]
        # Sparse signals fit any layout and block size, so scores lie by user at once.
        has_beam = self.weights.get("beam") is not None
        self._is_sparse = has_beam and isinstance(self._log_count, np.ndarray)

    def embed_histories(self, histories: Any) -> Array:
        """The unit-length sum of each history's embeddings, in each view."""
        vectors = self.backend.sum_rows(histories, self.arrays["view.taste"])
        for span in self.spans:
            vectors[:, span] = normalize_rows(vectors[:, span])
        return vectors

    def scale_views(self, vectors: Array) -> Array:
        """Multiplies each view's columns by its weight."""
        weights = np.array([v["weight"] for v in self.weights["views"]], np.float32)
        return vectors * self.backend.from_numpy(weights.repeat(self.widths))

    def compute_terms(self, histories: Any, vectors: Array) -> tuple[ScoreTerms, Array]:
        """The terms and the weighted sum of the cosines, as ``[items, histories]``."""
        item, rank = self.arrays["view.columns"].T[self.items], self.widths[0]
        vectors, paths = self.scale_views(vectors), self.weights["paths"]
        signals = self.hops.propagate_histories(
            histories, [term["path"] for term in paths], self.weights.get("beam")
        )
        if not isinstance(self.items, slice):
            signals = [signal[self.items] for signal in signals]
        low_rank, view_score = (
            (vectors[:, span] @ item[:, span].T).T
            if self._is_sparse
            else item[:, span] @ vectors[:, span].T
            for span in (slice(rank), slice(rank, None))
        )
        low_rank = self.backend.clip_negative(low_rank)
        return ScoreTerms(signals, low_rank, self._log_count[self.items]), view_score

    def score_users(self, users: np.ndarray) -> Array:
        histories = self.hops.histories[users]
        if self._is_sparse or len(users) <= self.backend.max_signal_columns:
            return self._score_histories(histories)
        out = np.empty((len(users), self.item_count), np.float32)
        for start in range(0, len(users), step := int(self.backend.max_signal_columns)):
            block = slice(start, start + step)
            out[block] = self._score_histories(histories[block])
        return out

    def score_history(self, history: np.ndarray) -> np.ndarray:
        return self._score_histories(self.hops.make_rows(history, [0, len(history)]))

    def score_similar(self, items: np.ndarray) -> np.ndarray:
        return self._embedding_scorer.score_similar(items)[:, self.items]

    def explain_scores(
        self,
        user: int | None,
        history: np.ndarray,
        items: np.ndarray,
        scores: np.ndarray,
    ) -> tuple[np.ndarray | int, dict[str, np.ndarray]]:
        """Divides each term among the history items in proportion to their signals.

        A modality gets its view, and its share of the paths with a content edge.
        """
        if len(history) == 0:
            return -1, {}

        def compute_signals(path: list[str]) -> np.ndarray:
            return self.hops.compute_path_rows(path, items)[:, history] / len(history)

        # Each has the shape ``[items, history]``, and its rows sum to a term.
        cosines, parts, weights = [], {}, self.weights
        for view, span in zip(weights["views"], self.spans, strict=True):
            vectors = self.arrays["view.taste"][history, span]
            scale = divide_nonzero(view["weight"], np.linalg.norm(vectors.sum(0)))
            item = self.arrays["view.columns"].T[items, span]
            cosines.append(scale * item @ vectors.T)
            if view["modality"] is not None:
                parts[view["modality"]] = cosines[-1].sum(1)
        signals = [cosines[0], *(compute_signals(t["path"]) for t in weights["paths"])]
        totals = [signal.sum(1) for signal in signals]
        terms = ScoreTerms(totals[1:], totals[0].clip(0), self._log_count[items, 0])
        is_positive = terms.compute_interaction_score(weights) > 0

        shares: Any = 0
        log_terms = weights["low_rank"] | {"path": ["items"]}, *weights["paths"]
        for term, signal, total in zip(log_terms, signals, totals, strict=True):
            score = self.backend.apply_log(total.clip(0), term["weight"], term["scale"])
            score *= is_positive | (term["path"][-1] == "content")
            shares += divide_nonzero(score[:, None] * signal, total[:, None])
            for name in self.hops.content_names if "content" in term["path"] else ():
                path = [name if hop == "content" else hop for hop in term["path"]]
                share = divide_nonzero(compute_signals(path).sum(1), total)
                modality = name.removeprefix(CONTENT)
                parts[modality] = parts.get(modality, 0) + score * share
        return history[(shares + sum(cosines[1:])).argmax(1)], parts

    def find_content_items(self) -> np.ndarray:
        mask = np.zeros(self.item_count, bool)
        for name in self.hops.content_names:
            mask[self.arrays[f"hop.{name}"][0]] = True
        return mask

    def get_vectors(self, side: str) -> np.ndarray:
        if "item" not in self.arrays:
            raise InputError("`model='filter'` has no vectors: export a hybrid's")
        return self._embedding_scorer.get_vectors(side)

    def _score_histories(self, histories: Any) -> Array:
        terms, out = self.compute_terms(histories, self.embed_histories(histories))
        return terms.compute_score(out, self.weights).T

    @cached_property
    def _embedding_scorer(self) -> EmbeddingScorer:
        """The backbone's embeddings, or for the filter its views."""
        if "item" in self.arrays:
            return EmbeddingScorer(self.arrays)
        item = self.arrays["view.columns"].T
        views = [normalize_rows(item[:, span]) for span in self.spans]
        return EmbeddingScorer({"item": np.hstack(views).T})
