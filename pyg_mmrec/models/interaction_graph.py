"""The filter's hops between items and users.

`pairs` are distinct and sorted by user, and `count` is each item's number of them.
"""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_mmrec.nn import ItemConv
from pyg_mmrec.utils import Graph
from pyg_mmrec.utils.principal import compute_top_eigenvectors

_MAX_USERS_PER_ITEM = 128


def build_path_graphs(
    pairs: Tensor, count: Tensor, sizes: tuple[int, int], sampled: bool
) -> dict[str, Graph]:
    """The hops to ``users`` and to ``items``. If `sampled`, the first follows only some
    of a popular item's users."""
    graphs = _build_hop_graphs(
        pairs, count, sizes, item_power=0.5, user_powers=(0.5, 0)
    )
    if sampled:
        edges, weight = graphs["users"]
        probability = (_MAX_USERS_PER_ITEM / count[pairs[1]]).clamp(max=1)
        draw = torch.rand(len(weight), generator=torch.Generator().manual_seed(0))
        graphs["users"] = (
            edges,
            weight * (draw.to(probability) < probability) / probability,
        )
    return graphs


def compute_low_rank_basis(
    pairs: Tensor, count: Tensor, sizes: tuple[int, int], rank: int
) -> Tensor:
    """The items' leading singular vectors, at most `rank` of them."""
    graphs, conv = _build_hop_graphs(pairs, count, sizes, 0.25, (0.5, 0.5)), ItemConv()
    value, vector = compute_top_eigenvectors(
        lambda x: conv(conv(x, *graphs["users"]), *graphs["items"]),
        sizes[1],
        min(rank, max(min(sizes) // 4, 1)),
        count.device,
    )
    # A soft cut, like that of a ridge regression.
    shrink = value / (value + 4 * value[0] + 1e-6 * value[-1])
    return vector * shrink.sqrt() * (count > 0).unsqueeze(1)


def _build_hop_graphs(
    pairs: Tensor,
    count: Tensor,
    sizes: tuple[int, int],
    item_power: float,
    user_powers: tuple[float, float],
) -> dict[str, Graph]:
    """From items to their users, and back, over powers of the degrees."""
    user, item = pairs
    degree = user.bincount()[user].to(count)
    forward, backward = (count[item] ** -item_power / degree**p for p in user_powers)
    by_item = item.argsort(stable=True)  # Else each hop would permute the weights.
    to_users = EdgeIndex(pairs.flip(0), sparse_size=sizes[::-1])
    to_items = EdgeIndex(pairs[:, by_item], sparse_size=sizes)
    return {"users": (to_users, forward), "items": (to_items, backward[by_item])}
