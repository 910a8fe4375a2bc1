"""Fits the term weights of the filter and the hybrid on validation pairs."""

import json
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.evaluation.embed import set_eval_mode
from pyg_mmrec.evaluation.sample import select_user_pairs
from pyg_mmrec.scoring.arrays import encode_json
from pyg_mmrec.scoring.filter_scorer import FilterScorer, ScoreTerms
from pyg_mmrec.scoring.top_k import find_hits, select_top_k
from pyg_mmrec.scoring.torch_backend import CPU_BLOCK_USERS, count_block_users
from pyg_mmrec.utils.distributed import get_job_group

_ROUND_USERS, _LARGE_ROUND_USERS = (2048, 8192), (1024, 2048)
_CANDIDATE_COUNT, _CONTENT_CANDIDATE_COUNT = 150, 50
_PRIOR_WEIGHT = 2.0


class _Candidates(NamedTuple):
    """The lists that have a held-out item. `terms` is ``[term, list, candidate]``."""

    terms: Tensor
    target: Tensor
    is_padding: Tensor


def fit_blend(model: Any, data: HeteroData) -> None:
    """Maximizes the likelihood of the validation items among each user's candidates.

    The first round finds candidates with the initial weights and by content alone, and
    the second with the first's weights. A weak prior keeps small data near the start.
    """
    held_out, group = schema.pairs(data, "val").cpu(), get_job_group()
    users = held_out[0].unique()
    users = users[
        torch.randperm(len(users), generator=torch.Generator().manual_seed(0))
    ]
    with set_eval_mode(model):
        scorer = FilterScorer(model.get_scorer_arrays())
        _initialize_scales(model, scorer, users[:CPU_BLOCK_USERS])
    start = parameters_to_vector(model.get_validation_parameters()).detach()
    found: list[_Candidates] = []
    block_size = count_block_users(scorer.node_count, start.device)
    for size in _LARGE_ROUND_USERS if model.large else _ROUND_USERS:
        with set_eval_mode(model):
            weights = encode_json(model.get_term_weights(scorer.widths))
            scorer.weights = json.loads(weights.tobytes())
            search = partial(_find_candidates, scorer, held_out, not found)
            found += group.map_jobs(search, users[:size].split(block_size))
        users = users.roll(-size)
        parts = (torch.cat(x, -2).to(start) for x in zip(*found, strict=True))
        _maximize_likelihood(model, _Candidates(*parts), scorer.widths, start)
        for parameter in model.get_validation_parameters():
            parameter.data = group.broadcast_from_rank_zero(parameter.data)


def _initialize_scales(model: Any, scorer: FilterScorer, users: Tensor) -> None:
    """Initializes each log scale so that scale * mean top value of its term = 2."""
    histories = scorer.hops.histories[users.numpy()]
    terms, _ = scorer.compute_terms(histories, scorer.embed_histories(histories))
    means = []
    for signal in (*terms.paths, terms.low_rank):
        signal = torch.as_tensor(signal.toarray() if issparse(signal) else signal)
        signal[histories.nonzero()[::-1]] = 0
        means.append(signal.topk(min(_CANDIDATE_COUNT, len(signal)), 0).values.mean())
    mean = torch.stack(means)
    log_scale = (2 / mean.where(mean > 0, 1)).log()
    model.filter.log_scale.copy_(log_scale[:-1])
    model.others[1] = log_scale[-1]


def _find_candidates(
    scorer: FilterScorer, held_out: Tensor, adds_content: bool, users: Tensor
) -> _Candidates:
    histories = scorer.hops.histories[users.numpy()]
    vectors = scorer.embed_histories(histories)
    terms, scores = scorer.compute_terms(histories, vectors)
    terms.add_content_score(scores, scorer.weights)[histories.nonzero()[::-1]] = -np.inf
    total = terms.compute_interaction_score(scorer.weights)
    total += scores

    def select_items(scores: Any, k: int) -> Tensor:
        inputs = scores.T.shape, k, scorer.backend, users.numpy()
        lists = select_top_k(scores.T.__getitem__, *inputs)
        return torch.from_numpy(lists.to_matrix(len(users), k))

    item = select_items(total, _CANDIDATE_COUNT)
    column = torch.arange(len(users)).unsqueeze(1)
    if adds_content and scorer.hops.content_names:  # Or cold items might never enter.
        item = item[:, :-_CONTENT_CANDIDATE_COUNT]
        scores[item.where(item >= 0, item[:, :1]).numpy(), column.numpy()] = -np.inf
        item = torch.cat([item, select_items(scores, _CONTENT_CANDIDATE_COUNT)], dim=1)

    row, expected = select_user_pairs(held_out, users, scorer.weights["users"])
    entries = column.numpy(), item.numpy()
    is_hit = torch.from_numpy(find_hits(entries, (row.numpy(), expected.numpy())))
    has_hit = is_hit.any(1)
    target = is_hit[has_hit] / row.bincount(minlength=len(users))[has_hit].unsqueeze(1)
    item, is_padding = item[has_hit].clamp(min=0), item[has_hit] < 0
    rows = item.flatten().numpy().copy()  # SciPy needs an index that owns its memory.
    columns = has_hit.numpy().nonzero()[0].repeat(item.size(1))
    # SciPy would return a sparse array for an empty index.
    signals = *terms.paths, terms.low_rank
    values = [x[rows, columns] if len(rows) else rows for x in signals]
    values.append(terms.log_count[rows, 0])
    for span in scorer.spans[1:]:
        item_vectors = torch.as_tensor(scorer.arrays["view.columns"][span])
        item_vectors = item_vectors.index_select(
            1, item.flatten().to(item_vectors.device)
        )
        user_vectors = torch.as_tensor(vectors)[has_hit, span].T.unsqueeze(2)
        values.append(item_vectors.unflatten(1, item.shape).mul_(user_vectors).sum(0))
    stacked = torch.stack([torch.as_tensor(x).cpu().view_as(item) for x in values])
    return _Candidates(stacked, target, is_padding)


def _maximize_likelihood(
    model: Any, candidates: _Candidates, widths: list[int], start: Tensor
) -> None:
    parameters, split = model.get_validation_parameters(), len(model.filter.paths)
    values, is_padding = candidates.terms, candidates.is_padding.bool()
    terms = ScoreTerms(list(values[:split]), *values[split : split + 2])
    # Each user has the same weight, as in the metrics, and an average list weighs 1.
    target = candidates.target / candidates.target.sum(1).mean()
    is_frozen = torch.zeros_like(model.view_weight, dtype=torch.bool)

    def compute_loss() -> Tensor:
        model.zero_grad()
        view_score = torch.tensordot(model.get_view_weights(), values[split + 2 :], 1)
        scores = terms.compute_score(view_score, model.get_term_weights(widths))
        fit = (scores.masked_fill(is_padding, -1e9).log_softmax(1) * target).sum()
        distance = (parameters_to_vector(parameters) - start).square().sum()
        loss = (_PRIOR_WEIGHT * distance - fit) / max(len(target), 1)
        loss.backward()
        model.view_weight.grad.masked_fill_(is_frozen, 0)
        return loss.detach()

    while True:
        optimizer = torch.optim.LBFGS(
            parameters, max_iter=40, line_search_fn="strong_wolfe"
        )
        optimizer.step(compute_loss)
        # Learned vectors distinguish cold items from warm ones, so a negative weight on
        # them would be a bonus for lacking interactions.
        is_negative = model.view_weight < 0
        is_negative[: len(model.modalities)] = False
        if not is_negative.any():
            return model.zero_grad()
        is_frozen |= is_negative
        model.view_weight.data[is_negative] = 0
