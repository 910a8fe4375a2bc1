import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.utils import Graph, Pattern

CO_INTERACTS = ("item", "co_interacts", "item")


class CoInteractionGraph(BaseTransform):
    r"""Joins the items that share a user in the training interactions.

    The graph is stored in ``data["item", "co_interacts", "item"]`` as ``edge_index``
    (neighbour, centre) and ``edge_weight``. Memory is linear in the interactions and
    the edges that are kept.

    Args:
        weight: ``"count"`` for the number :math:`c` of shared users, or ``"damped"``
            for :math:`(\ln c + 1) / (\ln \sqrt{d_i d_j} + 1)`, with :math:`d` the
            numbers of neighbours before the cap.
        min_count: The minimum :math:`c` of an edge.
        max_neighbors: The maximum in-degree. An item keeps its heaviest edges, so an
            edge may lack its reverse. Ties favour no ID. :obj:`None` keeps all.
    """

    def __init__(
        self, weight: str = "count", min_count: int = 1, max_neighbors: int | None = 256
    ) -> None:
        if weight not in ("count", "damped"):
            raise InputError(f"`weight` must be count or damped (got {weight!r})")
        if min_count < 1 or (max_neighbors is not None and max_neighbors < 1):
            raise InputError("`min_count` and `max_neighbors` must be positive")
        self.weight = weight
        self.min_count = min_count
        self.max_neighbors = max_neighbors

    def forward(self, data: HeteroData) -> HeteroData:
        data = schema.to_interaction_data(data)
        pairs, store = schema.pairs(data), data[CO_INTERACTS]
        graph = self._build_graph(pairs.cpu(), schema.sizes(data))
        store.edge_index, store.edge_weight = (x.to(pairs.device) for x in graph)
        return data

    def _build_graph(self, pairs: Tensor, sizes: tuple[int, int]) -> Graph:
        from pyg_mmrec.kernels.cpu.co_interaction import count_co_interactions

        user, item = pairs[:, schema.first_occurrences(pairs)]
        by_user = Pattern.sort(user, item, sizes)[0]
        by_item = by_user.transposed[0]
        degree, empty = item.new_empty(sizes[1]), torch.empty(0, dtype=torch.float32)

        lists = by_item.ptr, by_item.col, by_user.ptr, by_user.col.int()
        threads, size = torch.get_num_threads(), sizes[1] + 1
        scratch = (
            np.zeros((threads, 3, size), np.int32),
            np.empty((threads, size), np.int64),
        )

        def run_kernel(damping: Tensor, *out: Tensor) -> None:
            count_co_interactions(
                *lists, self.min_count, damping, degree, *out, *scratch
            )

        run_kernel(empty, item[:0], item.new_empty(2, 0), empty)
        count = degree.clamp(max=self.max_neighbors or sizes[1])
        ptr = torch.cat([count.new_zeros(1), count.cumsum(0)])
        # Unlike torch, NumPy allocates huge pages, which are faster to fill.
        edge_index = torch.from_numpy(np.empty((2, int(ptr[-1])), np.int64))
        weight = torch.from_numpy(np.empty(edge_index.size(1), np.float32))
        damping = (degree.float().log() + 1) / 2 if self.weight == "damped" else empty
        run_kernel(damping, ptr, edge_index, weight)
        return edge_index, weight

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(weight={self.weight!r}, "
            f"min_count={self.min_count}, max_neighbors={self.max_neighbors})"
        )
