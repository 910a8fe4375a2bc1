import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import Linear, MessagePassing

from pyg_mmrec.nn.graph_layer import GraphLayer, hide_from_explainer
from pyg_mmrec.utils import (
    Graph,
    has_features,
    knn_edges,
    knn_graph,
    normalize_graph,
    pair_dot,
    trim_graph,
    unit_rows,
)
from pyg_mmrec.utils.features import MAX_IN_MEMORY_ELEMENTS, split_row_blocks
from pyg_mmrec.utils.knn import check_batch


class ModalityGraph(GraphLayer, MessagePassing):
    r"""The item graph of one modality, from `"Mining Latent Structures for Multimedia
    Recommendation" <https://arxiv.org/abs/2104.09036>`_.

    .. math::
        \mathbf{A} = \lambda \, \mathrm{kNN}(\mathbf{X}) + (1 - \lambda) \,
        \mathrm{kNN}(\mathbf{X} \mathbf{W}^{\top} + \mathbf{b})

    where :math:`\mathrm{kNN}` keeps each row's :math:`k` largest cosines and
    normalises them as :math:`\mathbf{D}^{-1/2} \mathbf{S} \mathbf{D}^{-1/2}`. An item
    whose row is all zero or all NaN gets no edges.

    A precomputed neighbour :obj:`graph` replaces :math:`\mathrm{kNN}(\mathbf{X})`.
    Given without features, it is the whole of :math:`\mathbf{A}`. Only the given rows
    are searched, so on a mini-batch the neighbours are those within the batch.

    Args:
        in_channels: Size of the features, :obj:`-1` to take it from the first input,
            or :obj:`None` for a modality that has only a precomputed graph.
        hidden_channels: Size of the projected features.
        k: The number of neighbours, the item itself included.
        skip: The initial graph's weight :math:`\lambda`. :obj:`1` freezes the graph.
        cached: Declares the inputs constant, so that other inputs are an error. The
            initial graph is then built once, and the learned graph is kept until
            :meth:`~GraphLayer.refresh`.
        relearn: With :obj:`cached`, keeps only the learned graph's edges and computes
            their weights, with gradients, on every call.
        exact: As in :func:`~pyg_mmrec.utils.knn_graph`. With :obj:`cached`, an
            approximate rebuild starts from the previous neighbours.

    Shapes:
        - **input:** features :math:`(|\mathcal{V}|, F)`; the batch vector
          :math:`(|\mathcal{V}|)`, whose graphs no edge joins *(optional)*; a
          precomputed graph as edge indices :math:`(2, |\mathcal{E}|)` and cosines
          :math:`(|\mathcal{E}|)` *(optional)*
        - **output:** edge indices (neighbour, centre) :math:`(2, |\mathcal{E}'|)` and
          edge weights :math:`(|\mathcal{E}'|)`
    """

    def __init__(
        self,
        in_channels: int | None,
        hidden_channels: int = 64,
        k: int = 10,
        skip: float = 0.9,
        cached: bool = False,
        relearn: bool = False,
        exact: bool | None = None,
    ) -> None:
        super().__init__(cached, relearn)
        if k < 1:
            raise ValueError(f"'k' must be positive (got {k})")
        if not 0 <= skip <= 1:
            raise ValueError(f"'skip' must lie between 0 and 1 (got {skip})")
        self.in_channels = in_channels
        self.hidden_channels = hidden_channels
        self.k = k
        self.skip = skip
        self.exact = exact
        self.lin = Linear(in_channels, hidden_channels) if in_channels else None
        hide_from_explainer(self)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.lin is not None:
            self.lin.reset_parameters()
        self._clear_cache()

    def forward(
        self,
        x: Tensor | None = None,
        batch: Tensor | None = None,
        graph: Graph | None = None,
        num_nodes: int | None = None,
    ) -> Graph:
        size, inputs = gather_inputs(
            [] if x is None else [x], [graph] if graph else [], batch, num_nodes
        )
        if x is not None:
            if self.lin is None:
                raise ValueError("Got features for a modality without 'in_channels'")
            if is_lazy(self.lin.weight):  # A frozen graph would never call it.
                self.lin.initialize_parameters(self.lin, (x,))
            x = x.detach() if self.cached else x
        return self._get_graph(
            lambda: self._build_graph(x, batch, graph, size), size, inputs
        )

    def edge_update(
        self, z: Tensor, edge_index_i: Tensor, edge_index_j: Tensor
    ) -> Tensor:
        # Requesting `z_i` and `z_j` would allocate edges x channels.
        return pair_dot(z, z, edge_index_i, edge_index_j).clamp(min=0)

    def _build_graph(
        self,
        x: Tensor | None,
        batch: Tensor | None,
        precomputed: Graph | None,
        size: int,
    ) -> Graph:
        def build_initial_graph() -> Graph:
            if precomputed is not None:
                graph = trim_graph(*precomputed, self.k, size, batch)
            else:
                assert x is not None
                graph = knn_graph(x, self.k, batch, self.exact, self.process_group)
            return normalize_graph(*graph, size)

        graphs, weights = [], []
        if x is None or self.skip > 0:
            initial = self._get_cached(self._constants, "initial", build_initial_graph)
            graphs.append(initial)
            weights.append(1.0 if x is None else self.skip)
        if x is not None and self.skip < 1:
            graphs.append(self._build_learned_graph(x, batch))
            weights.append(1 - self.skip)
        return self._sum_graphs(graphs, weights, size)

    def _project_features(self, x: Tensor) -> Tensor:
        assert self.lin is not None
        lin, dtype = self.lin, self.lin.weight.dtype
        # A NaN row would make the gradient NaN, even if it has no edges.
        has_nan = self._get_cached(
            self._constants, "nan", lambda: bool(x[:, 0].isnan().any())
        )

        def project_rows(rows: Tensor) -> Tensor:
            # Autocast would change the neighbours.
            with torch.autocast(x.device.type, enabled=False):
                return lin((rows.nan_to_num() if has_nan else rows).to(dtype))

        if x.numel() <= MAX_IN_MEMORY_ELEMENTS or (x.dtype == dtype and not has_nan):
            z = project_rows(x)
        else:  # The backward pass converts each block again, so that none is kept.
            blocks = (x[span] for span in split_row_blocks(len(x), x.size(1), x.device))
            z = torch.cat(
                [checkpoint(project_rows, b, use_reentrant=False) for b in blocks]
            )
        return unit_rows(z.to(torch.promote_types(dtype, torch.float32)))

    def _build_learned_graph(self, x: Tensor, batch: Tensor | None) -> Graph:
        present = self._get_cached(self._constants, "present", lambda: has_features(x))
        z = self._project_features(x)

        def search_neighbors() -> Tensor:
            node = present.nonzero().flatten()
            # If training diverges, the edges stay valid and the weights become NaN.
            unit = z.detach().index_select(0, node).nan_to_num_()
            graph = None if batch is None else batch[node]
            previous = self._constants.get("previous")
            edges = knn_edges(
                unit, self.k, graph, self.exact, previous, self.process_group
            )
            if self.cached:
                self._constants["previous"] = edges[0].int()
            return node.take(edges)

        edge_index = self._get_cached(self._learned, "edges", search_neighbors)
        # edge_updater_type: (z: Tensor)
        cosine = self.edge_updater(edge_index, z=z)  # type: ignore[operator]
        return normalize_graph(edge_index, cosine, len(x))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.hidden_channels}, "
            f"k={self.k}, skip={self.skip})"
        )


def gather_inputs(
    features: list[Tensor],
    graphs: list[Graph],
    batch: Tensor | None,
    num_nodes: int | None,
) -> tuple[int, list[Tensor]]:
    """The number of items that all inputs agree on, and the inputs in one list."""
    if not features and not graphs:
        raise ValueError("Expected features or a precomputed graph")
    if not all(isinstance(x, Tensor) for x in features):
        raise ValueError("A graph layer takes one set of items, not a bipartite pair")
    counts = [len(x) for x in features] + ([] if num_nodes is None else [num_nodes])
    if any(count != counts[0] for count in counts):
        raise ValueError(f"The inputs disagree on the number of items: {counts}")
    if counts:
        size = counts[0]
    elif batch is not None:
        size = len(batch)
    else:
        size = max((int(g[0].max()) + 1 for g in graphs if g[0].numel()), default=0)
    check_batch(batch, size)
    inputs = features + [edge_index for edge_index, _ in graphs]
    inputs += [cosine for _, cosine in graphs]
    return size, inputs if batch is None else [*inputs, batch]
