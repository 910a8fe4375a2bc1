"""Pairs of IDs for evaluating a trained recommender."""

import re

import numpy as np
import pandas as pd
import torch

from pyg_mmrec import schema
from pyg_mmrec.datasets.directory import has_mapped_ids, read_json_part
from pyg_mmrec.datasets.interactions import SIDES, read_interactions
from pyg_mmrec.datasets.mappings import read_mappings
from pyg_mmrec.io.columns import ColumnNames, check_roles
from pyg_mmrec.io.files import Source, get_suffix, to_path, wrap_file_errors
from pyg_mmrec.io.ids import to_objects


def read_pairs(
    source: Source,
    *,
    columns: ColumnNames | None = None,
    min_rating: float | None = None,
    encoding: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The user and item IDs, as text, of each distinct positive pair in a table.

    One of LATTICE's files, such as ``test.json``, is read too.
    """
    users, items, is_positive = read_labeled_pairs(
        source, columns=columns, min_rating=min_rating, encoding=encoding
    )
    return users[is_positive], items[is_positive]


def read_labeled_pairs(
    source: Source,
    *,
    columns: ColumnNames | None = None,
    min_rating: float | None = None,
    encoding: str | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Like :func:`read_pairs`, but for all pairs, with a mask of the positive ones."""
    path = None if isinstance(source, pd.DataFrame) else to_path(source)
    is_json_part = min_rating is None and _is_json_part(source)
    table = source
    if is_json_part:
        with wrap_file_errors(source):
            pairs = read_json_part(to_path(source)).numpy()
        table, columns = pd.DataFrame(pairs.T, columns=SIDES), None
    found = read_interactions(
        table, check_roles(columns), min_rating, encoding=encoding
    )
    is_positive = found.events["is_positive"].to_numpy()
    codes = {side: found.get_codes(side) for side in SIDES}
    order = np.argsort(~is_positive, kind="stable")  # One positive event suffices.
    pairs = np.stack([code.indices for code in codes.values()])[:, order]
    rows = order[schema.first_occurrences(torch.from_numpy(pairs)).numpy()]
    ids = {side: code.take(rows).dictionary_decode() for side, code in codes.items()}
    if path and (is_json_part or has_mapped_ids(path)):
        for side, mapping in read_mappings(path.parent, encoding).items():
            with wrap_file_errors(source):
                ids[side] = mapping.map_row_numbers(ids[side])
    return to_objects(ids["user"]), to_objects(ids["item"]), is_positive[rows]


def _is_json_part(source: Source) -> bool:
    with wrap_file_errors(source):
        if get_suffix(source) != ".json":
            return False
        with to_path(source).open("rb") as file:
            return re.match(rb'[^[{]*\{\s*"\d+"\s*:\s*\[', file.read(256)) is not None
