"""The items' content as one graph, with each modality weighted by the data."""

from typing import NamedTuple

import torch
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.models.setting_types import SearchRange
from pyg_mmrec.transforms import CO_INTERACTS, CoInteractionGraph
from pyg_mmrec.utils import Graph, add_graphs, knn_graph, normalize_graph, trim_graph
from pyg_mmrec.utils.distributed import get_job_group
from pyg_mmrec.utils.principal import whiten

_SEARCH_RANK = 256
_SAMPLED_PAIRS, _SAMPLED_EDGES = 1 << 20, 1 << 21


class ContentGraph(NamedTuple):
    """Frozen neighbour graphs: undirected, unweighted, without loops, and normalised.

    Attributes:
        parts: Each modality's graph, times its share, with 32-bit indices.
        shares: In proportion to how much more often than chance the modality's
            neighbours have a user in common.
        edge_weight: From 0 to 1, how much of that overlap is not chance.
    """

    parts: dict[str, Graph]
    shares: dict[str, float]
    edge_weight: float

    def sum_parts(self, num_items: int) -> Graph:
        """The sum of the parts."""
        edges, weights = zip(*self.parts.values(), strict=True)
        return add_graphs([x.long() for x in edges], torch.cat(weights), num_items)


def resolve_exact_search(data: HeteroData, large: bool | None) -> bool | None:
    """`exact` for a kNN search: None, unless `large` contradicts the data's size."""
    return None if large in (None, schema.is_large(data)) else not large


def get_neighbor_search_space(data: HeteroData) -> dict[str, SearchRange]:
    """The range of `k`, unless a ready graph fixes it or no modality has features."""
    is_free = schema.features(data) and not schema.neighbor_graphs(data)
    return {"k": SearchRange(5, 40, log=True)} if is_free else {}


def build_content_graph(
    data: HeteroData, k: int, large: bool | None = None
) -> ContentGraph:
    """Joins each item to its `k` - 1 nearest others in each modality."""
    num_items, exact = schema.sizes(data)[1], resolve_exact_search(data, large)
    graphs = {
        m: _build_neighbor_graph(data, m, k, exact) for m in schema.in_channels(data)
    }
    if not graphs:
        return ContentGraph({}, {}, 0.0)
    # Only ratios matter, so on large data a sample of users and edges suffices.
    pairs = schema.pairs(data)
    group = pairs[0] % (pairs.size(1) // _SAMPLED_PAIRS + 1)
    pairs = pairs[:, group == group[0]]
    sample = schema.make_data(pairs, *schema.sizes(data))
    source, target = CoInteractionGraph()(sample)[CO_INTERACTS].edge_index
    joined, generator = source * num_items + target, torch.Generator().manual_seed(0)
    overlap, excess = {}, {}
    for name, (edges, _) in graphs.items():
        source, target = edges[:, :: edges.size(1) // _SAMPLED_EDGES + 1]
        order = torch.randperm(len(source), generator=generator)
        overlap[name], chance = (
            int(torch.isin(ends * num_items + target, joined).sum()) / max(len(ends), 1)
            for ends in (source, source[order])
        )
        excess[name] = max(overlap[name] - chance, 1e-9)
    shares = {name: value / sum(excess.values()) for name, value in excess.items()}
    return ContentGraph(
        {
            name: (edges.int(), weight * shares[name])
            for name, (edges, weight) in graphs.items()
        },
        shares,
        sum(shares[name] * excess[name] / (overlap[name] or 1) for name in graphs),
    )


def _build_neighbor_graph(
    data: HeteroData, name: str, k: int, exact: bool | None
) -> Graph:
    num_items, ready = schema.sizes(data)[1], schema.neighbor_graphs(data)
    try:
        if name in ready:
            edges, _ = trim_graph(*ready[name], k, num_items)
        else:
            edges, _ = knn_graph(
                whiten(schema.features(data)[name], _SEARCH_RANK, 0.25),
                k,
                exact=exact,
                group=get_job_group(),
            )
    except ValueError as error:
        raise InputError(f"modality '{name}': {error}") from error
    edges = edges[:, edges[0] != edges[1]]
    ones = torch.ones(2 * edges.size(1), device=edges.device)
    return normalize_graph(
        *add_graphs([edges, edges.flip(0)], ones, num_items), num_items
    )
