"""PMGT on an OGB data set, compared with raw features by OGB's evaluator.

python examples/pmgt_ogb.py [OGB_DIRECTORY [ogbl-collab | ogbn-products | ...]]

OGB downloads a data set if it is missing. The default is synthetic data.
"""

import sys
import tempfile

import torch
import torch.nn.functional as F

from pyg_mmrec.datasets import OGBGraph, write_synthetic_ogb
from pyg_mmrec.training import pretrain


def classify(x, y, train):
    """Every node's class scores, from a ridge regression on the training nodes."""
    x = F.pad(x, (0, 1), value=1)
    gram = x[train].T @ x[train] + torch.eye(x.size(1))
    return x @ torch.linalg.solve(gram, x[train].T @ F.one_hot(y[train, 0]).float())


def main(root=None, name="ogbl-collab", **settings):
    with tempfile.TemporaryDirectory() as scratch:
        if root is None:
            write_synthetic_ogb(name, scratch)
        dataset = OGBGraph(name, root or scratch)
    graph, results = dataset.graph, {}

    model, _ = pretrain(graph, **settings)
    for label, out in ("features", F.normalize(graph.x)), ("pmgt", model.embed(graph)):
        if name.startswith("ogbn"):
            out = classify(out.cpu(), graph.y, dataset.split["train"])
        [(metric, results[label])] = dataset.evaluate(out, "test").items()
        print(f"{label}: test {metric} {results[label]:.4f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
