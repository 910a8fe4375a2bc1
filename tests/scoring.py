"""References for tests of scorers and metrics."""

import numpy as np
import torch

from pyg_mmrec.evaluation import make_scorer
from pyg_mmrec.evaluation.ranking import build_metrics
from pyg_mmrec.scoring import Scorer


class MatrixScorer(Scorer):
    """A user's own scorer, of a given ``[users, items]`` matrix."""

    def __init__(self, arrays):
        super().__init__(arrays, arrays["scores"].T)

    def score_users(self, users):
        return self.arrays["scores"][users]


@torch.no_grad()
def compute_all_scores(model, data=None):
    scores = make_scorer(model, data).score_users(np.arange(model.num_users))
    return torch.as_tensor(scores).clone()


def compute_list_metrics(ranked, held_out, lengths):
    metrics = build_metrics(lengths, max(lengths))
    metrics.update(ranked, held_out)
    return {name: float(value) for name, value in metrics.compute().items()}
