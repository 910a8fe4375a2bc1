"""PyG's own LightGCN, with and without item content. The lines marked + add it.

python examples/pyg_lightgcn.py [DATA_DIRECTORY]
"""

import sys

import torch
from torch_geometric.nn import LightGCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from pyg_mmrec import evaluate, fit, load_data
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.nn import LATTICEConv  # +
from pyg_mmrec.schema import features, in_channels, neighbor_graphs, pairs, sizes
from pyg_mmrec.transforms import RandomSplit


class Model(torch.nn.Module):
    def __init__(self, data, content, num_layers=6):
        super().__init__()
        self.sizes = sizes(data)
        size, (user, item) = sum(self.sizes), pairs(data)
        edge_index = to_undirected(torch.stack([user, item + self.sizes[0]]))
        # LightGCN is fastest on a CSR matrix that is normalised once.
        graph = gcn_norm(edge_index, num_nodes=size, add_self_loops=False)
        self.register_buffer("adj_t", to_torch_csr_tensor(*graph, size), False)
        self.gcn = LightGCN(size, 64, num_layers, normalize=False)
        self.conv = content and LATTICEConv(in_channels(data), cached=True)  # +

    def forward(self, data):
        user, item = self.gcn.get_embedding(self.adj_t).split(self.sizes)
        if self.conv:  # +
            ids, x_dict = self.gcn.embedding.weight[len(user) :], features(data)  # +
            item = item + self.conv(ids, x_dict, graph_dict=neighbor_graphs(data))  # +
        return user, item


def main(folder=None, **settings):
    data = load_data(folder) if folder else RandomSplit()(synthetic_catalogue())
    # Tuned without content, on the validation part of Amazon Clothing.
    tuned = {"lr": 0.01, "eval_every": 3, "patience": 3}
    tuned["batch_size"] = min(8192, pairs(data).size(1) // 12)
    results = {}
    for name, content in ("alone", False), ("with content", True):
        torch.manual_seed(0)
        model = Model(data, content)
        fit(model, data, **tuned | settings)  # It refreshes the graph each epoch.
        results[name] = evaluate(model, data)["recall@20"]
        print(f"{name}: test Recall@20 {results[name]:.4f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
