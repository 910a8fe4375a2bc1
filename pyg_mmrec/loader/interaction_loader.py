from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.sampler import NegativeSampler


class InteractionLoader:
    """Yields shuffled ``[3, batch_size]`` batches of (user, seen item, unseen item).

    An epoch visits each training pair once, with a new negative. A user who has seen
    every item has nothing to rank and is left out.

    Args:
        data: The interactions. The batches are on the same device.
        batch_size: The number of pairs in a batch.
    """

    def __init__(self, data: HeteroData, batch_size: int) -> None:
        edge_index = schema.pairs(data)
        self.batch_size = batch_size
        self.sampler = NegativeSampler(edge_index, schema.sizes(data)[0])
        usable = self.sampler.num_unseen[edge_index[0]] > 0
        self.pairs = edge_index if usable.all() else edge_index[:, usable]
        if self.pairs.numel() == 0:
            raise InputError(
                "every user has every training item: nothing can be ranked"
            )

    def __len__(self) -> int:
        return -(-self.pairs.size(1) // self.batch_size)

    def __iter__(self) -> Iterator[Tensor]:
        # Drawn before the shuffle, so that the binary searches are cache-friendly.
        blocks = self.pairs[0].split(1 << 20)
        rows = *self.pairs, torch.cat([self.sampler(user) for user in blocks])
        order = torch.randperm(len(rows[0]), device=rows[0].device)
        for batch in order.split(self.batch_size):
            yield torch.stack([row.index_select(0, batch) for row in rows])
