"""A small log of orders, and its pairs by ID."""

import pandas as pd

from pyg_mmrec import schema
from pyg_mmrec.datasets import read_pairs

PAIRS = [("éva", item) for item in "pqr"] + [("max", item) for item in "qrs"]
ORDERS = pd.DataFrame(PAIRS, columns=["user_id", "item_id"])
ORDERS_CSV = ORDERS.to_csv(index=False, lineterminator="\n")


def to_id_pairs(data, pairs):
    user, item = pairs.numpy()
    users, items = schema.ids(data, "user"), schema.ids(data, "item")
    return list(zip(users[user], items[item], strict=True))


def get_id_pairs(data):
    return {part: to_id_pairs(data, p) for part, p in schema.parts(data).items()}


def get_positives(data):
    return {pair for pairs in get_id_pairs(data).values() for pair in pairs}


def get_hidden(data):
    return to_id_pairs(data, schema.get_hidden_pairs(data))


def list_pairs(source, **options):
    return list(zip(*read_pairs(source, **options), strict=True))
