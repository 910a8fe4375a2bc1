"""Weighted graphs as ``(edge_index, edge_weight)``, where ``A[target, source]``."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_mmrec.utils.pattern import check_range

Graph = tuple[Tensor, Tensor]


def to_plain_tensor(x: Tensor) -> Tensor:
    """`x` without the metadata of an `EdgeIndex`."""
    return x.as_tensor() if isinstance(x, EdgeIndex) else x


def to_plain_index(edge_index: Tensor) -> Tensor:
    return to_plain_tensor(edge_index).long()


def normalize_graph(edge_index: Tensor, edge_weight: Tensor, num_nodes: int) -> Graph:
    r""":math:`D^{-1/2} A D^{-1/2}`, with :math:`D` the sums over incoming edges.

    Values and gradients stay finite where a degree is zero.
    """
    source, target = edge_index
    check_range(edge_index, num_nodes)
    degree = edge_weight.new_zeros(num_nodes).index_add_(0, target, edge_weight)
    scale = degree.where(degree != 0, torch.inf).rsqrt()
    scale = scale.index_select(0, source) * scale.index_select(0, target)
    return edge_index, edge_weight * scale


def add_graphs(edge_indices: Sequence[Tensor], weight: Tensor, num_nodes: int) -> Graph:
    """The sum of graphs with weights concatenated in `weight`, sorted by target."""
    return sum_edges(*unite_edges(edge_indices, num_nodes), weight)


def sum_edges(edge_index: Tensor, slot: Tensor, weight: Tensor) -> Graph:
    """Adds up `weight` on the result of :func:`unite_edges`."""
    return edge_index, weight.new_zeros(edge_index.size(1)).index_add_(0, slot, weight)


def unite_edges(
    edge_indices: Sequence[Tensor], num_nodes: int
) -> tuple[Tensor, Tensor]:
    """The distinct edges, by target and source, and each input edge's index in them."""
    edges = torch.cat(list(edge_indices), dim=1).long()
    check_range(edges, num_nodes)
    keys, slot = (edges[1] * num_nodes + edges[0]).unique(return_inverse=True)
    return edges.new_empty(2, len(keys)).scatter_(1, slot.expand(2, -1), edges), slot
