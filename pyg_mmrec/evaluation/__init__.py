"""Ranking metrics for any model or scorer."""

from pyg_mmrec.evaluation.embed import Embedder, make_scorer
from pyg_mmrec.evaluation.ranking import Metrics, evaluate, rank_metrics

__all__ = ["Embedder", "Metrics", "evaluate", "make_scorer", "rank_metrics"]
