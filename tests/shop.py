"""A small synthetic shop as frames, in ids that are not row numbers."""

import numpy as np
import pandas as pd

from pyg_mmrec import Recommender, schema
from pyg_mmrec.datasets import synthetic_catalogue
from tests.settings import select_settings

TASTES = 10
ODD_TITLES = ["<script>alert(1)</script>", "=1+1", 'a "b", c;=d\né', "NA"]


def item_id(row):
    return f"{row:03}"


def taste_of(ids):
    return np.array([int(id) % TASTES for id in ids])


def make_shop(num_users=150, num_items=100):
    """Pairs, a catalogue and features. The last ten items have no interactions, and
    ten more have features only."""
    data = synthetic_catalogue(num_users, num_items + 10, TASTES, items_per_user=12)
    user, item = schema.pairs(data).numpy()
    ids = np.array([item_id(row) for row in range(num_items + 10)])
    pairs = pd.DataFrame({"user": [f"u{row}" for row in user], "item": ids[item]})
    titles = [f"{ODD_TITLES[row % 4]} {row}" for row in range(num_items)]
    features = {
        name: pd.DataFrame({"item": ids, "features": list(x.numpy())})
        for name, x in schema.features(data).items()
    }
    return (
        pairs[item < num_items - 10].drop_duplicates(),
        pd.DataFrame({"item": ids[:num_items], "title": titles}),
        features,
    )


def fit_shop(model="lattice", shop=None, settings=None, **options):
    pairs, items, features = shop or make_shop()
    quick = {"epochs": 8, "lr": 0.03, "channels": 16, "batch_size": 256}
    recommender = Recommender(**select_settings(model, **quick | (settings or {})))
    return recommender.fit(
        pairs, items=items, features=features, progress=False, **options
    )
