from collections.abc import Mapping

import torch
from torch import Tensor
from torch_geometric.nn.module_dict import ModuleDict

from pyg_mmrec.nn.graph_layer import GraphLayer
from pyg_mmrec.nn.modality_graph import ModalityGraph, gather_inputs
from pyg_mmrec.utils import Graph


class LatentItemGraph(GraphLayer):
    r"""The fused item graph from `"Mining Latent Structures for Multimedia
    Recommendation" <https://arxiv.org/abs/2104.09036>`_.

    .. math::
        \mathbf{A} = \sum_m \mathrm{softmax}(\boldsymbol{\theta})_m \, \mathbf{A}^m

    where each :math:`\mathbf{A}^m` is a :class:`ModalityGraph`, and the logits
    :math:`\boldsymbol{\theta}` are learned and start equal.

    Args:
        in_channels: The size of each modality's features, :obj:`-1` to take it from
            the first input, or :obj:`None` for a modality that has only a given graph.
        hidden_channels, k, skip, cached, relearn, exact: As in :class:`ModalityGraph`.

    Shapes:
        - **input:** :obj:`x_dict`, features :math:`(|\mathcal{V}|, F_m)` by modality;
          the batch vector :math:`(|\mathcal{V}|)` *(optional)*;
          :obj:`graph_dict`, precomputed ``(edge_index, cosine)`` pairs by modality
          *(optional)*
        - **output:** edge indices (neighbour, centre) :math:`(2, |\mathcal{E}|)` and
          edge weights :math:`(|\mathcal{E}|)`
    """

    def __init__(
        self,
        in_channels: Mapping[str, int | None],
        hidden_channels: int = 64,
        k: int = 10,
        skip: float = 0.9,
        cached: bool = False,
        relearn: bool = False,
        exact: bool | None = None,
    ) -> None:
        super().__init__(cached, relearn)
        if not in_channels:
            raise ValueError("'in_channels' must name at least one modality")
        self.in_channels = dict(in_channels)
        options = hidden_channels, k, skip, cached, relearn, exact
        self.graphs = ModuleDict(
            {name: ModalityGraph(size, *options) for name, size in in_channels.items()}
        )
        self.logits = torch.nn.Parameter(torch.zeros(len(in_channels)))

    def reset_parameters(self) -> None:
        for graph in self.graphs.values():
            graph.reset_parameters()
        torch.nn.init.zeros_(self.logits)
        self._clear_cache()

    @property
    def modality_weights(self) -> dict[str, float]:
        """Each modality's current weight in the fused graph."""
        weights = self.logits.softmax(0).tolist()
        return dict(zip(self.graphs.keys(), weights, strict=True))

    def forward(
        self,
        x_dict: Mapping[str, Tensor] | None = None,
        batch: Tensor | None = None,
        graph_dict: Mapping[str, Graph] | None = None,
        num_nodes: int | None = None,
    ) -> Graph:
        features, precomputed = x_dict or {}, graph_dict or {}
        if {*features, *precomputed} != {*self.in_channels}:
            raise ValueError(
                f"Got the modalities {sorted({*features, *precomputed})}, but "
                f"'in_channels' names {sorted(self.in_channels)} (use None for a "
                "precomputed graph)"
            )
        size, inputs = gather_inputs(
            [features[name] for name in self.in_channels if name in features],
            [precomputed[name] for name in self.in_channels if name in precomputed],
            batch,
            num_nodes,
        )

        def build_graph() -> Graph:
            graphs = [
                layer(features.get(name), batch, precomputed.get(name), size)
                for name, layer in self.graphs.items()
            ]
            weights = self.logits.softmax(0)
            if len(graphs) == 1:
                return graphs[0][0], weights * graphs[0][1]
            return self._sum_graphs(graphs, weights, size)

        return self._get_graph(build_graph, size, inputs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels})"
