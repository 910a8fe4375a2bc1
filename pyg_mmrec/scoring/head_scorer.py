"""Scores embeddings with the network of NCF or DCN, stored as ``head.KEY``."""

from typing import Any

import numpy as np

from pyg_mmrec.errors import InputError
from pyg_mmrec.scoring.arrays import Arrays, get_prefixed
from pyg_mmrec.scoring.embedding_scorer import EmbeddingScorer

_BLOCK_ITEMS = 1024  # Keeps the network's activations in the cache.


class HeadScorer(EmbeddingScorer):
    """`head` is a :class:`~pyg_mmrec.nn.PairHead`, or by default the stored one."""

    relative_cost = 256

    def __init__(self, arrays: Arrays, head: Any = None) -> None:
        super().__init__(arrays)
        self.head = _StoredHead(get_prefixed(arrays, "head")) if head is None else head

    def get_vectors(self, side: str) -> np.ndarray:
        if side == "user":
            raise InputError(
                "this model scores with a network, so a search by its users' vectors "
                "would not find their recommendations: export only the items"
            )
        return super().get_vectors(side)


class _StoredHead:
    """``NCFHead.table`` and ``DCNHead.table`` in NumPy, from a state dict."""

    def __init__(self, state: Arrays) -> None:
        self.state = state

    def table(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        state, width = self.state, len(self.state["bias"])
        weights = state["lin_user.weight"], state["lin_item.weight"]
        hidden_weight = np.ascontiguousarray(state["mlp.1.weight"].T)
        users = users @ weights[0].T
        scores = np.empty((len(users), len(items)), np.float32)
        for start in range(0, len(items), _BLOCK_ITEMS):
            block = items[start : start + _BLOCK_ITEMS] @ weights[1].T
            out = scores[:, start : start + _BLOCK_ITEMS]
            for row, user in enumerate(users[:, :width] + state["bias"]):
                x = user + block[:, :width]
                x = np.maximum(x, 0, out=x) @ hidden_weight
                x += state["mlp.1.bias"]
                out[row] = np.maximum(x, 0, out=x) @ state["mlp.3.weight"][0]
            out += state["mlp.3.bias"]
            if "cross_bias" in state:
                cross_weight = np.hstack(weights)[width + 1 :]
                offsets = (state["cross_bias"].cumsum(0) * cross_weight).sum(1)
                dots = users.T[width:, :, None] + block.T[width:, None]
                multiple = 1 + dots[0]
                for dot, offset in zip(dots[1:-1], offsets, strict=False):
                    multiple = multiple * (1 + dot) + offset
                out += multiple * dots[-1] + offsets[-1]
        return scores
