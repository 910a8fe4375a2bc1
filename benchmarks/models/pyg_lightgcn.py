"""PyG's `LightGCN`, on a CSR matrix that is normalised once: its fastest form."""

import torch
import torch_geometric
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from benchmarks.models import GRAPH_GRID, GRAPH_TRAINING, Model
from pyg_mmrec import fit, schema


class PyGLightGCN(torch.nn.Module):
    def __init__(self, data, channels=64, num_layers=2):
        super().__init__()
        self.sizes, size = schema.sizes(data), sum(schema.sizes(data))
        pairs = schema.pairs(data) + torch.tensor([[0], [self.sizes[0]]])
        graph = gcn_norm(to_undirected(pairs), num_nodes=size, add_self_loops=False)
        self.register_buffer("adjacency", to_torch_csr_tensor(*graph, size), False)
        self.model = torch_geometric.nn.LightGCN(
            size, channels, num_layers, normalize=False
        )

    def forward(self):
        return self.model.get_embedding(self.adjacency).split(self.sizes)

    def make_step_function(self):
        """A function that trains on one batch, with PyG's own loss and fused Adam."""
        optimizer = torch.optim.Adam(self.parameters(), lr=3e-3, fused=True)

        def run_step(batch):
            index = torch.stack(
                [batch[0].repeat(2), batch[1:].flatten() + self.sizes[0]]
            )
            seen, unseen = self.model(self.adjacency, index).chunk(2)
            self.model.recommendation_loss(seen, unseen, index.unique()).backward()
            optimizer.step()
            optimizer.zero_grad()

        return run_step


def train_pyg_lightgcn(data, seed, num_layers):
    model = PyGLightGCN(data, num_layers=num_layers)
    fit(model, data, progress=False, seed=seed, **GRAPH_TRAINING)
    return model


MODELS = [Model("PyG LightGCN", "PyG", train_pyg_lightgcn, GRAPH_GRID)]
