import torch
from torch import Tensor


class NegativeSampler:
    """Draws for each user, uniformly, an item that the user has not interacted with.

    A draw is exact and takes one binary search, whatever the user's degree.

    Args:
        edge_index: The ``(user, item)`` pairs that are never drawn.
        num_users: The number of users.
        num_items: If given, every item can be drawn. By default only items with some
            interaction are, so that cold items are not trained as negatives only.
    """

    def __init__(
        self, edge_index: Tensor, num_users: int, num_items: int | None = None
    ) -> None:
        edge_index = edge_index.long()
        if num_items is None:
            self.items, position = edge_index[1].unique(return_inverse=True)
        else:
            position = edge_index[1]
            self.items = torch.arange(num_items, device=position.device)
        key = (edge_index[0] * len(self.items) + position).unique()
        user = key // len(self.items)
        degree = user.bincount(minlength=num_users)
        self.num_unseen = len(self.items) - degree
        self._start = degree.cumsum(0) - degree
        # Per user, the number of unseen items that come before each seen one.
        seen_rank = torch.arange(len(key), device=key.device) - self._start[user]
        self._gaps = key - seen_rank

    def __call__(
        self, user: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        """One item for each entry of `user`, or -1 if that user has seen them all."""
        draw = torch.randint(
            1 << 62, user.shape, generator=generator, device=user.device
        )
        return self.nth(user, draw % self.num_unseen[user].clamp(min=1))

    def nth(self, user: Tensor, rank: Tensor) -> Tensor:
        """Each user's unseen item number `rank`, or -1 if there are not that many."""
        user = user.long()
        end = torch.searchsorted(self._gaps, user * len(self.items) + rank, right=True)
        position = (rank + end - self._start[user]).clamp_(max=len(self.items) - 1)
        return self.items[position].masked_fill_(rank >= self.num_unseen[user], -1)
