"""The files that map MMRec's and LATTICE's row numbers to the original IDs."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import require_column
from pyg_mmrec.io.files import list_files, wrap_file_errors
from pyg_mmrec.io.formats import read_table
from pyg_mmrec.io.ids import find_ids

_SIDES = {
    "u_id_mapping.csv": "user",
    "i_id_mapping.csv": "item",
    "user_list.txt": "user",
    "item_list.txt": "item",
}


@dataclass
class IdMapping:
    """``ids[i]`` is the original ID of ``row_numbers[i]``. Both are text."""

    path: Path
    ids: pa.Array
    row_numbers: pa.Array
    id_column: str
    row_column: str

    def map_row_numbers(self, row_numbers: pa.Array) -> pa.Array:
        """The original IDs of row numbers that are given as text."""
        index = find_ids(row_numbers, self.row_numbers)
        if (index < 0).any():
            row = row_numbers[int(index.argmin())].as_py()
            raise InputError(f"the row number {row!r} has no id in {self.path.name}")
        return self.ids.take(index)


def find_mapping_files(directory: Path) -> dict[str, Path]:
    """The mapping files in `directory`, by side."""
    files: dict[str, Path] = {}
    for path in list_files(directory, *_SIDES):
        side = _SIDES.get(path.name.lower())
        if side and (other := files.setdefault(side, path)) != path:
            raise InputError(f"the {side} ids could be those of {other} or of {path}")
    return files


def read_mappings(directory: Path, encoding: str | None) -> dict[str, IdMapping]:
    mappings = {}
    for side, path in find_mapping_files(directory).items():
        with wrap_file_errors(path):
            mappings[side] = _read_mapping(path, side, encoding)
    return mappings


def _read_mapping(path: Path, side: str, encoding: str | None) -> IdMapping:
    requested = {"id": require_column("#0"), "row number": require_column("#1")}
    table = read_table(path, requested, encoding)
    if table.names["id"] in (f"{side}ID", "remap_id"):
        table.swap_columns("id", "row number")
    numbers = table.get_row_numbers("row number")
    table.columns["row number"] = pa.chunked_array([numbers])
    ids, rows = map(table.get_unique_ids, ("id", "row number"))
    return IdMapping(path, ids, rows, table.names["id"], table.names["row number"])
