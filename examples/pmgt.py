"""Pre-trains PMGT, then initializes NCF and DCN from its embeddings.

python examples/pmgt.py [DATA_DIRECTORY]
"""

import sys

from pyg_mmrec import evaluate, fit, load_data
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.training import build_model, item_graph, make_settings, pretrain
from pyg_mmrec.transforms import RandomSplit


def main(folder=None):
    if folder:
        data = load_data(folder)
    else:
        print("Synthetic data")
        data = RandomSplit()(synthetic_catalogue(1000, 600, num_tastes=30))

    graph = item_graph(data)  # From the training interactions alone.
    pmgt, _ = pretrain(graph)
    starts = {"default": None, "PMGT": pmgt.embed(graph)}

    results = {}
    for name, metric in ("ncf", "recall@20"), ("dcn", "auc"):
        settings = make_settings(model=name)
        for start, embeddings in starts.items():
            model = build_model(data, settings, init=embeddings)
            fit(model, data, progress=False, **settings.for_fit())
            results[name, start] = evaluate(model, data)[metric]
            print(f"{name}, {start} start: test {metric} {results[name, start]:.4f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
