import os
from pathlib import Path

import numpy as np
import torch

from pyg_mmrec.errors import InputError


def write_synthetic_ogb(
    name: str, root: str | os.PathLike[str], num_nodes: int = 1000
) -> None:
    """Writes a synthetic substitute for ``"ogbl-collab"`` or ``"ogbn-products"`` under
    `root`, in OGB's format.

    Each node is in one of 20 groups, which is its class. Its features are a noisy copy
    of the group's, and nine in ten edges stay within a group.
    """
    if name not in ("ogbl-collab", "ogbn-products"):
        raise InputError(f"there is no synthetic '{name}'")
    rng, directory = np.random.default_rng(0), Path(root, name.replace("-", "_"))
    directory.mkdir(parents=True)
    (directory / "RELEASE_v1.txt").touch()

    def write_csv(path: str, rows: object, fmt: str = "%d") -> None:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(directory / f"{path}.csv.gz", np.asarray(rows), fmt, ",")

    group = np.arange(num_nodes) % 20
    edge = rng.integers(num_nodes, size=(8 * num_nodes, 2))
    within = rng.random(len(edge)) < 0.9
    edge[within, 1] += group[edge[within, 0]] - group[edge[within, 1]]
    edge %= num_nodes
    if name == "ogbl-collab":
        parts = np.split(edge, [6 * num_nodes, 7 * num_nodes])
        edge = parts[0]
        write_csv("raw/edge_weight", rng.integers(1, 4, len(edge)))
        write_csv("raw/edge_year", rng.integers(2000, 2018, len(edge)))
        (directory / "split/time").mkdir(parents=True)
        for part, pairs in zip(("train", "valid", "test"), parts, strict=True):
            negative = rng.integers(num_nodes, size=pairs.shape)
            path = directory / f"split/time/{part}.pt"
            torch.save({"edge": pairs, "edge_neg": negative}, path)
    else:
        write_csv("raw/node-label", group)
        parts = np.array_split(rng.permutation(num_nodes), 3)
        for part, nodes in zip(("train", "valid", "test"), parts, strict=True):
            write_csv(f"split/sales_ranking/{part}", nodes)

    x = rng.normal(size=(20, 32))[group] + 3 * rng.normal(size=(num_nodes, 32))
    write_csv("raw/node-feat", x, "%.4f")
    write_csv("raw/edge", edge)
    write_csv("raw/num-node-list", [num_nodes])
    write_csv("raw/num-edge-list", [len(edge)])
