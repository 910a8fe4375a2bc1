"""The score that chooses a model's epoch."""

import torch
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.evaluation.clicks import compute_click_metrics
from pyg_mmrec.evaluation.embed import get_device, get_head, make_scorer, set_eval_mode
from pyg_mmrec.evaluation.ranking import evaluate_scorer
from pyg_mmrec.evaluation.sample import UserSample, compute_user_sample_size
from pyg_mmrec.notices import log_notice

_HEAD_NEGATIVES = 100  # Ranking all items with a head would cost several epochs.
_HEAD_USERS = 10_000


def get_monitor(model: torch.nn.Module) -> str:
    """The name of the validation metric."""
    if (head := get_head(model)) is None:
        return "recall@20"
    return "auc" if head.predicts_clicks else f"ndcg@3 among {_HEAD_NEGATIVES}"


def compute_validation_score(
    model: torch.nn.Module, data: HeteroData, is_large: bool
) -> float:
    """The metric of :func:`get_monitor`, on a sample of users if `is_large`."""
    (user_count, item_count), head = schema.sizes(data), get_head(model)
    size = _HEAD_USERS if head else compute_user_sample_size(model, item_count, "val")
    excluded = torch.cat([schema.pairs(data), schema.get_hidden_pairs(data)], dim=1)
    held_out = schema.pairs(data, "val")
    sample = UserSample.from_pairs(
        held_out, excluded, user_count, size if is_large else None
    ).to(get_device(model))
    if sample.held_out.size(1) < held_out.size(1):
        log_notice(f"Large data: validation uses a fixed sample of {size:,} users")
    with set_eval_mode(model):
        scorer = make_scorer(model, data, sample.users)
        if head is None:
            return evaluate_scorer(scorer, sample, 20)["recall@20"]
        if head.predicts_clicks:
            return compute_click_metrics(scorer, sample)["auc"]
        return evaluate_scorer(scorer, sample, 3, _HEAD_NEGATIVES)["ndcg@3"]
