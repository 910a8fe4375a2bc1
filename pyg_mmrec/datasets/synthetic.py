import torch
from torch_geometric.data import HeteroData

from pyg_mmrec import schema


def synthetic_catalogue(
    num_users: int = 3000,
    num_items: int = 3000,
    num_tastes: int = 100,
    items_per_user: int = 7,
    seed: int = 0,
) -> HeteroData:
    """A synthetic catalogue with planted clusters and two modalities, not yet split.

    Each item belongs to one cluster, which is stored as ``data["item"].taste``. Its
    ``text`` and ``image`` features are noisy copies of that cluster's, and 10% of the
    items have no image. Each user draws 85% of the items from two clusters and the
    rest from any, popular items more often, at random times.
    """
    generator = torch.Generator().manual_seed(seed)

    def draw_uniform(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=generator)

    def draw_integers(bound: int, *shape: int) -> torch.Tensor:
        return torch.randint(bound, shape, generator=generator)

    taste = torch.arange(num_items) % num_tastes
    x_dict = {}
    for name, width, noise in ("text", 32, 0.8), ("image", 64, 1.5):
        centers = torch.randn(num_tastes, width, generator=generator)
        offsets = torch.randn(num_items, width, generator=generator)
        x_dict[name] = centers[taste] + noise * offsets
    x_dict["image"][draw_uniform(num_items) < 0.1] = 0

    shape = num_users, items_per_user
    preferred = draw_integers(num_tastes, num_users, 2)
    drawn = preferred.gather(1, draw_integers(2, *shape))
    drawn = drawn.where(draw_uniform(*shape) < 0.85, draw_integers(num_tastes, *shape))
    rank = (draw_uniform(*shape) ** 1.5 * taste.bincount()[drawn]).long()
    item = (rank * num_tastes + drawn).flatten()
    user = torch.arange(num_users).repeat_interleave(items_per_user)
    edge_index = torch.stack([user, item])
    data = schema.make_data(
        edge_index, num_users, num_items, x_dict, time=draw_uniform(len(item))
    )
    data["item"].taste = taste
    return data
