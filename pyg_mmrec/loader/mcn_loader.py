from collections.abc import Callable
from typing import Any

import torch
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import EdgeType, InputNodes

from pyg_mmrec.loader.context import ContextLoader, Fanouts
from pyg_mmrec.sampler.graph_input import GraphData, convert_adj_t


class MCNLoader(ContextLoader, NeighborLoader):
    """A :class:`~torch_geometric.loader.NeighborLoader` that samples with
    :class:`~pyg_mmrec.sampler.MCNSampler`. It needs no PyG extension.

    A batch suits both an ordinary GNN and a transformer. It has ``n_id``, the node
    features, ``batch_size`` and ``input_id`` as in PyG, with the seeds first, and:

    - ``edge_index``: from each context node to its seed, by seed and then by rank.
      These are not edges of the graph, so its edge attributes are left out.
    - ``edge_score``: the importance of each of those context nodes.
    - ``context``, ``context_mask``: local node indices and their validity mask, each
      ``[batch_size, context_size + 1]``. Column 0 is the seed.

    If the data has types, these are stored under the node type and the edge type.

    Args:
        data, num_neighbors, context_size, weight_attr, edge_type, disjoint: As in
            :class:`~pyg_mmrec.sampler.MCNSampler`.
        input_nodes: The seeds, as in PyG. By default all nodes.
        transform: Applied to each finished batch.
        **kwargs: Additional arguments of :class:`torch.utils.data.DataLoader`, such as
            ``batch_size``, ``shuffle`` and ``num_workers``. A given
            ``neighbor_sampler`` replaces the sampler's arguments. PyG's other sampling
            options are errors.
    """

    def __init__(
        self,
        data: GraphData,
        num_neighbors: Fanouts = (10, 5, 2),
        context_size: int = 10,
        weight_attr: str | None = None,
        input_nodes: InputNodes = None,
        edge_type: EdgeType | None = None,
        disjoint: bool = False,
        transform: Callable[[Any], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        data = convert_adj_t(data)
        sampler = self._make_sampler(
            data, num_neighbors, context_size, weight_attr, edge_type, disjoint, kwargs
        )
        self._transform = transform
        node_type = sampler.edge_type and sampler.edge_type[0]
        nodes = input_nodes
        if isinstance(nodes, str):
            node_type, nodes = nodes, None
        elif isinstance(nodes, tuple | list) and nodes and isinstance(nodes[0], str):
            node_type, nodes = nodes
        if nodes is None:
            nodes = torch.arange(sampler.num_nodes)
        nodes = torch.as_tensor(nodes)
        is_mask = nodes.dtype == torch.bool
        if is_mask and nodes.shape != (sampler.num_nodes,):
            raise ValueError(
                f"Got a mask of {len(nodes)} for {sampler.num_nodes} nodes"
            )
        indices = nodes.nonzero().flatten() if is_mask else nodes
        sampler.check_nodes(indices.cpu(), node_type)
        super().__init__(
            data,
            num_neighbors,
            input_nodes=nodes if node_type is None else (node_type, nodes),
            neighbor_sampler=sampler,
            **kwargs,
        )
