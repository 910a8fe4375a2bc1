"""How a model ranks items, in validation, test and serving. It imports no torch."""

from collections.abc import Callable

from pyg_mmrec.scoring.arrays import Arrays
from pyg_mmrec.scoring.embedding_scorer import EmbeddingScorer, PopularScorer
from pyg_mmrec.scoring.filter_scorer import FilterScorer
from pyg_mmrec.scoring.head_scorer import HeadScorer
from pyg_mmrec.scoring.scorer import Query, Scorer
from pyg_mmrec.scoring.top_k import RankedLists

# The scorers that a run can store, by the name that its manifest records.
SCORER_CLASSES: dict[str, Callable[[Arrays], Scorer]] = {
    "embedding": EmbeddingScorer,
    "filter": FilterScorer,
    "head": HeadScorer,
    "popular": PopularScorer,
}

__all__ = [
    "EmbeddingScorer",
    "FilterScorer",
    "HeadScorer",
    "PopularScorer",
    "Query",
    "RankedLists",
    "Scorer",
]
