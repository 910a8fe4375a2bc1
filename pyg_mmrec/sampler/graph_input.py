"""Extracts the graph to sample from any of PyG's containers."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.data.remote_backend_utils import num_nodes as stored_num_nodes
from torch_geometric.sampler.base import DataType
from torch_geometric.typing import EdgeType
from torch_geometric.utils import to_edge_index

from pyg_mmrec.utils.graph import to_plain_index
from pyg_mmrec.utils.pattern import check_range

type GraphData = Data | HeteroData | tuple[FeatureStore, GraphStore]


class GraphInput(NamedTuple):
    edge_type: EdgeType | None
    edge_index: Tensor
    weight: Tensor | None
    num_nodes: int
    device: torch.device  # The device of the input edges.


def read_graph(
    data: GraphData, edge_type: EdgeType | None, weight_attr: str | None
) -> GraphInput:
    """The checked edges on the CPU, without those of weight 0."""
    if DataType.from_data(data) == DataType.remote:
        edge_type, edge_index, weight, size, _ = _read_stores(
            data[0], data[1], edge_type, weight_attr
        )
    else:
        data = convert_adj_t(data)
        types = data.edge_types if isinstance(data, HeteroData) else [None]
        edge_type = _select_edge_type(types, edge_type)
        store = data if edge_type is None else data[edge_type]
        for name in "edge_index", weight_attr:
            if name is not None and name not in store:
                raise ValueError(f"The graph has no attribute '{name}'")
        edge_index = store.edge_index
        weight = None if weight_attr is None else store[weight_attr]
        size = (data if edge_type is None else data[edge_type[0]]).num_nodes

    device, edge_index = edge_index.device, to_plain_index(edge_index).cpu()
    check_range(edge_index, size)
    if size >= 1 << 31:
        raise ValueError(f"The graph has {size:,} nodes, and the limit is 2^31 - 1")
    if weight is not None:
        weight = torch.as_tensor(weight).detach().to("cpu", torch.float64).flatten()
        if len(weight) != edge_index.size(1):
            raise ValueError(
                f"Got {len(weight)} weights for {edge_index.size(1)} edges"
            )
        if len(invalid := weight[(weight < 0) | ~weight.isfinite()]):
            raise ValueError(
                f"The weights '{weight_attr}' must be finite and not negative "
                f"(found {float(invalid[0])})"
            )
        edge_index, weight = edge_index[:, weight > 0], weight[weight > 0]
    return GraphInput(edge_type, edge_index, weight, size, device)


def convert_adj_t(data: GraphData) -> Any:
    """`data` with each sparse ``adj_t`` as ``edge_index`` and ``edge_weight``."""
    if not any("adj_t" in store for store in getattr(data, "edge_stores", ())):
        return data
    out: Any = copy.copy(data)
    for store in out.edge_stores:
        if "adj_t" in store and "edge_index" not in store:
            adj_t = store.adj_t
            if isinstance(adj_t, Tensor) and adj_t.is_sparse:
                adj_t = adj_t.coalesce()
            edge_index, value = to_edge_index(adj_t)
            if isinstance(out, Data):
                out.num_nodes = adj_t.size(0)
            store.edge_index = edge_index.flip(0)
            store.edge_weight = store.get("edge_weight", value)
        del store.adj_t
    return out


def _select_edge_type(types: list[Any], requested: EdgeType | None) -> EdgeType | None:
    usable = [t for t in dict.fromkeys(types) if t is None or t[0] == t[-1]]
    if requested is None and len(usable) == 1:
        return usable[0]
    if requested is None or tuple(requested) not in usable:
        raise ValueError(
            "'edge_type' must name an edge type that joins nodes of one type (got "
            f"{requested}, and the data has {usable or 'none'})"
        )
    return tuple(requested)


def _read_stores(
    features: FeatureStore,
    graph: GraphStore,
    edge_type: EdgeType | None,
    weight_attr: str | None,
) -> GraphInput:
    attrs = graph.get_all_edge_attrs()
    edge_type = _select_edge_type([attr.edge_type for attr in attrs], edge_type)
    if edge_type is not None:
        row, col = (index[edge_type] for index in graph.coo([edge_type])[:2])
        size = stored_num_nodes(features, graph, edge_type[0])
    else:
        row, col = graph.coo()[:2]
        if attrs[0].size is not None:
            size = max(attrs[0].size)
        else:
            size = features.get_tensor_size(features.get_all_tensor_attrs()[0])[0]

    weight = None
    if weight_attr is not None:
        stored = {(a.group_name, a.attr_name) for a in features.get_all_tensor_attrs()}
        # Without types, PyG would slice the weights as if they belonged to nodes.
        if edge_type is None or (edge_type, weight_attr) not in stored:
            raise ValueError(
                f"The feature store must hold '{weight_attr}' under the edge type, in "
                "a graph that has types"
            )
        weight = features.get_tensor(edge_type, weight_attr, None)
    return GraphInput(edge_type, torch.stack([row, col]), weight, size, row.device)
