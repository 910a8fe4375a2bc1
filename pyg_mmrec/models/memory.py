"""The arrays that are alive at the peak of training."""

from torch_geometric.data import HeteroData

from pyg_mmrec import schema

type MemoryEstimate = dict[str, int]  # Bytes, by the advice that would reduce them.


def estimate_model_memory(
    data: HeteroData,
    channels: int,
    table_count: int = 7,
    pair_bytes: int = 80,
) -> MemoryEstimate:
    """The default `table_count` covers the weights, the best weights, Adam's two
    moments, the gradient and two propagated copies."""
    user_count, item_count = schema.sizes(data)
    pair_count = sum(pairs.size(1) for pairs in schema.parts(data).values())
    return {
        "keep fewer interactions, as `core` does": pair_count * pair_bytes,
        "lower 'channels'": (user_count + item_count) * channels * 4 * table_count,
    }


def estimate_content_memory(
    data: HeteroData, k: int, edge_bytes: int
) -> MemoryEstimate:
    """The neighbour graphs of all modalities."""
    item_count = schema.sizes(data)[1]
    edge_count = item_count * len(schema.in_channels(data)) * min(k, item_count)
    return {"lower 'k', or leave out a modality": edge_count * edge_bytes}
