"""LATTICE as it was published, with dense item-by-item matrices, from its equations.

As there, the first step of an epoch builds the graph and the others reuse it.
"""

import torch
import torch.nn.functional as F

from benchmarks.models import GRAPH_GRID, GRAPH_TRAINING, Model
from benchmarks.models.pyg_lightgcn import PyGLightGCN
from pyg_mmrec import fit, schema
from pyg_mmrec.errors import InputError


def normalize_adjacency(similarity):
    degree = similarity.sum(1)
    scale = degree.where(degree > 0, torch.inf).rsqrt()
    return scale.unsqueeze(1) * similarity * scale


def build_dense_knn(x, k):
    x = F.normalize(x)
    cosine = x @ x.T
    value, index = cosine.topk(min(k, len(x)))
    return normalize_adjacency(torch.zeros_like(cosine).scatter(1, index, value.relu()))


class DenseLATTICEConv(torch.nn.Module):
    def __init__(self, data, k=10, skip=0.5):
        super().__init__()
        self.k, self.skip, self.graph = k, skip, None
        self.x_dict = {
            m: x.float().nan_to_num() for m, x in schema.features(data).items()
        }
        self.initial = {m: build_dense_knn(x, k) for m, x in self.x_dict.items()}
        shape = schema.sizes(data)[1:] * 2
        for name, (edges, cosine) in schema.neighbor_graphs(data).items():
            precomputed = torch.sparse_coo_tensor(edges.flip(0), cosine.relu(), shape)
            self.initial[name] = normalize_adjacency(precomputed.to_dense())
        self.lins = torch.nn.ModuleDict(
            {m: torch.nn.Linear(x.size(1), 64) for m, x in self.x_dict.items()}
        )
        self.logits = torch.nn.Parameter(torch.zeros(len(self.initial)))

    def train(self, mode=True):
        self.graph = None  # The loop calls this before each epoch and each validation.
        return super().train(mode)

    def build_modality_graph(self, name):
        if name not in self.x_dict:
            return self.initial[name]
        x = self.x_dict[name]
        learned = build_dense_knn(self.lins[name](x) * x.any(1, keepdim=True), self.k)
        return self.skip * self.initial[name] + (1 - self.skip) * learned

    def forward(self, item_emb):
        graph = self.graph
        if graph is None:
            shares = zip(self.logits.softmax(0), self.initial, strict=True)
            graph = sum(
                share * self.build_modality_graph(name) for share, name in shares
            )
            self.graph = graph.detach()
        return F.normalize(graph @ item_emb)


class DenseLATTICE(PyGLightGCN):
    def __init__(self, data, num_layers):
        super().__init__(data, num_layers=num_layers)
        self.conv = DenseLATTICEConv(data)

    def forward(self):
        user, item = super().forward()
        return user, item + self.conv(self.model.embedding.weight[len(user) :])


def train_dense_lattice(data, seed, num_layers):
    if not schema.in_channels(data):
        raise InputError("LATTICE needs a modality")
    model = DenseLATTICE(data, num_layers)
    fit(model, data, progress=False, seed=seed, device="cpu", **GRAPH_TRAINING)
    return model


MODELS = [
    Model("Dense LATTICE", "equations", train_dense_lattice, GRAPH_GRID, dense=16)
]
