"""MCNLoader in place of NeighborLoader, in a plain loop and through Lightning.

python examples/mcn_sage.py [DATA_DIRECTORY]

SAGEConv learns to predict an item's features from the items that share its users, to
impute a missing description. It needs `pip install pytorch-lightning`.
"""

import sys

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch_geometric.data.lightning import LightningNodeData
from torch_geometric.nn import SAGEConv

from pyg_mmrec import load_data
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.loader import MCNLoader
from pyg_mmrec.models import node_features
from pyg_mmrec.sampler import MCNSampler
from pyg_mmrec.training import item_graph
from pyg_mmrec.utils import has_features


class Model(pl.LightningModule):
    def __init__(self, channels):
        super().__init__()
        # A context is already several hops deep, so one layer reads all of it.
        self.conv = SAGEConv(channels, channels, root_weight=False)

    def forward(self, batch):
        """The cosine of each seed's predicted and true features."""
        prediction = self.conv(batch.x, batch.edge_index)[: batch.batch_size]
        return F.cosine_similarity(prediction, batch.x[: batch.batch_size])

    def training_step(self, batch):
        return -self(batch).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def train_with_loop(model, graph, nodes, epochs):
    loader = MCNLoader(
        graph,
        num_neighbors=[10, 5, 2],
        weight_attr="edge_weight",
        input_nodes=nodes,
        batch_size=128,
        shuffle=True,
    )
    optimizer = model.configure_optimizers()
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            model.training_step(batch).backward()
            optimizer.step()


def train_with_lightning(model, graph, nodes, epochs):
    sampler = MCNSampler(graph, [10, 5, 2], weight_attr="edge_weight")
    data = LightningNodeData(graph, nodes, node_sampler=sampler, batch_size=128)
    trainer = pl.Trainer(
        devices=1, max_epochs=epochs, logger=False, enable_checkpointing=False
    )
    trainer.fit(model, data)


def main(folder=None, epochs=5):
    torch.manual_seed(0)
    graph = item_graph(load_data(folder) if folder else synthetic_catalogue())
    x = next(iter(node_features(graph).values()))
    graph.x = F.normalize(x.nan_to_num().float())
    known = has_features(x).nonzero().flatten()
    test, train = known[torch.randperm(len(known))].tensor_split([len(known) // 5])
    loader = MCNLoader(
        graph, weight_attr="edge_weight", input_nodes=test, batch_size=512
    )

    mean = graph.x[train].mean(0, keepdim=True)
    results = {"mean item": F.cosine_similarity(mean, graph.x[test]).mean().item()}
    for name, run in ("plain", train_with_loop), ("lightning", train_with_lightning):
        model = Model(x.size(1))
        run(model, graph, train, epochs)
        results[name] = torch.cat([model(batch) for batch in loader]).mean().item()
    for name, cosine in results.items():
        print(f"{name}: test cosine {cosine:.3f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:2])
