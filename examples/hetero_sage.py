"""A GraphSAGE link predictor on HeteroData, with and without a learned item graph.

python examples/hetero_sage.py [DATA_DIRECTORY]
"""

import sys

import torch
import torch.nn.functional as F
from torch_geometric.nn import HeteroConv, SAGEConv
from torch_geometric.utils import dropout_edge

from pyg_mmrec import evaluate, fit, load_data, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.nn import ItemConv, LatentItemGraph
from pyg_mmrec.transforms import RandomSplit

LIKES = schema.INTERACTS
LIKED_BY = "item", "liked_by", "user"
SIMILAR = "item", "similar_to", "item"


class Model(torch.nn.Module):
    def __init__(self, data, content, width=64):
        super().__init__()
        self.user_emb, self.item_emb = (
            torch.nn.Parameter(0.01 * torch.randn(n, width)) for n in schema.sizes(data)
        )
        self.convs = torch.nn.ModuleList(
            HeteroConv(
                {
                    LIKES: SAGEConv(width, width, bias=False, root_weight=False),
                    LIKED_BY: SAGEConv(width, width, bias=False, root_weight=False),
                    SIMILAR: ItemConv(),  # Unlike SAGEConv, it takes edge weights.
                }
            )
            for _ in range(2)
        )
        self.graph = None
        if content:
            self.graph = LatentItemGraph(schema.in_channels(data), cached=True)

    def forward(self, data):
        x = {"user": self.user_emb, "item": self.item_emb}
        # Edge dropout limits leakage of the target edges into message passing.
        likes, _ = dropout_edge(data[LIKES].edge_index, 0.5, training=self.training)
        edges, weights = {LIKES: likes, LIKED_BY: likes.flip(0)}, {}
        if self.graph is not None:
            edges[SIMILAR], weights[SIMILAR] = self.graph(
                schema.features(data), graph_dict=schema.neighbor_graphs(data)
            )
        for conv in self.convs:
            x = conv(x, edges, edge_weight_dict=weights)
        return 2 * F.normalize(x["user"]), F.normalize(x["item"])  # Scaled cosines.


def main(folder=None, **settings):
    data = load_data(folder) if folder else RandomSplit()(synthetic_catalogue())
    results = {}
    for name, content in ("alone", False), ("with content", True):
        torch.manual_seed(0)
        model = Model(data, content)
        fit(model, data, lr=0.01, **settings)
        results[name] = evaluate(model, data)["recall@20"]
        print(f"{name}: test Recall@20 {results[name]:.4f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
