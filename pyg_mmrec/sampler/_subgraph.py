"""Local node indices for sampled contexts: the seeds, and then first occurrences."""

import numpy as np
import torch
from torch import Tensor

from pyg_mmrec.kernels import select_backend


def build_subgraph(
    seeds: Tensor, context: Tensor, scores: Tensor, disjoint: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The nodes, and each edge's local source, its seed's index and its score."""
    if select_backend(context) == "numba":
        from pyg_mmrec.kernels.cpu.mcn import fill_subgraph

        nodes = np.empty(len(seeds) + context.numel(), np.int64)
        edges, sizes = np.empty((3, context.numel()), np.int64), np.empty(2, np.int64)
        fill_subgraph(seeds, context, scores, disjoint, nodes, edges, sizes)
        row, col, score = map(torch.from_numpy, edges[:, : sizes[1]])
        return torch.from_numpy(nodes[: sizes[0]]), row, col, score

    col, rank = scores.nonzero().T.contiguous()
    node = torch.cat([seeds.to(context), context[col, rank]])
    local = index = torch.arange(len(node), device=node.device)
    if not disjoint:
        ordered, permutation = node.sort(stable=True)
        first = permutation[torch.searchsorted(ordered, node)]
        is_new = (first == index) | (index < len(seeds))
        node, local = node[is_new], (is_new.cumsum(0) - 1)[first]
    return node, local[len(seeds) :], col, scores[col, rank]
