"""ALS and BPR from the package `implicit`."""

import numpy as np
import scipy.sparse
import torch

from benchmarks.models import Model
from pyg_mmrec import schema


class Factors(torch.nn.Module):
    def __init__(self, model, data):
        super().__init__()
        user, item = schema.pairs(data).numpy()
        ones = np.ones(len(user), np.float32)
        seen = scipy.sparse.csr_matrix((ones, (user, item)), schema.sizes(data))
        model.num_threads = torch.get_num_threads()
        model.fit(seen, show_progress=False)
        self.factors = model.user_factors, model.item_factors

    def forward(self):
        return tuple(map(torch.from_numpy, self.factors))


def fit_als(data, seed, **settings):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # implicit has its own thread pool.
        return Factors(AlternatingLeastSquares(64, random_state=seed, **settings), data)


def fit_bpr(data, seed, **settings):
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    return Factors(BayesianPersonalizedRanking(64, random_state=seed, **settings), data)


ALS_GRID = [
    {"alpha": alpha, "regularization": alpha * ratio}
    for alpha, ratios in [(5, (4, 8)), (20, (2, 4)), (100, (2, 4)), (400, (2, 4, 6))]
    for ratio in ratios
]
BPR_GRID = [
    {"learning_rate": rate, "regularization": l2, "iterations": 400}
    for rate in (0.01, 0.05)
    for l2 in (0.005, 0.02, 0.05)
]
MODELS = [
    Model("ALS", "implicit", fit_als, ALS_GRID, needs="implicit"),
    Model("BPR", "implicit", fit_bpr, BPR_GRID, needs="implicit"),
]
