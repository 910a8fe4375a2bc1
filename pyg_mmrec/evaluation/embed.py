import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import DivergenceError, InputError
from pyg_mmrec.nn.pair_heads import PairHead
from pyg_mmrec.scoring import EmbeddingScorer, HeadScorer, Scorer
from pyg_mmrec.utils import take


class Embedder:
    """Gives every module that returns ``(user_emb, item_emb)`` the same call.

    The module's ``forward`` may take no argument, or one, which gets the data without
    its held-out pairs. If it also takes ``users=None`` and ``items=None``, it is asked
    for just those rows.
    """

    def __init__(self, model: torch.nn.Module, data: HeteroData) -> None:
        parameters = inspect.signature(model.forward).parameters
        required = [
            name
            for name, p in parameters.items()
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        if len(required) > 1:
            raise InputError(
                f"{type(model).__name__}.forward needs {', '.join(required)}, but may "
                f"take only the data, and must return (user_emb, item_emb)"
            )
        self._model = model
        self._sizes = schema.sizes(data)
        takes_data = bool(required) or "data" in parameters
        self._data = schema.without_held_out(data) if takes_data else None

    def __call__(
        self, users: Tensor | None = None, items: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        args = [] if self._data is None else [self._data.to(get_device(self._model))]
        return embed_rows(self._model, self._sizes, users, items, *args)


def embed_rows(
    model: torch.nn.Module,
    sizes: tuple[int, int],
    users: Tensor | None,
    items: Tensor | None,
    *args: Any,
) -> tuple[Tensor, Tensor]:
    """Some rows of ``model(*args)``, which has `sizes` rows, or all rows for None."""
    rows, counts = {"users": users, "items": items}, list(sizes)
    if selects_rows := _selects_rows(type(model).forward):
        pairs = zip(counts, rows.values(), strict=True)
        counts = [count if index is None else len(index) for count, index in pairs]
    out = model(*args, **(rows if selects_rows else {}))
    is_pair = isinstance(out, tuple | list) and len(out) == 2
    if not is_pair or [x.shape for x in out] != [(n, out[0].size(-1)) for n in counts]:
        raise InputError(
            f"{type(model).__name__} must return (user_emb, item_emb), of one width "
            f"and with {counts[0]} and {counts[1]} rows"
        )
    return (
        (out[0], out[1]) if selects_rows else (take(out[0], users), take(out[1], items))
    )


@lru_cache
def _selects_rows(forward: Callable[..., Any]) -> bool:
    return {"users", "items"} <= inspect.signature(forward).parameters.keys()


def get_head(model: torch.nn.Module) -> PairHead | None:
    """What scores the model's embeddings, unless their inner product does."""
    head = getattr(model, "head", None)
    return head if isinstance(head, PairHead) else None


def get_scorer_class(model: torch.nn.Module) -> type[Scorer]:
    """The model's ``scorer_class``, or else the class that scores its embeddings."""
    default = EmbeddingScorer if get_head(model) is None else HeadScorer
    return getattr(model, "scorer_class", None) or default


def make_scorer(model: Any, data: HeteroData, users: Tensor | None = None) -> Scorer:
    """The scorer of the model's current weights, for all users or at least `users`."""
    if getattr(model, "scorer_class", None):
        return model.scorer_class(model.get_scorer_arrays())
    return make_embedding_scorer(*Embedder(model, data)(users), get_head(model), users)


def make_embedding_scorer(
    user_emb: Tensor, item_emb: Tensor, head: PairHead | None, users: Tensor | None
) -> Scorer:
    """`user_emb` has the rows of the ascending `users`, or for None of all users."""
    user_emb, item_emb = user_emb.detach().float(), item_emb.detach().float()
    if not (user_emb.norm(dim=1).max() * item_emb.norm(dim=1).max()).isfinite():
        raise DivergenceError("the model's scores are not finite")
    arrays: dict[str, Any] = {"user": user_emb, "item": item_emb.T}
    if users is not None:
        arrays["user_index"] = users.numpy(force=True)
    if head is None:
        return EmbeddingScorer(arrays)
    arrays |= {f"head.{key}": x for key, x in head.state_dict().items()}
    return HeadScorer(arrays, head)


@contextmanager
def set_eval_mode(model: torch.nn.Module) -> Iterator[None]:
    """Turns off training and gradients for a block."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def get_device(model: torch.nn.Module) -> torch.device:
    """The device of a model's tensors."""
    tensors = [*model.parameters(), *model.buffers()]
    return tensors[0].device if tensors else torch.device("cpu")
