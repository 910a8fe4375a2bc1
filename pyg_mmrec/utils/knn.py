"""Nearest-neighbour graphs. Edges run from the neighbour to the centre."""

import logging
from importlib.util import find_spec
from time import perf_counter

import torch
from torch import Tensor

from pyg_mmrec.notices import log_notice
from pyg_mmrec.utils.ann import find_approximate_neighbors
from pyg_mmrec.utils.distributed import SINGLE_PROCESS, ProcessGroup
from pyg_mmrec.utils.features import MAX_IN_MEMORY_ELEMENTS, UnitRows, unit_rows
from pyg_mmrec.utils.graph import Graph, to_plain_index
from pyg_mmrec.utils.pattern import group_by
from pyg_mmrec.utils.search import find_mutual_top_k, should_use_bucket_search
from pyg_mmrec.utils.sparse import pair_dot

EXACT_ROWS, _EXACT_GPU_ROWS = 50_000, 2_000_000
_MIN_INDEXED_ROWS = 1024


def knn_graph(
    x: Tensor,
    k: int = 10,
    batch: Tensor | None = None,
    exact: bool | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
) -> Graph:
    r"""Joins each row of `x` to the `k` rows with the largest cosine.

    A row is always its own first neighbour, and a negative cosine counts as 0. A row
    that is all zero or all NaN gets no edges. If fewer than `k` rows have features,
    all of those are neighbours. The cosines are differentiable in `x`.

    Args:
        x: The features, of shape ``[num_items, channels]``. A large matrix that needs
            no gradient is read in blocks, so it may be memory-mapped and float16.
        k: The number of neighbours of each item.
        batch: The graph that each row belongs to. No edge joins two graphs.
        exact: By default up to 50,000 rows are searched exactly, or 2 million on a GPU.
            More are searched approximately if faiss is installed, and the recall is
            logged.
        group: The ranks that share the search. All must pass the same inputs.

    Returns:
        ``edge_index`` (neighbour, centre), by centre and then by rank, and the cosines.
    """
    rows = UnitRows(x)
    check_batch(batch, len(x))
    batch = None if batch is None else batch[rows.node]
    if x.is_cpu and x.numel() > MAX_IN_MEMORY_ELEMENTS and not x.requires_grad:
        neighbor, center = edge_index = knn_edges(rows, k, batch, exact, group=group)
        cosine = rows.compute_cosines(center, neighbor.unsqueeze(1)).flatten()
    else:
        x = unit_rows(rows[:]) if x.requires_grad else rows[:]
        edge_index = knn_edges(x.detach(), k, batch, exact, group=group)
        neighbor, center = edge_index
        cosine = pair_dot(x, x, center, neighbor)
    return rows.node.take(edge_index), cosine.clamp(min=0)


def knn_edges(
    x: Tensor | UnitRows,
    k: int,
    batch: Tensor | None = None,
    exact: bool | None = None,
    previous: Tensor | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
) -> Tensor:
    """The edges of :func:`knn_graph`, for rows that all have unit length.

    An approximate search starts from `previous`, the first row of an earlier result.
    """
    if batch is not None and len(x) > 0:
        graphs = batch.argsort(stable=True).split(batch.bincount().tolist())
        edges = [
            node[knn_edges(x[node], k, exact=exact, group=group)] for node in graphs
        ]
        return torch.cat(edges, dim=1)
    k = min(k, max(len(x), 1))
    if exact is None:
        limit = _EXACT_GPU_ROWS if should_use_bucket_search(x, x) else EXACT_ROWS
        exact = len(x) <= limit
    use_index = not exact and k > 1 and len(x) >= max(_MIN_INDEXED_ROWS, 10 * k)
    if use_index and find_spec("faiss"):
        start = None if previous is None else previous.view(-1, k)
        neighbor = find_approximate_neighbors(x, k, start, group)
    else:
        if use_index:
            _log_exact_search_estimate(x, k, group.size)
        neighbor = find_mutual_top_k(x, k, group)
    center = torch.arange(len(x), device=x.device).unsqueeze(1).expand_as(neighbor)
    return torch.stack([neighbor, center]).flatten(1)


def _log_exact_search_estimate(x: Tensor | UnitRows, k: int, rank_count: int) -> None:
    sample = x[: min(len(x), 4096, MAX_IN_MEMORY_ELEMENTS // x.size(1))]
    find_mutual_top_k(sample[:2048], k).cpu()  # Loads the kernels.
    start = perf_counter()
    find_mutual_top_k(sample, k).cpu()
    seconds = (perf_counter() - start) * (len(x) / len(sample)) ** 2 / rank_count
    time = f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:,.0f} min"
    log_notice(
        f"faiss is missing, so {len(x):,} x {x.size(1):,} features are searched "
        f"exactly. That takes about {time}, for each modality and each rebuild of a "
        f"learned graph: install pyg_mmrec with the extra 'ann'",
        logging.WARNING,
    )


def check_batch(batch: Tensor | None, num_nodes: int) -> None:
    """Raises unless `batch` is absent or names one graph for each node."""
    if batch is not None and (
        not isinstance(batch, Tensor)
        or batch.shape != (num_nodes,)
        or batch.is_floating_point()
    ):
        raise ValueError(f"Expected 'batch' to be a vector of {num_nodes} integers")


def trim_graph(
    edge_index: Tensor,
    cosine: Tensor,
    k: int,
    num_nodes: int,
    batch: Tensor | None = None,
) -> Graph:
    """Keeps each centre's `k` nearest neighbours in a given graph, itself first.

    Raises:
        ValueError: If the graph is narrower than `k`, joins two graphs of `batch`, or
            has a cosine that is not finite.
    """
    if not cosine.isfinite().all():
        raise ValueError("the neighbour graph has a cosine that is not finite")
    edge_index = to_plain_index(edge_index)
    neighbor, center = edge_index
    degree = group_by(center, num_nodes)[0].diff()
    width = int(degree.max()) if num_nodes else 0
    max_width = int(degree.count_nonzero())
    if batch is not None and max_width > 0:
        if not torch.equal(batch[neighbor], batch[center]):
            raise ValueError("the neighbour graph joins different graphs of the batch")
        max_width = int(batch[degree > 0].bincount().max())
    if width < min(k, max_width):
        raise ValueError(f"k={k} is above the neighbour graph's width of {width}")
    if width > k:
        order = cosine.masked_fill(neighbor == center, torch.inf)
        order = order.argsort(descending=True, stable=True)
        ptr, perm = group_by(center[order], num_nodes)
        order = order[perm]
        rank = torch.arange(len(order), device=order.device) - ptr[center[order]]
        edge_index, cosine = edge_index[:, order[rank < k]], cosine[order[rank < k]]
    return edge_index, cosine.clamp(min=0)
