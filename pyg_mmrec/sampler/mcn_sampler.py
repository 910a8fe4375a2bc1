import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    SamplerOutput,
)
from torch_geometric.typing import EdgeType

from pyg_mmrec.kernels import select_backend
from pyg_mmrec.sampler._subgraph import build_subgraph
from pyg_mmrec.sampler.graph_input import GraphData, read_graph
from pyg_mmrec.sampler.negative import NegativeSampler
from pyg_mmrec.utils import group_by

_MAX_DRAWS = 1 << 24


@dataclass
class _Output(SamplerOutput):
    edge_score: Tensor | None = None


@dataclass
class _HeteroOutput(HeteroSamplerOutput):
    edge_score: Tensor | None = None


class MCNSampler(BaseSampler):
    r"""Mini-batch contextual neighbour sampling, from `"Pre-training Graph Transformer
    with Multimodal Side Information for Recommendation"
    <https://arxiv.org/abs/2010.12284>`_.

    From a seed, round :math:`k` of :math:`K` replaces each entry of a list by
    :math:`n_k` of its neighbours, drawn with replacement in proportion to the edge
    weights. With :math:`f_t^k` the times that node :math:`t` is in that list,

    .. math::
        s_t = \sum_k f_t^k \, (K - k + 1)

    and the context is the nodes with the highest :math:`s_t`, without the seed. A tie
    goes to the node seen first. Neighbours are the sources of incoming edges.

    The output has one edge from each context node to its seed, by seed and then by
    rank. Draws follow torch's global seed. A graph on a GPU is sampled there, with the
    same results.

    Args:
        data: A :class:`~torch_geometric.data.Data`, a
            :class:`~torch_geometric.data.HeteroData`, or a feature store and a graph
            store.
        num_neighbors: The fan-outs :math:`n_k`.
        context_size: The maximum number of nodes in a context.
        weight_attr: The name of the edge weights. By default all are equal.
        edge_type: The edge type to sample, if several types join nodes of one type.
        disjoint: Gives each seed its own copies of its context nodes.
    """

    def __init__(
        self,
        data: GraphData,
        num_neighbors: Sequence[int] = (10, 5, 2),
        context_size: int = 10,
        weight_attr: str | None = None,
        edge_type: EdgeType | None = None,
        disjoint: bool = False,
    ) -> None:
        from pyg_mmrec.kernels.cpu.mcn import fill_alias_table

        self.num_neighbors, self.context_size = num_neighbors, context_size
        self.disjoint = disjoint
        self._check_sizes()
        graph = read_graph(data, edge_type, weight_attr)
        self.edge_type, self.num_nodes = graph.edge_type, graph.num_nodes
        self._ptr, perm = group_by(graph.edge_index[1], self.num_nodes)
        self._table = graph.edge_index[0, perm].int().unsqueeze(1)
        if graph.weight is not None:
            self._table = self._table.repeat(1, 3)
            fill_alias_table(self._ptr, graph.weight[perm], self._table)
        self.device = graph.device
        self._device_graph = self._ptr.to(self.device), self._table.to(self.device)
        self._uses_triton = select_backend(self._device_graph[0]) == "triton"

    def sample_from_nodes(self, index: NodeSamplerInput, **kwargs: Any) -> Any:
        if index.time is not None:
            raise ValueError("MCNSampling does not support 'input_time'")
        self.check_nodes(index.node, index.input_type)
        return self._build_output(index.node, len(index.node), (index.input_id, None))

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> Any:
        if index.time is not None:
            raise ValueError("MCNSampling does not support 'edge_label_time'")
        self.check_edges(index)
        source, target, label = index.row.long(), index.col.long(), index.label
        size = len(source)
        if neg_sampling is not None:
            num_negatives = math.ceil(size * neg_sampling.amount)
            repeated = source[torch.arange(num_negatives) % size]
            target = torch.cat([target, self._draw_negatives(repeated, neg_sampling)])
            if neg_sampling.is_binary():
                source = torch.cat([source, repeated])
                label = torch.ones(size) if label is None else label
                zeros = label.new_zeros(len(repeated), *label.shape[1:])
                label = torch.cat([label, zeros])

        seeds = torch.cat([source, target])
        if self.disjoint:
            local = torch.arange(len(seeds))
        else:
            seeds, local = seeds.unique(return_inverse=True)
        if neg_sampling is None or neg_sampling.is_binary():
            fields: tuple[Any, ...] = local.view(2, -1), label
        else:
            negative = local[2 * size :].view(-1, size).T.squeeze(-1)
            fields = local[:size], local[size : 2 * size], negative
        # As in PyG, the disjoint subgraphs are numbered by positive edge.
        return self._build_output(seeds, size, (index.input_id, *fields, None))

    def sample_contexts(self, seeds: Tensor) -> tuple[Tensor, Tensor]:
        """The contexts of `seeds` and their scores, each ``[len(seeds), context_size]``
        and on the graph's device. A score of 0 marks padding."""
        seeds = seeds.cpu()
        self.check_nodes(seeds, self.edge_type and self.edge_type[0])
        context, scores = self._sample_contexts(seeds.long())
        return context.to(self.device), scores.to(self.device)

    def check_nodes(self, node: Tensor, node_type: str | None) -> None:
        """Raises unless the sampler can start from these nodes."""
        if node_type != (self.edge_type and self.edge_type[0]):
            raise ValueError(f"The edges {self.edge_type} do not join '{node_type}'")
        if node.dim() != 1 or node.is_floating_point():
            raise ValueError("Expected the input nodes as a vector of indices")
        ids = node.numpy()
        if len(unknown := ids[(ids < 0) | (ids >= self.num_nodes)]):
            raise ValueError(
                f"Unknown node {unknown[0]}: the graph has {self.num_nodes} nodes"
            )

    def check_edges(self, index: EdgeSamplerInput) -> None:
        """Raises unless the sampler can start from both ends of these edges."""
        for end, node in (0, index.row), (-1, index.col):
            self.check_nodes(node, index.input_type and index.input_type[end])

    @cached_property
    def non_neighbors(self) -> NegativeSampler:
        """Samples another node that is not adjacent to a node in either direction."""
        node = torch.arange(self.num_nodes)
        edges = torch.stack(
            [self._table[:, 0].long(), node.repeat_interleave(self._ptr.diff())]
        )
        adjacent = torch.cat([edges, edges.flip(0), node.expand(2, -1)], dim=1)
        return NegativeSampler(adjacent, self.num_nodes, self.num_nodes)

    def _draw_negatives(self, source: Tensor, options: NegativeSampling) -> Tensor:
        if options.src_weight is not None or options.dst_weight is not None:
            raise ValueError("Negatives are uniform, so they take no weights")
        drawn = self.non_neighbors(source)
        if (drawn < 0).any():
            node = int(source[drawn.argmin()])
            raise ValueError(f"Node {node} is joined to all others: it has no negative")
        return drawn

    def _check_sizes(self) -> None:
        sizes = [*self.num_neighbors, self.context_size]
        if len(sizes) < 2 or not all(
            isinstance(n, int | np.integer) and n > 0 for n in sizes
        ):
            raise ValueError(
                "'num_neighbors' must be a list of positive integers, and "
                f"'context_size' one (got {self.num_neighbors}, {self.context_size})"
            )
        if math.prod(map(int, self.num_neighbors)) > _MAX_DRAWS:
            raise ValueError(f"'num_neighbors' may multiply to at most {_MAX_DRAWS:,}")

    def _sample_contexts(self, seeds: Tensor) -> tuple[Tensor, Tensor]:
        self._check_sizes()  # Lightning sets them on a copy, for evaluation.
        fanouts, size = tuple(map(int, self.num_neighbors)), int(self.context_size)
        key = int(torch.randint(1 << 62, (), device="cpu"))
        # A forked worker cannot use CUDA. It draws the same contexts on the CPU.
        if self._uses_triton and get_worker_info() is None:
            from pyg_mmrec.kernels.gpu import mcn

            slot_count = 1 + sum(accumulate(fanouts, mul))
            if slot_count <= mcn.MAX_SLOTS:
                inputs = *self._device_graph, seeds.to(self.device)
                return mcn.sample_contexts(*inputs, fanouts, slot_count, key, size)

        from pyg_mmrec.kernels.cpu.mcn import sample_contexts

        context, scores = np.zeros((2, len(seeds), size), np.int64)
        inputs = self._ptr, self._table, seeds
        sample_contexts(*inputs, np.array(fanouts), key, context, scores)
        return torch.from_numpy(context), torch.from_numpy(scores)

    def _build_output(
        self, seeds: Tensor, num_graphs: int, metadata: tuple[Any, ...]
    ) -> Any:
        seeds = seeds.long()
        contexts = self._sample_contexts(seeds)
        node, row, col, score = build_subgraph(seeds, *contexts, self.disjoint)
        num_nodes, num_edges, batch = len(node), len(row), None
        if self.disjoint:
            batch = torch.cat([torch.arange(len(seeds), device=col.device), col])
            batch %= max(num_graphs, 1)
        by_node: dict[str, Any] = {
            "node": node,
            "batch": batch,
            "num_sampled_nodes": [len(seeds), num_nodes - len(seeds)],
        }
        by_edge: dict[str, Any] = {
            "row": row,
            "col": col,
            "edge": None,
            "num_sampled_edges": [num_edges],
        }
        shared: dict[str, Any] = {"metadata": metadata, "edge_score": score.float()}
        if self.edge_type is None:
            return _Output(**by_node, **by_edge, **shared)
        shared |= {name: {self.edge_type[0]: x} for name, x in by_node.items()}
        shared |= {name: {self.edge_type: x} for name, x in by_edge.items()}
        return _HeteroOutput(**shared)
