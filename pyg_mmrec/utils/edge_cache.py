"""Sorts edges by target, and caches the result for edges that are constant."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj
from torch_geometric.utils import to_edge_index

from pyg_mmrec.utils.graph import to_plain_index
from pyg_mmrec.utils.pattern import Pattern, sort_entries, take
from pyg_mmrec.utils.private_api import get_coo_indices, get_coo_values, get_version

_Sorted = tuple[EdgeIndex, Tensor | None]  # The edges, and their permutation if any.

_MIN_ORDER_CHECK_EDGES = 1 << 14  # Below it, sorting is as fast as the check.

_sorted_edges = WeakIdKeyDictionary()  # edges -> {(version, size, flip): _Sorted}
_patterns = WeakIdKeyDictionary()  # sorted edge_index -> its Pattern


def declare_constant(edge_index: Tensor) -> None:
    """Enables caching of a plain tensor's sorted form, as for an `EdgeIndex`."""
    if not torch.compiler.is_compiling():
        _sorted_edges.setdefault(edge_index, {})


def is_constant(edge_index: Tensor) -> bool:
    """Whether the sorted form is cached between calls."""
    return isinstance(edge_index, EdgeIndex) or edge_index in _sorted_edges


def sort_by_target(
    edge_index: Tensor, edge_weight: Tensor | None, size: tuple[int, int], flip: bool
) -> tuple[EdgeIndex, Tensor | None]:
    """Sorts edges into the one form for which PyG fuses message and aggregation.

    `size` counts the sources and the targets. With `flip`, row 0 holds the targets.
    """
    if is_constant(edge_index):
        out, perm = _sort_with_cache(edge_index, lambda: edge_index, size, flip)
    else:
        check_order = edge_index.size(1) > _MIN_ORDER_CHECK_EDGES
        out, perm = _sort_edges(edge_index, size, flip, check_order)
    return out, None if edge_weight is None else take(edge_weight.flatten(), perm)


def sort_sparse_matrix(adj_t: Adj, summed: bool) -> tuple[EdgeIndex, Tensor | None]:
    """Like :func:`sort_by_target`, for a sparse matrix ``[target, source]``.

    With `summed`, duplicate edges are allowed, so the matrix is not coalesced.
    """
    if not isinstance(adj_t, Tensor):
        owner, value = adj_t.storage, adj_t.storage.value()
    elif adj_t.is_sparse and summed and not adj_t.requires_grad:
        owner, value = adj_t, get_coo_values(adj_t)
    else:
        owner = adj_t = adj_t.coalesce() if adj_t.is_sparse else adj_t
        value = adj_t.values()
    if value is not None and value.dim() != 1:
        raise ValueError("Expected a sparse matrix with one number in each entry")
    size = adj_t.size(1), adj_t.size(0)
    out, perm = _sort_with_cache(owner, lambda: _get_edge_index(adj_t), size, flip=True)
    return out, None if value is None else take(value, perm)


def get_pattern(edge_index: EdgeIndex) -> Pattern:
    """The pattern ``[target, source]`` of edges that are sorted by target."""
    if (pattern := _patterns.get(edge_index)) is not None:
        return pattern
    size = edge_index.get_sparse_size()
    return _patterns[sort_by_target(edge_index, None, size, flip=False)[0]]


def _get_edge_index(adj_t: Adj) -> Tensor:
    if isinstance(adj_t, Tensor) and adj_t.layout == torch.sparse_coo:
        return get_coo_indices(adj_t)  # PyG would modify and detach the matrix.
    return to_edge_index(adj_t)[0]


def _sort_with_cache(
    owner: Any, edges: Callable[[], Tensor], size: tuple[int, int], flip: bool
) -> _Sorted:
    """Sorts `edges`, and caches the result until `owner` is modified or freed."""
    if isinstance(owner, Tensor) and owner.is_inference():  # It has no version.
        return _sort_edges(edges(), size, flip)
    key = get_version(owner), size, flip
    if key not in _sorted_edges.get(owner, ()):
        with torch.inference_mode(False):  # A later call may need gradients.
            _sorted_edges[owner] = {key: _sort_edges(edges(), size, flip)}
    return _sorted_edges[owner][key]


def _sort_edges(
    edge_index: Tensor, size: tuple[int, int], flip: bool, check_order: bool = True
) -> _Sorted:
    """With `check_order`, sorted edges are shared instead of copied."""
    edges, perm = to_plain_index(edge_index), None
    source, target = edges.unbind()[:: -1 if flip else 1]
    if check_order and (target[1:] >= target[:-1]).all():
        # Detached, or the cache's value would keep its own key alive.
        edges = edges.flip(0) if flip else edges.detach().contiguous()
        pattern = Pattern.of_sorted(edges[1], edges[0], size[::-1])
    else:
        ptr, perm, edges = sort_entries(target, source, size[::-1])
        source, target = edges.unbind()
        pattern = Pattern(ptr, target, source, size[0])
    out = EdgeIndex(edges, sparse_size=size, sort_order="col")
    _patterns[out] = pattern
    return out, perm
