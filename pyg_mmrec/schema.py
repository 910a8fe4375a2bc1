"""The layout of interactions and modalities in a :class:`HeteroData`.

``data[INTERACTS].edge_index`` holds only the training pairs, so a graph built from it
cannot leak. The held-out pairs are ``val_edge_index`` and ``test_edge_index``. Every
function here also accepts what :func:`to_interaction_data` accepts.
"""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import bipartite_subgraph

from pyg_mmrec.errors import InputError
from pyg_mmrec.utils import edge_types
from pyg_mmrec.utils.graph import to_plain_index

INTERACTS = ("user", "interacts", "item")
PARTS = {"train": "edge_index", "val": "val_edge_index", "test": "test_edge_index"}
HIDDEN = "hidden_edge_index"
FEATURES, NEIGHBORS = "_feat", "_knn"
LARGE_PAIRS, LARGE_ITEMS = 1_000_000, 50_000
_OTHER_PAIRS = (PARTS["val"], PARTS["test"], HIDDEN)
_SIDES = INTERACTS[::2]
_TEXT_KEYS = ("ids", "titles", "pictures")


class InteractionData(HeteroData):
    """A :class:`HeteroData` whose subgraphs and batches hold training pairs alone.

    PyG renumbers only ``edge_index`` and tensors on nodes, and copies the rest. Here
    IDs and titles follow their nodes, and the held-out pairs, the hidden pairs and the
    events are removed. :func:`induce_subgraph` keeps the pairs.
    """

    def __getitem__(self, key: Any) -> Any:
        """``"user"``, ``"item"`` and ``INTERACTS`` stand for the data's own types."""
        if (edge_type := getattr(self, "interaction_type", None)) is not None:
            names = {"user": edge_type[0], "item": edge_type[2]}
            names = {k: name for k, name in names.items() if k not in self.node_types}
            if key == INTERACTS:
                key = tuple(edge_type)
            elif isinstance(key, str):
                key = names.get(key, key)
            elif len(key) == 3:
                key = names.get(key[0], key[0]), key[1], names.get(key[2], key[2])
        return super().__getitem__(key)

    def to_homogeneous(self, *args: Any, **kwargs: Any) -> Data:
        return HeteroData.to_homogeneous(self.subgraph({}), *args, **kwargs)

    def subgraph(self, subset_dict: dict[str, Tensor]) -> Self:
        data = super().subgraph(subset_dict)
        data._restrict_to_nodes(subset_dict)
        return data

    def set_value_dict(self, key: str, value_dict: Any) -> Self:
        # The one call that PyG's node and link loaders make on each finished batch.
        if key == "num_sampled_nodes":
            self._restrict_to_nodes(self.collect("n_id", allow_empty=True))
        return super().set_value_dict(key, value_dict)

    def _restrict_to_nodes(self, subset_dict: Mapping[str, Tensor]) -> None:
        for node_type, store in self.node_items():
            subset = subset_dict.get(node_type)
            for key in _TEXT_KEYS:
                # A pandas index. PyG itself selects from tensors and arrays.
                if subset is not None and hasattr(store.get(key), "get_indexer"):
                    store[key] = store[key][subset.numpy(force=True)]
        del self.events, self.removed_item_pairs, self.split_node_count
        for store in self.edge_stores:
            for key in _OTHER_PAIRS:
                if key in store:
                    del store[key]
                    self.has_lost_held_out = True


def to_interaction_data(data: Any) -> HeteroData:
    """Converts a ``HeteroData``, or the three outputs of ``RandomLinkSplit``.

    The result is a shallow copy that keeps the node and edge type names. Converted data
    is returned as it is. A single output counts as the training output.
    """
    if (
        isinstance(data, InteractionData)
        and (INTERACTS in data.edge_types or "interaction_type" in data)
        and not edge_types.find_label_key(data[INTERACTS])
    ):
        return data
    outputs = list(map(_copy_as_interaction_data, edge_types.unpack_outputs(data)))
    data, stores = outputs[0], [output[INTERACTS] for output in outputs]
    splits, disliked = edge_types.read_link_split(stores)
    found = _get_stored_parts(data) | dict(zip(PARTS, splits, strict=False))
    edge_types.delete_labels(stores[0])
    if disliked.numel():
        stores[0][HIDDEN] = disliked
    for part_pairs in found.values():
        _check_indices(part_pairs, sizes(data))
    set_parts(data, found)
    return data


def _copy_as_interaction_data(data: HeteroData) -> HeteroData:
    edge_type, data = edge_types.find_interaction_type(data), copy.copy(data)
    object.__setattr__(data, "__class__", InteractionData)
    if edge_type not in data.edge_types:  # The edges run from items to users.
        for key, value in data[edge_types.reverse_edge_type(edge_type)].items():
            is_index = key.endswith("_index")
            data[edge_type][key] = to_plain_index(value).flip(0) if is_index else value
    if edge_type != INTERACTS or "interaction_type" in data:
        data.interaction_type = edge_type
    return data


def set_parts(data: HeteroData, pairs_by_part: Mapping[str, Tensor]) -> None:
    """Stores a split in converted `data`, and removes held-out pairs from other types.

    If the training pairs change, their edge attributes are deleted.
    """
    store, train = data[INTERACTS], pairs_by_part["train"]
    held_out = [p for part, p in pairs_by_part.items() if part != "train"]
    if held_out:
        data.split_node_count = sum(sizes(data))
    edge_type = edge_types.find_interaction_type(data)
    edge_types.restrict_parallel_edges(data, edge_type, train, held_out)
    if not torch.equal(train, to_plain_index(store.edge_index)):
        for key in set(store) - {HIDDEN}:
            del store[key]
    store.update({PARTS[part]: p for part, p in pairs_by_part.items()})


def induce_subgraph(data: HeteroData, subset_dict: dict[str, Tensor]) -> HeteroData:
    """Like ``data.subgraph``, and also renumbers the held-out and hidden pairs."""
    data = to_interaction_data(data)
    check_held_out_kept(data)
    out, store = data.subgraph(subset_dict), data[INTERACTS]
    del out.has_lost_held_out
    node_types = edge_types.find_interaction_type(data)[::2]
    subsets = tuple(
        subset_dict.get(node_type, torch.arange(size))
        for node_type, size in zip(node_types, sizes(data), strict=True)
    )
    for key in _OTHER_PAIRS:
        if key in store:
            out[INTERACTS][key], _ = bipartite_subgraph(
                subsets, store[key].long(), relabel_nodes=True, size=sizes(data)
            )
    return out


def check_held_out_kept(data: HeteroData) -> None:
    """Refuses data whose nodes were renumbered after the split."""
    data = edge_types.unpack_outputs(data)[0]
    has_shrunk = sum(sizes(data)) < getattr(data, "split_node_count", 0)
    if has_shrunk or "has_lost_held_out" in data:
        raise InputError(
            "PyG's subgraphs, batches and node filters renumber only training pairs: "
            "schema.induce_subgraph(data, subset_dict) keeps the held-out pairs too"
        )


def make_data(
    edge_index: Tensor,
    num_users: int,
    num_items: int,
    x_dict: Mapping[str, Tensor] | None = None,
    graph_dict: Mapping[str, tuple[Tensor, Tensor]] | None = None,
    time: Tensor | None = None,
) -> HeteroData:
    """Unsplit data from ``(user, item)`` pairs and item modalities."""
    _check_indices(edge_index, (num_users, num_items))
    data = InteractionData()
    data["user"].num_nodes, data["item"].num_nodes = num_users, num_items
    data[INTERACTS].edge_index = edge_index.long()
    if time is not None:
        data[INTERACTS].time = time
    for name, x in (x_dict or {}).items():
        if len(x) != num_items:
            raise InputError(f"'{name}' has {len(x)} rows for {num_items} items")
        data["item"][name + FEATURES] = x
    for name, (neighbors, cosine) in (graph_dict or {}).items():
        store = data["item", name + NEIGHBORS, "item"]
        store.edge_index, store.cosine = neighbors, cosine
    return data


def _check_indices(edge_index: Tensor, node_counts: tuple[int, int]) -> None:
    for side, index, size in zip(_SIDES, edge_index, node_counts, strict=True):
        if index.numel() and not 0 <= index.min() <= index.max() < size:
            raise InputError(f"{side} ids must lie between 0 and {size - 1}")


def _get_node_store(data: HeteroData, side: str) -> Any:
    """The store of ``"user"`` or ``"item"``, without converting the pairs."""
    data = edge_types.unpack_outputs(data)[0]
    node_type = edge_types.find_interaction_type(data)[2 * _SIDES.index(side)]
    if node_type not in data.node_types or not data[node_type].can_infer_num_nodes:
        raise InputError(f"set data[{node_type!r}].num_nodes: it cannot be inferred")
    return data[node_type]


def sizes(data: HeteroData) -> tuple[int, int]:
    """The numbers of users and items."""
    users, items = (_get_node_store(data, side) for side in _SIDES)
    return users.num_nodes, items.num_nodes


def is_large(data: HeteroData) -> bool:
    """Whether the exact algorithms, whose time is quadratic, would be too slow."""
    return parts(data)["train"].size(1) > LARGE_PAIRS or sizes(data)[1] > LARGE_ITEMS


def ids(data: HeteroData, side: str) -> np.ndarray:
    """The original IDs of ``"user"`` or ``"item"`` as text, by default row numbers."""
    store = _get_node_store(data, side)
    return _to_text_array(store.get("ids", np.arange(store.num_nodes)))


def titles(data: HeteroData) -> np.ndarray:
    """The items' titles, with ``""`` for one that is unknown."""
    return _get_item_text(data, "titles")


def pictures(data: HeteroData) -> np.ndarray:
    """The paths of the items' images, with ``""`` for an item that has none."""
    return _get_item_text(data, "pictures")


def _get_item_text(data: HeteroData, key: str) -> np.ndarray:
    store = _get_node_store(data, "item")
    return _to_text_array(store.get(key, np.full(store.num_nodes, "", dtype=object)))


def _to_text_array(values: Any) -> np.ndarray:
    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    return array if array.dtype == object else array.astype(str).astype(object)


def parts(data: HeteroData) -> dict[str, Tensor]:
    """The pairs of those of ``train``, ``val`` and ``test`` that `data` has."""
    return _get_stored_parts(to_interaction_data(data))


def _get_stored_parts(data: HeteroData) -> dict[str, Tensor]:
    store = data[INTERACTS]
    return {p: to_plain_index(store[key]) for p, key in PARTS.items() if key in store}


def pairs(data: HeteroData, part: str = "train") -> Tensor:
    """The ``(user, item)`` pairs of one part, which must not be empty."""
    found = parts(data).get(part)
    if part != "train":
        check_held_out_kept(data)
    if found is None or found.numel() == 0:
        raise InputError(f"the data has no '{part}' interactions")
    return found


def get_hidden_pairs(data: HeteroData) -> Tensor:
    """The ``(user, item)`` pairs that were read but filtered, with shape ``[2, n]``.

    They are in no part of the split, and are never recommended to their user.
    """
    store = to_interaction_data(data)[INTERACTS]
    return store.get(HIDDEN, to_plain_index(store.edge_index)[:, :0]).long()


def get_removed_item_pairs(data: HeteroData) -> tuple[np.ndarray, np.ndarray]:
    """The user indices and item IDs of filtered events whose item `data` lacks."""
    data = edge_types.unpack_outputs(data)[0]
    if "removed_item_pairs" not in data:
        return np.empty(0, np.int64), np.empty(0, object)
    table = data.removed_item_pairs
    return table["user"].to_numpy(), table["item"].to_numpy()


def features(data: HeteroData) -> dict[str, Tensor]:
    """The item features by modality: the layers' ``x_dict``.

    Without a ``NAME_feat`` attribute, a matrix ``x`` is the modality ``"x"``.
    """
    store = _get_node_store(data, "item")
    x_dict = {k.removesuffix(FEATURES): store[k] for k in store if k.endswith(FEATURES)}
    if x_dict or not isinstance(x := store.get("x"), Tensor) or x.dim() != 2:
        return x_dict
    return {"x": x.to_dense() if x.dtype == torch.half else x.to_dense().float()}


def neighbor_graphs(data: HeteroData) -> dict[str, tuple[Tensor, Tensor]]:
    """The precomputed neighbour graphs by modality: the layers' ``graph_dict``."""
    return {
        relation.removesuffix(NEIGHBORS): (store.edge_index.long(), store.cosine)
        for (_, relation, _), store in edge_types.unpack_outputs(data)[0].edge_items()
        if relation.endswith(NEIGHBORS)
    }


def in_channels(data: HeteroData) -> dict[str, int | None]:
    """The layers' ``in_channels``, with ``None`` for a graph with no features."""
    widths = {name: x.size(1) for name, x in features(data).items()}
    return {**dict.fromkeys(neighbor_graphs(data)), **widths}


def without_held_out(data: HeteroData) -> HeteroData:
    """A shallow copy that a model may see."""
    data = copy.copy(to_interaction_data(data))
    set_parts(data, parts(data))
    del data[INTERACTS][PARTS["val"]], data[INTERACTS][PARTS["test"]]
    del data.events
    return data


def first_occurrences(edge_index: Tensor) -> Tensor:
    """The index of each distinct pair's first occurrence, sorted by user and item."""
    # In place and in NumPy, whose sort is faster and which allocates huge pages.
    user, item = edge_index.long().numpy(force=True)
    key, bits = user * (item.max() + 1), len(user).bit_length()
    key += item
    if key.max() >> (63 - bits):
        key, perm = (x.numpy() for x in torch.from_numpy(key).sort(stable=True))
    else:  # The low bits of each key can hold its index.
        perm = np.arange(len(key))
        key <<= bits
        key |= perm
        key.sort()
        np.bitwise_and(key, (1 << bits) - 1, out=perm)
        key >>= bits
    is_first = np.append(True, key[1:] != key[:-1])
    return torch.from_numpy(perm[is_first]).to(edge_index.device)
