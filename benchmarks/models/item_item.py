"""ItemKNN and EASE, which hold dense item-by-item matrices."""

import torch

from benchmarks.models import Model
from pyg_mmrec import schema
from pyg_mmrec.scoring import Scorer
from pyg_mmrec.utils import Pattern, spmm


class ItemItemScorer(Scorer):
    """Scores by the sum of the rows of `weights` that a user's items select."""

    def __init__(self, arrays):
        super().__init__(arrays, arrays["weights"])
        self.seen, _ = Pattern.sort(*arrays["pairs"], arrays["sizes"])

    def score_users(self, users):
        return spmm(self.seen, None, self.arrays["weights"], torch.from_numpy(users))


class ItemItem(torch.nn.Module):
    scorer_class = ItemItemScorer

    def __init__(self, data, weights):
        super().__init__()
        self.arrays = {"pairs": schema.pairs(data), "sizes": schema.sizes(data)}
        self.arrays["weights"] = weights.contiguous()

    def get_scorer_arrays(self):
        return self.arrays


def compute_gram_matrix(data):
    pairs = schema.pairs(data)
    seen = torch.sparse_coo_tensor(pairs, torch.ones(pairs.size(1)), schema.sizes(data))
    return (seen.T @ seen).to_dense()


def fit_item_knn(data, seed, shrink, k):
    """Cosines with shrinkage, cut to each item's nearest."""
    counts = compute_gram_matrix(data)
    length = counts.diagonal().sqrt().clamp(min=1)
    cosine = counts.div_(length.outer(length).add_(shrink)).fill_diagonal_(0)
    value, index = cosine.topk(min(k, len(cosine)), sorted=False)
    return ItemItem(data, cosine.zero_().scatter_(1, index, value))


def fit_ease(data, seed, l2):
    """Steck's closed form (arXiv 1905.03375)."""
    counts = compute_gram_matrix(data)
    counts.diagonal().add_(l2)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(counts))
    return ItemItem(data, (inverse / -inverse.diagonal()).fill_diagonal_(0))


KNN_GRID = [{"shrink": s, "k": k} for s in (0, 100, 500) for k in (30, 200, 1000)]
EASE_GRID = [{"l2": l2} for l2 in (100, 200, 400, 1000, 3000)]
MODELS = [
    Model("ItemKNN", "equations", fit_item_knn, KNN_GRID, dense=3),
    Model("EASE", "equations", fit_ease, EASE_GRID, dense=4),
]
