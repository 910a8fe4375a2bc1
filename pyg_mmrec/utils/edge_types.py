"""The user-item edges in any :class:`HeteroData`, and in ``RandomLinkSplit``'s."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec.errors import InputError
from pyg_mmrec.utils.graph import to_plain_index

type EdgeType = tuple[str, str, str]


def find_interaction_type(data: HeteroData) -> EdgeType:
    """The edge type from users to items.

    If `data` has only an edge type that ends at ``"user"``, this is its reverse.
    """
    types = [t for t, s in data.edge_items() if t[0] != t[2] and "edge_index" in s]
    if "interaction_type" in data:
        selected = tuple(data.interaction_type)  # `data.to` makes a list of it.
        if selected not in types:
            raise InputError(f"data.interaction_type is {selected}, not one of {types}")
        types = [selected]
    if not types:
        raise InputError("the data has no edge_index between two node types")
    preferences: list[Callable[[EdgeType], object]] = [
        lambda t: t == ("user", "interacts", "item"),
        lambda t: "user" in t[::2],
        lambda t: find_label_key(data[t]),
        lambda t: not t[1].startswith("rev_"),
        lambda t: t[0] == "user",
    ]
    for is_preferred in preferences:
        types = list(filter(is_preferred, types)) or types
    if len(types) > 1:
        raise InputError(
            f"the interactions could be {' or '.join(map(str, types))}: select the "
            f"edge type from users to items, as in data.interaction_type = {types[0]}"
        )
    return reverse_edge_type(types[0]) if types[0][2] == "user" else types[0]


def reverse_edge_type(edge_type: EdgeType) -> EdgeType:
    """The reverse as ``ToUndirected`` names it."""
    source, name, target = edge_type
    return target, name[4:] if name.startswith("rev_") else f"rev_{name}", source


def find_label_key(store: Mapping[str, Tensor]) -> str | None:
    """The key, such as ``edge_label``, under which ``RandomLinkSplit`` put labels."""
    if "input_id" in store:  # A link loader's batch, whose labels are not a split.
        return None
    keys = (k for k in store if f"{k}_index" in store and not k.startswith("neg_"))
    return next(keys, None)


def delete_labels(store: Any) -> None:
    if key := find_label_key(store):
        for name in key, key.replace("pos_", "neg_", 1):
            del store[name], store[f"{name}_index"]


def unpack_outputs(data: Any) -> Sequence[HeteroData]:
    """One ``HeteroData``, or the three outputs of ``RandomLinkSplit``."""
    if isinstance(data, HeteroData):
        return [data]
    if isinstance(data, tuple | list) and len(data) == 3:
        return [unpack_outputs(output)[0] for output in data]
    raise InputError(f"expected one or three HeteroData, got {type(data).__name__}")


def read_link_split(stores: Sequence[Any]) -> tuple[list[Tensor], Tensor]:
    """The positive pairs of each output's store, and the training edges with label 0.

    The first store is the training output. A repeated pair stays in its first part.
    """
    counts = [store.edge_index.size(1) for store in stores]
    if stores[1:] and (counts != sorted(counts) or None in map(find_label_key, stores)):
        raise InputError(
            "expected the (train, val, test) outputs of a RandomLinkSplit whose "
            "edge_types has the edge type from users to items"
        )
    train = to_plain_index(stores[0].edge_index)
    (positives, negatives), disliked = _read_labels(stores[0]), train[:, :0]
    if not torch.equal(positives, train):
        # A sampled negative is never an edge, so an edge with label 0 is a dislike.
        is_disliked = contains_pairs(negatives, train)
        is_disliked &= ~contains_pairs(positives, train)
        disjoint = positives[:, ~contains_pairs(train, positives)]
        disliked = train[:, is_disliked]
        train = torch.cat([train[:, ~is_disliked], disjoint], dim=1)
    splits = [train]
    for store in stores[1:]:
        pairs = _read_labels(store)[0].unique(dim=1)
        splits.append(pairs[:, ~contains_pairs(torch.cat(splits, dim=1), pairs)])
    return splits, disliked


def _read_labels(store: Any) -> tuple[Tensor, Tensor]:
    """The pairs whose label is above 0, and the others. Without labels, all edges."""
    key = find_label_key(store)
    index = to_plain_index(store[f"{key}_index" if key else "edge_index"])
    label = store.get(key or "edge_label")
    if label is None or len(label) != index.size(1):
        return index, index[:, :0]
    is_positive = (label > 0).any(1) if label.dim() == 2 else label > 0
    return index[:, is_positive], index[:, ~is_positive]


def contains_pairs(pairs: Tensor, queries: Tensor) -> Tensor:
    """Whether each column of `queries` is a column of `pairs`."""
    pairs, queries = to_plain_index(pairs), to_plain_index(queries)
    return torch.isin(queries[0] << 32 | queries[1], pairs[0] << 32 | pairs[1])


def restrict_parallel_edges(
    data: HeteroData, edge_type: EdgeType, train: Tensor, held_out: list[Tensor]
) -> None:
    """Removes held-out pairs from the other edge types between users and items.

    The reverse of `edge_type` becomes the reverse of `train`. It is recognized by the
    prefix ``rev_``, or as the only other type if it has all edges of `edge_type`.
    """
    others = [t for t in data.edge_types if set(t[::2]) == set(edge_type[::2])]
    others = [t for t in others if t != edge_type and "edge_index" in data[t]]
    for other in others:
        store, is_flipped = data[other], other[0] != edge_type[0]
        pairs = to_plain_index(store.edge_index)
        pairs = pairs.flip(0) if is_flipped else pairs
        if other == reverse_edge_type(edge_type) or (
            is_flipped
            and len(others) == 1
            and contains_pairs(pairs, data[edge_type].edge_index).all()
        ):
            if pairs.shape != train.shape or not contains_pairs(train, pairs).all():
                store.clear()
                store.edge_index = train.flip(0)
        elif held_out:
            is_kept = ~contains_pairs(torch.cat(held_out, dim=1), pairs)
            store.update(data.edge_subgraph({other: is_kept})[other])
        delete_labels(store)
