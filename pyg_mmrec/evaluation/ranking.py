"""Ranking metrics."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import metrics as pyg_metrics
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.datasets.pretrained import check_unseen
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation import embed, lists
from pyg_mmrec.evaluation.clicks import compute_click_metrics
from pyg_mmrec.evaluation.sample import UserSample, compute_user_sample_size
from pyg_mmrec.nn.pair_heads import PairHead
from pyg_mmrec.scoring import Scorer

METRICS = {
    "recall": pyg_metrics.LinkPredRecall,
    "ndcg": pyg_metrics.LinkPredNDCG,
    "precision": pyg_metrics.LinkPredPrecision,
    "map": pyg_metrics.LinkPredMAP,
    "hit": pyg_metrics.LinkPredHitRatio,
}
# Lists above this length are ranked for one block of users at a time.
_MAX_UNBLOCKED_LENGTH, _BLOCK_ENTRIES = 128, 1 << 20


class Metrics(dict[str, float]):
    """Values by names such as ``"recall@20"``, and the :attr:`protocol` behind them.

    Attributes:
        pairs: From :func:`evaluate`, the held-out pairs that were scored.
        lists: The ``[users, k]`` items of those pairs' users in ascending order, padded
            with -1, if the evaluation produced complete lists of moderate length.
    """

    pairs: Tensor | None = None
    lists: Tensor | None = None

    def __init__(self, values: dict[str, float], protocol: dict[str, Any]) -> None:
        super().__init__(values)
        self.protocol = protocol

    def __repr__(self) -> str:
        return f"Metrics({super().__repr__()}, protocol={self.protocol})"


def evaluate(
    model: torch.nn.Module,
    data: HeteroData,
    split: str = "test",
    k: int | Sequence[int] = (10, 20),
    exclude_val: bool = False,
    negatives: int | None = None,
    max_users: int | None = None,
) -> Metrics:
    """Ranks all items for each user, without the user's training and hidden items.

    Recall, NDCG, Precision, MAP and hit rate are averaged over the users who have
    held-out items. A click model also gets ``auc`` and ``log_loss``.

    Args:
        model: A module that returns ``(user_emb, item_emb)``. They are scored by its
            ``head`` if that is a :class:`~pyg_mmrec.nn.PairHead`, and else by their
            inner product. A model with a ``scorer_class``, such as the hybrid, is
            scored by that :class:`~pyg_mmrec.scoring.Scorer`.
        data: The split data.
        split: ``"val"`` or ``"test"``.
        k: The list lengths.
        exclude_val: Also leaves out the validation items when testing.
        negatives: Ranks each user's held-out items against this many sampled items
            instead of all.
        max_users: Scores a fixed sample of at most this many users. By default that is
            all users, but on large data a few thousand or more, and the protocol then
            has ``sampled_users``.
    """
    if split not in ("val", "test"):
        raise InputError(f"`split` must be 'val' or 'test' (got {split!r})")
    if max_users is not None and max_users < 1:
        raise InputError(f"`max_users` must be positive (got {max_users})")
    data = schema.to_interaction_data(data)
    held_out = schema.pairs(data, split)
    check_unseen(data)
    excluded = ["train", "val"] if exclude_val and split == "test" else ["train"]
    hidden = schema.get_hidden_pairs(data)
    seen = torch.cat([*(schema.pairs(data, part) for part in excluded), hidden], dim=1)
    if hidden.numel():
        excluded.append("hidden")

    num_users, num_items = schema.sizes(data)
    if max_users is None and schema.is_large(data):
        max_users = compute_user_sample_size(model, num_items, split)
    sample = UserSample.from_pairs(held_out, seen, num_users, max_users)
    sample = sample.to(embed.get_device(model))
    with embed.set_eval_mode(model):
        scorer = embed.make_scorer(model, data, sample.users)
        metrics = evaluate_scorer(scorer, sample, k, negatives)
        if getattr(embed.get_head(model), "predicts_clicks", False):
            metrics |= compute_click_metrics(scorer, sample)

    metrics.pairs = sample.get_held_out_pairs()
    metrics.protocol = {
        "split": data.split if "split" in data else "given",
        **metrics.protocol,
        "excluded": excluded,
    }
    if metrics.pairs.size(1) < held_out.size(1):
        metrics.protocol["sampled_users"] = len(sample.users)
    return metrics


@torch.no_grad()
def rank_metrics(
    user_emb: Tensor,
    item_emb: Tensor,
    held_out: Tensor,
    seen: Tensor,
    k: int | Sequence[int],
    head: PairHead | None = None,
    negatives: int | None = None,
) -> dict[str, float]:
    """The metrics of :func:`evaluate`, from embeddings and ``(user, item)`` pairs."""
    pairs = held_out.to(user_emb.device), seen.to(user_emb.device)
    sample = UserSample.from_pairs(*pairs, len(user_emb), None)
    scorer = embed.make_embedding_scorer(user_emb, item_emb, head, None)
    return dict(evaluate_scorer(scorer, sample, k, negatives))


def evaluate_scorer(
    scorer: Scorer,
    sample: UserSample,
    k: int | Sequence[int],
    negatives: int | None = None,
) -> Metrics:
    """All ranking metrics, in memory that is bounded for any `k`."""
    lengths = [k] if isinstance(k, int) else list(k)
    if not lengths or min(lengths) < 1:
        raise InputError(f"`k` must be above 0 (got {k})")
    if negatives is not None and negatives < 1:
        raise InputError(f"`negatives` must be positive (got {negatives})")
    item_count, is_screened = scorer.item_count, lists.can_screen_users(scorer)
    length = min(max(lengths), item_count)
    is_long = length > _MAX_UNBLOCKED_LENGTH
    block_size = max(_BLOCK_ENTRIES // length, 1) if is_long else len(sample.users)
    collection = build_metrics(lengths, length).to(sample.users.device)
    for block in sample.split_users(block_size):
        if negatives is not None:
            score_pairs = lists.make_pair_scorer(scorer, block.users)
            ranked = lists.rank_sampled_items(
                score_pairs, block, item_count, length, negatives
            )
        elif is_screened:
            ranked = lists.rank_screened_users(scorer, block, length)
        else:
            ranked = lists.rank_all_items(scorer, block, length)
        # PyG would count a padding of -1 as the previous user's last item.
        collection.update(ranked.masked_fill(ranked < 0, item_count), block.held_out)

    candidates = "all items"
    if negatives is not None:
        candidates = f"held-out items and {negatives:,} sampled ones"
    values = {name: float(value) for name, value in collection.compute().items()}
    metrics = Metrics(values, {"candidates": candidates})
    if not (is_long or is_screened or negatives):
        metrics.lists = ranked.cpu()
    return metrics


def build_metrics(lengths: list[int], max_length: int) -> Any:
    """PyG's collection of all metrics, for lists of at most `max_length` items."""
    # NDCG allocates k discounts. Only precision changes with k past the last item.
    return pyg_metrics.LinkPredMetricCollection(
        {
            f"{name}@{k}": metric(k if name == "precision" else min(k, max_length))
            for name, metric in METRICS.items()
            for k in lengths
        }
    )
