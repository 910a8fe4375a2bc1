"""A model in one file, with its own loss and per-epoch edge dropout.

pyg-mmrec train DATA --model examples/own_model.py:DropoutGCN --set edge_dropout=0.3
pyg-mmrec tune DATA --model examples/own_model.py:DropoutGCN --trials 10
python examples/own_model.py [DATA_DIRECTORY]
"""

import sys
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch_geometric import EdgeIndex

from pyg_mmrec import Recommender, load_data, register_model, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.models import RecommenderModel, SearchRange
from pyg_mmrec.nn import BPRLoss, ItemConv
from pyg_mmrec.utils import normalize_graph


@register_model("dropout_gcn")
class DropoutGCN(RecommenderModel):
    @dataclass
    class Config:
        channels: int = 64
        num_layers: int = 2
        edge_dropout: float = 0.2
        alignment_weight: float = 0.05
        lr: float = 0.01  # Another default for a setting of the loop.

    search_space = RecommenderModel.search_space | {
        "edge_dropout": SearchRange(0.0, 0.8),
        "num_layers": [1, 2, 3],
    }

    def __init__(self, data, config):
        super().__init__(data, config)
        node_count = self.num_users + self.num_items
        self.emb = torch.nn.Parameter(0.01 * torch.randn(node_count, config.channels))
        self.conv = ItemConv()
        user, item = schema.pairs(data)
        self.register_buffer("pairs", torch.stack([user, item + self.num_users]), False)

    def build_graph(self, pairs):
        edge_index = torch.cat([pairs, pairs.flip(0)], dim=1)
        ones = self.emb.new_ones(edge_index.size(1))
        _, weight = normalize_graph(edge_index, ones, len(self.emb))
        return EdgeIndex(edge_index), weight  # An `EdgeIndex` is sorted only once.

    def on_epoch_start(self, epoch):
        is_kept = torch.rand(self.pairs.size(1)) >= self.config.edge_dropout
        self.training_graph = self.build_graph(self.pairs[:, is_kept])

    def forward(self):
        graph = self.training_graph if self.training else self.build_graph(self.pairs)
        x = total = self.emb
        for _ in range(self.config.num_layers):
            x = self.conv(x, *graph)
            total = total + x
        return total.split([self.num_users, self.num_items])

    def compute_loss(self, batch):
        user, item, index = self.embed_batch(batch)
        distance = 1 - F.cosine_similarity(user, item[index[0]])
        return {
            "bpr": BPRLoss(self.settings.l2)(user, item, index),
            "alignment": self.config.alignment_weight * distance.mean(),
        }


def main(directory=None, **settings):
    data = load_data(directory) if directory else synthetic_catalogue()
    results = {}
    for name in "popular", "dropout_gcn":
        recommender = Recommender(name, **settings).fit(data, refit=False)
        results[name] = recommender.metrics["test"]["recall@20"]
        print(f"{name}: test Recall@20 {results[name]:.4f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
