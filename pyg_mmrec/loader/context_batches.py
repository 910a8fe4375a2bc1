from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_mmrec.sampler import MCNSampler

_BATCHES_PER_CALL = 64


def load_context_batches(
    sampler: MCNSampler, seeds: Tensor, batch_size: int
) -> Iterator[Tensor]:
    """Shuffled batches of a fixed shape, which a CUDA graph requires.

    Args:
        sampler: The sampler of the contexts.
        seeds: Nodes of shape ``[num_roles, num_examples]``.
        batch_size: The examples in a batch.

    Yields:
        Node indices of shape ``[num_roles, batch_size, context_size + 1]``: each seed,
        and then its context, padded with -1.
    """
    seeds = seeds[:, torch.randperm(seeds.size(1))]
    for block in seeds.split(batch_size * _BATCHES_PER_CALL, dim=1):
        context, scores = sampler.sample_contexts(block.flatten())
        context.masked_fill_(scores == 0, -1)
        nodes = torch.cat([block.reshape(-1, 1).to(context), context], dim=1)
        yield from nodes.unflatten(0, block.shape).split(batch_size, dim=1)
