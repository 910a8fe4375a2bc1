"""The lists behind the metrics, as ``[users, k]`` items.

A position that holds no held-out item may be -1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_mmrec.errors import DivergenceError
from pyg_mmrec.evaluation.sample import UserSample, select_user_pairs
from pyg_mmrec.sampler import NegativeSampler
from pyg_mmrec.scoring import EmbeddingScorer, Query, Scorer
from pyg_mmrec.scoring.top_k import compute_tie_keys
from pyg_mmrec.scoring.torch_backend import CPU_BLOCK_USERS
from pyg_mmrec.utils import group_by, pair_dot, take, top_k
from pyg_mmrec.utils.distributed import get_job_group
from pyg_mmrec.utils.search import should_use_bucket_search

type PairScorer = Callable[[Tensor], Tensor]  # From ``(position, item)`` pairs.

_CPU_PAIRS, _GPU_PAIRS = 1 << 11, 1 << 19
_SCREEN_DIVISORS = 32, 6  # Each screen reads the item count divided by this.


def can_screen_users(scorer: Scorer) -> bool:
    """Whether the scores are a built-in function of embeddings that are tensors."""
    return (
        type(scorer).score_users is EmbeddingScorer.score_users
        and type(scorer).rank_items is Scorer.rank_items
        and isinstance(scorer.arrays["item"], Tensor)
    )


def make_pair_scorer(scorer: Any, users: Tensor) -> PairScorer:
    """The function that scores pairs of a position in `users` and an item."""
    rows = users.numpy(force=True)

    def gather_scores(pairs: Tensor) -> Tensor:
        positions, index = pairs[0].unique(return_inverse=True)
        out = torch.empty(len(index), device=index.device)
        for number, block in enumerate(positions.cpu().split(CPU_BLOCK_USERS)):
            scores = torch.as_tensor(scorer.score_users(rows[block.numpy()])).to(out)
            mask = index // CPU_BLOCK_USERS == number
            out[mask] = scores[index[mask] % CPU_BLOCK_USERS, pairs[1, mask]]
        return out

    if not can_screen_users(scorer):
        return gather_scores
    user, item, head = scorer.embed_users(rows), scorer.arrays["item"].T, scorer.head
    if head is None:
        return lambda pairs: pair_dot(user, item, pairs[0], pairs[1])
    user, item = head.lin_user(user), head.lin_item(item)

    def apply_head(pairs: Tensor) -> Tensor:
        blocks = pairs.split(_CPU_PAIRS if pairs.is_cpu else _GPU_PAIRS, dim=1)
        out = torch.cat([head.finish(take(user, u), take(item, i)) for u, i in blocks])
        if not out.isfinite().all():
            raise DivergenceError("the model's scores are not finite")
        return out

    return apply_head


def rank_all_items(scorer: Scorer, sample: UserSample, k: int) -> Tensor:
    """Each user's list from :meth:`Scorer.rank_items`. Ranks share the users."""

    def rank_block(block: UserSample) -> np.ndarray:
        row, item = block.excluded[:, block.excluded[0].argsort()].numpy(force=True)
        query = Query("users", block.users.numpy(force=True), (row, item))
        return scorer.rank_items(query, k).to_matrix(len(block.users), k)

    group = get_job_group()
    blocks = sample.split_users(-(-len(sample.users) // group.size))
    ranked = np.concatenate(group.map_jobs(rank_block, blocks))
    return torch.from_numpy(ranked).to(sample.users.device)


def rank_screened_users(scorer: Any, sample: UserSample, k: int) -> Tensor:
    """:func:`rank_all_items` for embeddings, and only for the users with a hit.

    Most users have none, and a few likely items prove it: once `k` of those score above
    the user's best held-out item, the other items need no score.
    """
    group, held_out, excluded = get_job_group(), sample.held_out, sample.excluded
    user_emb = scorer.embed_users(sample.users.numpy(force=True))
    item_emb, table = scorer.arrays["item"].T, getattr(scorer.head, "table", None)
    score = make_pair_scorer(scorer, sample.users)(held_out)
    threshold = score.new_full((len(user_emb),), -torch.inf)
    threshold.scatter_reduce_(0, held_out[0], score, "amax")
    threshold += 1e-4 * score.abs().max()  # The search rounds differently.

    order = torch.arange(len(item_emb), device=item_emb.device)
    screen_sizes = [len(item_emb) // divisor for divisor in _SCREEN_DIVISORS]
    if table is None and should_use_bucket_search(user_emb, item_emb):
        screen_sizes = []  # The fused search is faster than any screen.
    else:
        if table is None:
            screening_score = item_emb.norm(dim=1)
        else:
            some_users = user_emb[:: len(user_emb) // 32 + 1]
            screening_score = table(some_users, item_emb).amax(0)
        order = screening_score.argsort(descending=True, stable=True)
        order = group.broadcast_from_rank_zero(order)
        item_emb = item_emb[order]
        excluded = torch.stack([excluded[0], order.argsort()[excluded[1]]])

    def search_items(users: Tensor, size: int, length: int) -> tuple[Tensor, Tensor]:
        pairs = select_user_pairs(excluded[:, excluded[1] < size], users, len(user_emb))
        return top_k(user_emb[users], item_emb[:size], length, pairs, table, group)

    users = torch.arange(len(user_emb), device=order.device)
    for size in (size for size in screen_sizes if size >= 4 * k):
        may_hit = search_items(users, size, k)[0][:, -1] <= threshold[users]
        users = group.broadcast_from_rank_zero(users[may_hit])
    score, item = search_items(users, len(item_emb), k + 1)
    item = order[item].masked_fill_(item < 0, -1)
    ranked = item.new_full((len(user_emb), k), -1).index_copy_(0, users, item[:, :k])
    # The search orders ties arbitrarily. A list is ranked again if it has a tie at the
    # cut or with a held-out item.
    row, rank = ((score[:, 1:] == score[:, :-1]) & (item[:, 1:] >= 0)).nonzero().T
    tied = users[row] << 32 | torch.stack([item[row, rank], item[row, rank + 1]])
    matters = (rank == k - 1) & (score[row, rank] <= threshold[users[row]])
    matters |= torch.isin(tied, held_out[0] << 32 | held_out[1]).any(0)
    if len(users := group.broadcast_from_rank_zero(users[row[matters]].unique())):
        ranked[users] = rank_all_items(scorer, sample.select_users(users), k)
    return ranked


def rank_sampled_items(
    score_pairs: PairScorer, sample: UserSample, item_count: int, k: int, negatives: int
) -> Tensor:
    """The top `k` of each user's held-out items and `negatives` distinct others.

    The others are the same in every call, and are all items if there are too few.
    """
    device, user_count = sample.users.device, len(sample.users)
    generator = torch.Generator(device).manual_seed(0)
    order = torch.randperm(item_count, generator=generator, device=device)
    known = torch.cat([sample.excluded, sample.held_out], dim=1)
    known[1] = order.argsort()[known[1]]
    sampler = NegativeSampler(known, user_count, item_count)
    negatives = min(negatives, item_count)
    step = torch.arange(negatives, device=device)

    ptr, perm = group_by(sample.held_out[0], user_count)
    user, item = pairs = sample.held_out[:, perm]
    score, ahead = score_pairs(pairs), torch.empty_like(user)
    positions = torch.arange(user_count, device=device).unsqueeze(1)
    for block in positions.split(max(1, (1 << 20) // negatives)):
        # Evenly spaced indices into shuffled items are distinct and equally likely.
        pool = sampler.num_unseen[block].clamp(min=negatives)
        start = torch.randint(1 << 62, pool.shape, generator=generator, device=device)
        drawn = sampler.nth(block, (step * pool + start % pool) // negatives)
        pairs = torch.stack([block.expand_as(drawn), order[drawn]])
        negative_score = score_pairs(pairs.flatten(1)).view_as(drawn)
        negative_score.masked_fill_(drawn < 0, -torch.inf)

        span = slice(int(ptr[block[0]]), int(ptr[block[-1] + 1]))
        row = user[span] - block[0]
        gap = negative_score[row] - score[span].unsqueeze(1)
        tied, column = (gap == 0).nonzero().T
        tied_items = torch.stack([pairs[1, row[tied], column], item[span][tied]])
        keys = compute_tie_keys(sample.users[user[span][tied]], tied_items)
        ahead[span] = (gap > 0).sum(1).index_add_(0, tied, (keys[0] < keys[1]).long())

    perm = (user * (negatives + 1) + ahead).argsort(stable=True)
    rank = ahead[perm] + torch.arange(len(user), device=device) - ptr[user]
    ranked = user.new_full((user_count, k), -1)
    return ranked.index_put_((user[rank < k], rank[rank < k]), item[perm][rank < k])
