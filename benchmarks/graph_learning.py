"""Graph learning on synthetic data whose raw neighbours carry little signal."""

import torch

from benchmarks.measure import make_cell
from benchmarks.models.built_in import train_model
from pyg_mmrec import evaluate
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.transforms import RandomSplit
from pyg_mmrec.utils import knn_graph


def make_hidden_signal_data(seed):
    """One modality with clusters in a low-variance subspace, and one of noise."""
    data = synthetic_catalogue(seed=seed)
    item, generator = data["item"], torch.Generator().manual_seed(seed + 1)

    def draw_normal(*shape):
        return torch.randn(shape, generator=generator)

    signal = 0.5 * draw_normal(int(item.taste.max()) + 1, 8)[item.taste]
    x = torch.cat([signal, draw_normal(item.num_nodes, 24)], dim=1)
    del item.text_feat, item.image_feat
    item.signal_feat = x @ torch.linalg.qr(draw_normal(32, 32)).Q
    item.noise_feat = draw_normal(item.num_nodes, 32)
    return RandomSplit(seed)(data)


def measure_graph_quality(data, skip, **overrides):
    """Test Recall@20, the neighbours' cluster purity, and the noise's weight."""
    model = train_model(data, model="lattice", device="cpu", skip=skip, **overrides)
    graph, x = model.conv.graph, data["item"].signal_feat
    if skip < 1:
        x = graph.graphs["signal"].lin(x)
    neighbor, center = knn_graph(x)[0]
    taste, other = data["item"].taste, neighbor != center
    return {
        "recall": evaluate(model, data)["recall@20"],
        "purity": float((taste[neighbor] == taste[center])[other].float().mean()),
        "noise": graph.modality_weights["noise"],
    }


def compare_skip_values(bench):
    graphs = {"Frozen (`skip=1`)": 1, "`skip=0.9`": 0.9, "Default": 0.5}
    titles = "Test Recall@20", "Neighbour purity", "Noise modality weight"
    for name in bench.select_parts(bench.select_size(graphs, ["Default"])):
        for seed in bench.select_seeds(3):
            data = make_hidden_signal_data(seed)
            found = measure_graph_quality(
                data, graphs[name], seed=seed, **bench.quick_settings
            ).values()
            yield {"Graph": name} | dict(
                zip(titles, map(make_cell, found), strict=True)
            )
