"""The users that an evaluation scores: all, or on large data a fixed sample."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pyg_mmrec.evaluation.embed import get_scorer_class

_MAX_INNER_PRODUCTS = 1 << 34  # About half a minute on two cores.
_MAX_VALIDATION_USERS = 10_000


class UserSample(NamedTuple):
    """Users in ascending order, and their pairs as ``(position in users, item)``."""

    users: Tensor
    held_out: Tensor
    excluded: Tensor

    @classmethod
    def from_pairs(
        cls, held_out: Tensor, excluded: Tensor, user_count: int, size: int | None
    ) -> Self:
        """At most `size` users with held-out items, the same ones in every call."""
        is_scored = held_out[0].bincount(minlength=user_count) > 0
        users = is_scored.nonzero().flatten()
        if size is not None and size < len(users):
            generator = torch.Generator().manual_seed(1)
            order = torch.randperm(user_count, generator=generator).to(users.device)
            users = order[is_scored[order]][:size].sort().values
        pairs = (select_user_pairs(x, users, user_count) for x in (held_out, excluded))
        return cls(users, *pairs)

    def select_users(self, positions: Tensor) -> Self:
        pairs = (select_user_pairs(x, positions, len(self.users)) for x in self[1:])
        return type(self)(self.users[positions], *pairs)

    def split_users(self, block_size: int) -> Iterator[Self]:
        if block_size >= len(self.users):
            return iter([self])
        positions = torch.arange(len(self.users), device=self.users.device)
        return map(self.select_users, positions.split(block_size))

    def get_held_out_pairs(self) -> Tensor:
        """The held-out pairs with the data's user indices, on the CPU."""
        return torch.stack([self.users[self.held_out[0]], self.held_out[1]]).cpu()

    def to(self, device: torch.device) -> Self:
        return type(self)(*(x.to(device) for x in self))


def select_user_pairs(pairs: Tensor, users: Tensor, user_count: int) -> Tensor:
    """The pairs of `users`, with each user replaced by its position in `users`."""
    position = users.new_full((user_count,), -1)
    position[users] = torch.arange(len(users), device=users.device)
    pairs = torch.stack([position[pairs[0]], pairs[1]])
    return pairs if len(users) == user_count else pairs[:, pairs[0] >= 0]


def compute_user_sample_size(model: torch.nn.Module, num_items: int, split: str) -> int:
    """For how many users all items can be ranked in about the same time on any data."""
    cost = get_scorer_class(model).relative_cost
    size = _MAX_INNER_PRODUCTS // (cost * num_items)
    if split != "test":
        size = min(size // 4, _MAX_VALIDATION_USERS)
    return max(size, 4000 if cost == 1 else 2000 if cost <= 16 else 200)
