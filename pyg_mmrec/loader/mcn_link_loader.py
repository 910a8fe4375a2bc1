from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.typing import EdgeType, InputEdges

from pyg_mmrec.loader.context import ContextLoader, Fanouts
from pyg_mmrec.sampler.graph_input import GraphData, convert_adj_t, read_graph


class MCNLinkLoader(ContextLoader, LinkNeighborLoader):
    """A :class:`~torch_geometric.loader.LinkNeighborLoader` whose batches have the
    contexts of :class:`MCNLoader`, for both ends of each edge and for the negatives.

    The ends are the batch's first nodes, so ``edge_label_index``, or ``src_index``,
    ``dst_pos_index`` and ``dst_neg_index``, also index the rows of ``context``.

    Args:
        data, num_neighbors, context_size, weight_attr, edge_type, disjoint, transform:
            As in :class:`MCNLoader`.
        edge_label_index: The edges to load, as in PyG. By default the graph's.
        **kwargs: As in :class:`MCNLoader`, and PyG's ``edge_label`` and
            ``neg_sampling``. A negative keeps an edge's source, and its target is
            uniform among the nodes that the graph does not join to that source.
    """

    def __init__(
        self,
        data: GraphData,
        num_neighbors: Fanouts = (10, 5, 2),
        context_size: int = 10,
        weight_attr: str | None = None,
        edge_label_index: InputEdges = None,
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
        edges = edge_label_index
        if edges is None:
            edges = read_graph(data, sampler.edge_type, None).edge_index
        if isinstance(edges, Tensor) and sampler.edge_type is not None:
            edges = sampler.edge_type, edges
        elif isinstance(edges, Tensor) and isinstance(data, tuple | list):
            edges = None, edges
        super().__init__(
            data,
            num_neighbors,
            edge_label_index=edges,
            neighbor_sampler=sampler,
            **kwargs,
        )
        sampler.check_edges(self.input_data)
