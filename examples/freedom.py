"""FREEDOM (arXiv 2211.06924) built from the layers, compared with LightGCN.

python examples/freedom.py [DATA_DIRECTORY]

The paper's small auxiliary loss on projected features is left out.
"""

import sys

import torch
from torch_geometric import EdgeIndex

from pyg_mmrec import evaluate, fit, load_data, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.models import LightGCN
from pyg_mmrec.nn import ItemConv
from pyg_mmrec.transforms import ModalityKNNGraph, RandomSplit
from pyg_mmrec.utils import normalize_graph


class FREEDOM(torch.nn.Module):
    def __init__(self, data, channels=64, num_layers=2, dropout=0.8):
        super().__init__()
        self.sizes = num_users, num_items = schema.sizes(data)
        self.num_layers, self.dropout = num_layers, dropout
        self.emb = torch.nn.Parameter(0.01 * torch.randn(sum(self.sizes), channels))
        self.conv = ItemConv()

        # The frozen item graph: each modality's neighbours, unweighted.
        graphs = schema.neighbor_graphs(ModalityKNNGraph(k=10)(data))
        edges, weights = [], []
        for name, (edge_index, cosine) in graphs.items():
            _, weight = normalize_graph(edge_index, torch.ones_like(cosine), num_items)
            edges.append(edge_index)
            weights.append((0.1 if name == "image" else 0.9) * weight)
        self.register_buffer("item_edges", EdgeIndex(torch.cat(edges, 1)), False)
        self.register_buffer("item_weight", torch.cat(weights), False)

        user, item = schema.pairs(data)
        self.register_buffer("pairs", torch.stack([user, item + num_users]), False)
        self.train()

    def build_graph(self, pairs):
        edge_index = torch.cat([pairs, pairs.flip(0)], dim=1)
        ones = self.emb.new_ones(edge_index.size(1))
        _, weight = normalize_graph(edge_index, ones, len(self.emb))
        return EdgeIndex(edge_index), weight  # An `EdgeIndex` is sorted only once.

    def train(self, mode=True):
        """Samples the edges of each training epoch. Evaluation uses all edges."""
        self.graph = self.build_graph(self.pairs)
        if mode:
            weight = self.graph[1][: self.pairs.size(1)]
            kept = weight.multinomial(round(len(weight) * (1 - self.dropout)))
            self.graph = self.build_graph(self.pairs[:, kept])
        return super().train(mode)

    def forward(self):
        x = total = self.emb
        for _ in range(self.num_layers):
            x = self.conv(x, *self.graph)
            total = total + x
        user, item = (total / (self.num_layers + 1)).split(self.sizes)
        ids = self.emb[len(user) :]
        return user, item + self.conv(ids, self.item_edges, self.item_weight)


def main(folder=None, **settings):
    torch.manual_seed(0)
    data = load_data(folder) if folder else RandomSplit()(synthetic_catalogue())
    results = {}
    for name, model in ("lightgcn", LightGCN(data)), ("freedom", FREEDOM(data)):
        fit(model, data, **settings)
        results[name] = evaluate(model, data)["recall@20"]
        print(f"{name}: test Recall@20 {results[name]:.4f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
