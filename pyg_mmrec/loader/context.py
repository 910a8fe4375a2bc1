"""The common parts of `MCNLoader` and `MCNLinkLoader`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.typing import EdgeType

from pyg_mmrec.sampler import MCNSampler
from pyg_mmrec.sampler.graph_input import GraphData

Fanouts = Sequence[int] | dict[EdgeType, list[int]]

# PyG's sampling options, and the only values that MCNSampling supports.
_FIXED_OPTIONS: dict[str, tuple[Any, ...]] = {
    "replace": (True,),
    "subgraph_type": ("directional", SubgraphType.directional),
    "directed": (True,),
    "temporal_strategy": ("uniform",),
    "time_attr": (None,),
    "input_time": (None,),
    "edge_label_time": (None,),
    "transform_sampler_output": (None,),
}


def to_context(
    edge_index: Tensor, num_seeds: int, context_size: int = 10
) -> tuple[Tensor, Tensor]:
    """The ``context`` and ``context_mask`` of a batch, from its edges alone.

    For batches of :class:`~pyg_mmrec.sampler.MCNSampler` in PyG's own ``NodeLoader``,
    which Lightning builds.

    Returns:
        Local node indices and their validity mask, each ``[num_seeds, context_size +
        1]``. Column 0 is the seed, which also fills the masked slots.
    """
    source, seed = edge_index.long()
    count = seed.bincount(minlength=num_seeds).unsqueeze(1)
    mask = torch.arange(context_size + 1, device=seed.device) <= count
    context = torch.arange(num_seeds, device=seed.device).unsqueeze(1)
    context = context.repeat(1, context_size + 1)
    context[:, 1:].masked_scatter_(mask[:, 1:], source)
    return context, mask


class ContextLoader:
    """Builds a PyG loader's sampler, and adds the contexts to its batches."""

    # Applied here, since PyG would apply it before the contexts are added.
    _transform: Callable[[Any], Any] | None

    def _make_sampler(
        self,
        data: GraphData,
        num_neighbors: Fanouts,
        context_size: int,
        weight_attr: str | None,
        edge_type: EdgeType | None,
        disjoint: bool,
        kwargs: dict[str, Any],
    ) -> MCNSampler:
        for name, allowed in _FIXED_OPTIONS.items():
            value = kwargs.pop(name, allowed[0])
            if isinstance(value, Tensor) or value not in allowed:
                raise ValueError(f"MCNSampling supports only {name}={allowed[0]!r}")
        sampler = kwargs.pop("neighbor_sampler", None)
        if sampler is None:
            if isinstance(num_neighbors, dict):
                if len(num_neighbors) != 1 or edge_type not in (None, *num_neighbors):
                    raise ValueError("MCNSampling walks exactly one edge type")
                [(edge_type, num_neighbors)] = num_neighbors.items()
            sampler = MCNSampler(
                data, num_neighbors, context_size, weight_attr, edge_type, disjoint
            )
        elif not isinstance(sampler, MCNSampler):
            raise ValueError("'neighbor_sampler' must be an MCNSampler")
        self.neighbor_sampler = sampler
        return sampler

    def filter_fn(self, out: Any) -> Any:
        batch = super().filter_fn(out)  # type: ignore[misc]
        edge_type = self.neighbor_sampler.edge_type
        nodes = batch if edge_type is None else batch[edge_type[0]]
        edges = batch if edge_type is None else batch[edge_type]
        nodes.num_nodes = sum(nodes.num_sampled_nodes)
        edges.edge_score = out.edge_score.to(edges.edge_index.device)
        nodes.context, nodes.context_mask = to_context(
            edges.edge_index,
            nodes.num_sampled_nodes[0],
            self.neighbor_sampler.context_size,
        )
        return batch if self._transform is None else self._transform(batch)
