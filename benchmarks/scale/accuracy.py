"""The accuracy of the large-data paths relative to the exact ones."""

import torch

from benchmarks.measure import make_cell
from pyg_mmrec import schema
from pyg_mmrec.training import make_settings, run_experiment
from pyg_mmrec.utils import knn_graph
from pyg_mmrec.utils.principal import whiten


def measure_neighbor_recall(bench):
    def find_edge_keys(x, exact):
        neighbor, center = knn_graph(x, exact=exact)[0]
        return (center * len(x) + neighbor)[neighbor != center]

    for name, raw in schema.features(bench.load_dataset("clothing")).items():
        for form, x in ("raw", raw), ("whitened", whiten(raw, 256, 0.25)):
            found = (
                torch.isin(find_edge_keys(x, True), find_edge_keys(x, False))
                .float()
                .mean()
            )
            yield {
                "Features": f"{name}, {form}, {len(x):,} x {x.size(1):,}",
                "Neighbour recall": make_cell(float(found)),
            }


def compare_large_data_path(bench):
    data = bench.load_dataset("clothing")
    for name in bench.select_parts(["hybrid", "lattice"]):
        recalls = []
        for large in False, True:
            settings = make_settings(model=name, large=large, **bench.quick_settings)
            report = run_experiment(data, settings, progress=False)
            recalls.append((report["test"] or report["val"])["recall@20"])
        yield {
            "Model": name,
            "Exact path": make_cell(recalls[0]),
            "Large-data path": make_cell(recalls[1]),
            "Recall ratio": make_cell(recalls[1] / recalls[0]),
        }
