"""Files, frames and generators to :class:`HeteroData`."""

from pyg_mmrec.datasets.load import load_data
from pyg_mmrec.datasets.ogb import OGBGraph
from pyg_mmrec.datasets.pairs import read_labeled_pairs, read_pairs
from pyg_mmrec.datasets.power_law import write_power_law
from pyg_mmrec.datasets.public import AmazonReviews, MovieLens
from pyg_mmrec.datasets.synthetic import synthetic_catalogue
from pyg_mmrec.datasets.synthetic_ogb import write_synthetic_ogb
from pyg_mmrec.io.items import Items, read_items
from pyg_mmrec.io.lists import read_ids

__all__ = [
    "AmazonReviews",
    "Items",
    "MovieLens",
    "OGBGraph",
    "load_data",
    "read_ids",
    "read_items",
    "read_labeled_pairs",
    "read_pairs",
    "synthetic_catalogue",
    "write_power_law",
    "write_synthetic_ogb",
]
