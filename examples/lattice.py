"""LATTICE compared with two models that ignore content.

python examples/lattice.py [DATA_DIRECTORY]
"""

import sys

from pyg_mmrec import evaluate, fit, load_data
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.training import build_model, make_settings
from pyg_mmrec.transforms import RandomSplit


def main(folder=None):
    data = load_data(folder) if folder else RandomSplit()(synthetic_catalogue())
    results = {}
    for name in "popular", "lightgcn", "lattice":
        settings = make_settings(model=name)
        model = build_model(data, settings)
        fit(model, data, **settings.for_fit())
        results[name] = evaluate(model, data)

    print(f"\nTest metrics on {folder or 'a synthetic catalogue'}")
    print(f"Protocol: {results['lattice'].protocol}\n")
    print(f"{'':10}{'Recall@20':>10}{'NDCG@20':>10}")
    for name, metrics in results.items():
        print(f"{name:10}{metrics['recall@20']:10.4f}{metrics['ndcg@20']:10.4f}")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
