"""Feature matrices and precomputed neighbour graphs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import find_columns, resolve_column_spec
from pyg_mmrec.io.files import Source, get_suffix, open_text, to_path, wrap_file_errors
from pyg_mmrec.io.formats import is_typed, read_typed
from pyg_mmrec.io.ids import make_row_ids
from pyg_mmrec.io.joins import choose_id_column
from pyg_mmrec.io.memory import get_memory_limit
from pyg_mmrec.io.pair_record import RECORD_FIELD, load_record
from pyg_mmrec.io.table import Table
from pyg_mmrec.utils import Graph, has_features
from pyg_mmrec.utils.features import MAX_IN_MEMORY_ELEMENTS


class Features(NamedTuple):
    """Row i of `x` belongs to ``ids[i]``. A row of zeros lacks the modality.

    `trained_pairs` is a record as described in :mod:`pyg_mmrec.io.pair_record`.
    """

    ids: pa.Array
    x: Tensor
    trained_pairs: np.ndarray | None = None


def read_features(
    source: Source, columns: Mapping[str, str], encoding: str | None = None
) -> Features:
    """Features keyed by ID: a ``.npz``, Parquet or JSON Lines file, or a frame."""
    path = None if isinstance(source, pd.DataFrame) else to_path(source)
    if path and get_suffix(path) in (".jsonl", ".ndjson"):
        with open_text(path, encoding or "utf-8-sig") as file:
            source = pd.read_json(file, lines=True, dtype=False)
    stored = None
    if is_typed(source):
        # The catalogue's ID column is only the first choice here.
        preferred = columns.get("id"), columns.get("item")
        table = read_typed(source, lambda header: _select_columns(header, preferred))
        choose_id_column(table, None, [*preferred, "item_id"])
        if (column := table.columns.pop(RECORD_FIELD, None)) is not None:
            stored = np.array(column.drop_null().unique().to_pylist(), dtype=str)
        rows = _to_matrix(table)
    elif get_suffix(source) == ".npz":
        with _open_arrays(to_path(source), "ids", "features") as archive:
            rows, stored = archive["features"], archive.get(RECORD_FIELD)
            try:
                keys = archive["ids"]
            except ValueError as error:  # As with the text in a pandas column.
                raise InputError(
                    f"{error}: save the ids as numpy.array(ids, dtype=str)"
                ) from error
        if keys.shape != rows.shape[:1]:
            raise InputError(f"the shapes {keys.shape} and {rows.shape} do not fit")
        cells = keys.tolist() if keys.dtype.kind in "SU" else keys
        table = Table({"id": pa.table({"": cells})[0]}, {})
    else:
        raise InputError("expected .npz with 'ids' and 'features', Parquet or .jsonl")
    ids = table.get_unique_ids("id")
    record = None if stored is None else load_record(stored, path)
    return Features(ids, _to_features(rows), record)


def is_keyed(path: Path) -> bool:
    if get_suffix(path) != ".npz":
        return False
    with wrap_file_errors(path), _open_arrays(path) as archive:
        return {"ids", "features"} <= set(archive)


def read_numbered_features(path: Path, num_items: int) -> Features:
    """The features in a directory whose IDs are row numbers.

    A ``.npy`` file has one row for each item, and a large one is memory-mapped. A
    ``.npz`` file has ``ids`` and ``features`` in any order, and may add items to the
    `num_items` that are known.
    """
    if get_suffix(path) == ".npy":
        # Copy on write, so that the file never changes.
        x = _to_features(np.lib.format.open_memmap(path, "c"))
        _check_rows(len(x), num_items)
        return Features(make_row_ids(num_items), x)
    found = read_features(path, {})
    index = Table({"id": pa.chunked_array([found.ids])}, {}).get_row_numbers("id")
    if index.min() >= num_items or index.max() >= num_items + len(index):
        raise InputError(
            f"the ids {index.min()} to {index.max()} do not match the items "
            f"0 to {num_items - 1}"
        )
    return found._replace(ids=pa.array(index).cast(pa.string()))


def read_neighbors(path: Path, num_items: int) -> Graph:
    """The graph in ``neighbors`` and ``cosine``, each ``[num_items, k]``."""
    with _open_arrays(path, "neighbors", "cosine") as archive:
        stored, cosine = archive["neighbors"], archive["cosine"]
    if stored.ndim != 2 or stored.shape != cosine.shape or stored.size == 0:
        raise InputError("'neighbors' and 'cosine' must both have the shape [items, k]")
    _check_rows(len(stored), num_items)
    neighbors = stored.astype(np.int64)
    if stored.dtype.kind == "f" and (neighbors != stored).any():
        raise InputError("'neighbors' must hold whole numbers")
    if neighbors.min() < 0:
        raise InputError(f"the neighbour {neighbors.min()} is negative")
    if neighbors.max() >= num_items:
        raise InputError(f"the neighbour {neighbors.max()} is not among the items")
    cosine = cosine.astype(np.float32)
    if not np.isfinite(cosine).all():
        row = np.isfinite(cosine).all(1).argmin()
        raise InputError(f"row {row} has a cosine that is NaN or infinite")
    center = np.arange(num_items).repeat(neighbors.shape[1])
    edge_index = torch.from_numpy(np.stack([neighbors.ravel(), center]))
    return edge_index, torch.from_numpy(cosine.ravel())


@contextmanager
def _open_arrays(path: Path, *names: str) -> Iterator[np.lib.npyio.NpzFile]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if not set(names) <= set(archive):
            raise InputError(f"expected the arrays {[*names]}, found {[*archive]}")
        assert archive.zip is not None
        _check_memory(sum(member.file_size for member in archive.zip.infolist()))
        yield archive


def _select_columns(
    header: list[str], id_names: Sequence[str | None]
) -> dict[str, int]:
    key = resolve_column_spec("id", {}).prepend_names(*id_names)
    found = find_columns(header, {"id": key._replace(multiple=True)})
    return found | {
        name if name == RECORD_FIELD else f"feature {name!r}": at
        for at, name in enumerate(header)
        if at not in found.values()
        and not name.startswith("__index_level_")  # An unnamed pandas index.
    }


def _to_matrix(table: Table) -> np.ndarray:
    """From one column of lists, or else from a column for each channel."""
    columns = {role: column for role, column in table.columns.items() if role != "id"}
    lists = [role for role, c in columns.items() if hasattr(c.type, "value_field")]
    numbers = [
        column.to_numpy()
        for column in columns.values()
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    ]
    if columns and len(numbers) == len(columns):
        return np.column_stack(numbers)
    if len(lists) != 1:
        raise InputError("expected ids and one column of lists, or columns of numbers")
    column = columns[lists[0]]
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    width = lengths.max(initial=0)
    table.check_cells(
        (lengths == 0) | (lengths == width), lists[0], f"is not {width} long"
    )
    values = pc.list_flatten(column).to_numpy()
    rows = np.zeros((len(column), width), dtype=values.dtype)
    rows[lengths > 0] = values.reshape(np.count_nonzero(lengths), width)
    return rows


def _to_features(array: np.ndarray) -> Tensor:
    if array.dtype.kind not in "fiub":
        raise InputError(f"features must be numbers, not {array.dtype}")
    is_usable = array.dtype in (np.float16, np.float32) and array.flags.c_contiguous
    if array.size <= MAX_IN_MEMORY_ELEMENTS or not is_usable:
        _check_memory(4 * array.size)
        with np.errstate(over="ignore"):  # It is reported as an infinity below.
            array = np.array(array, dtype=np.float32, order="C")
    x = torch.from_numpy(array)
    if not has_features(x).any():
        raise InputError("no item has features: every row is zero or NaN")
    x.index_fill_(0, x[:, 0].isnan().nonzero().flatten(), 0)
    return x


def _check_memory(size: int) -> None:
    if size > get_memory_limit() // 2:
        raise InputError(f"{size >> 20:,} MiB is more than half of the main memory")


def _check_rows(num_rows: int, num_items: int) -> None:
    if num_rows != num_items:
        raise InputError(
            f"there are {num_rows} rows for {num_items} items "
            f"(row i belongs to item i, and the largest item id is {num_items - 1})"
        )
