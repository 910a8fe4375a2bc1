"""Your own module, trained alone and under LATTICE.

python examples/own_backbone.py [DATA_DIRECTORY]
"""

import sys

import torch

from pyg_mmrec import evaluate, fit, load_data
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.models import LATTICE
from pyg_mmrec.nn import ItemConv
from pyg_mmrec.transforms import RandomSplit


class UsersFromItems(torch.nn.Module):
    """A user is the sum of the items that they have."""

    def __init__(self, num_items, channels=64):
        super().__init__()
        self.items = torch.nn.Parameter(0.01 * torch.randn(num_items, channels))
        self.conv = ItemConv()

    def forward(self, data):  # `data` holds only the training pairs.
        item_to_user = data["user", "item"].edge_index.flip(0)
        size = data["item"].num_nodes, data["user"].num_nodes
        return self.conv(self.items, item_to_user, size=size), self.items


def main(folder=None):
    torch.manual_seed(0)
    data = load_data(folder) if folder else RandomSplit()(synthetic_catalogue())
    num_items, results = data["item"].num_nodes, {}
    for name, model in [
        ("alone", UsersFromItems(num_items)),
        ("lattice", LATTICE(data, UsersFromItems(num_items))),
    ]:
        fit(model, data)
        results[name] = evaluate(model, data)
        print(f"{name}: test Recall@20 {results[name]['recall@20']:.4f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
