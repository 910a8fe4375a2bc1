"""Click metrics."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation.lists import make_pair_scorer
from pyg_mmrec.evaluation.sample import UserSample
from pyg_mmrec.nn.pair_heads import NEGATIVES_PER_CLICK
from pyg_mmrec.sampler import NegativeSampler
from pyg_mmrec.scoring import Scorer


def compute_click_metrics(scorer: Scorer, sample: UserSample) -> dict[str, float]:
    """AUC and log loss of the held-out pairs, each with five negatives.

    Those are drawn uniformly, and are the same in every call.
    """
    known = torch.cat([sample.excluded, sample.held_out], dim=1)
    sampler = NegativeSampler(known, len(sample.users), scorer.item_count)
    user = sample.held_out[0].repeat(NEGATIVES_PER_CLICK)
    item = sampler(user, torch.Generator(user.device).manual_seed(0))
    if (item < 0).all():
        raise InputError("every user has every item: there is no negative to score")
    score_pairs = make_pair_scorer(scorer, sample.users)
    positive = score_pairs(sample.held_out)
    negative = score_pairs(torch.stack([user, item])[:, item >= 0])
    log_loss = F.softplus(torch.cat([-positive, negative])).mean()
    return {"auc": compute_auc(positive, negative), "log_loss": float(log_loss)}


def compute_auc(positive: Tensor, negative: Tensor) -> float:
    """The probability that a positive scores above a negative. A tie counts half."""
    negative = negative.sort().values
    below = sum(
        int(torch.searchsorted(negative, positive, right=right).sum())
        for right in (False, True)
    )
    return below / (2 * len(positive) * len(negative))
