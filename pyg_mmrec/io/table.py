"""The columns that were read from a file, and their cells as IDs or text."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.files import format_count

NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
_NOUNS = {"user": "user id", "item": "item id", "time": "timestamp", "split": "x_label"}
ROUNDED = "was rounded by a spreadsheet: export the column as text"
_ROUNDED_ID = r"^(\d[.,]\d+[eE]\+?|\d[eE]\+)\d\d$"


class EmptyFileError(InputError):
    """A file has neither a header nor a row."""


@dataclass
class Table:
    """Columns by role, with the row numbers of the source for error messages."""

    columns: dict[str, pa.ChunkedArray]
    names: dict[str, str]
    first_row: int = 1
    skipped: Sequence[int] = ()  # The numbers of the rows that hold no data, ascending.
    notes: list[str] = field(default_factory=list)
    sources: Sequence[tuple[str, "Table"]] = ()  # The files of a concatenated table.

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def check_cells(self, is_valid: Any, role: str, cause: str) -> None:
        """Raises an error that shows the first cell for which `is_valid` is false."""
        is_valid = pa.array(is_valid) if isinstance(is_valid, np.ndarray) else is_valid
        if pc.all(is_valid, skip_nulls=False, min_count=0).as_py():
            return
        index = pc.index(pc.fill_null(is_valid, False), False).as_py()
        cell = self.columns[role][index].as_py()
        fault = f"{reprlib.Repr(maxstring=60).repr(cell)} {cause}"
        fault = "is empty" if cell in ("", None) else fault
        noun = _NOUNS.get(role, role)
        raise InputError(f"{self._describe_row(index)}: the {noun} {fault}")

    def _describe_row(self, index: int) -> str:
        for name, table in self.sources:
            if index < len(table):
                return f"{table._describe_row(index)} of {name}"
            index -= len(table)
        return f"row {self._to_row_numbers(np.array(index))}"

    def _to_row_numbers(self, index: np.ndarray) -> np.ndarray:
        rows_before = np.array(self.skipped) - np.arange(len(self.skipped))
        row = self.first_row + index
        return row + rows_before.searchsorted(row, side="right")

    def remove_column(self, role: str) -> None:
        self.columns.pop(role, None)
        self.names.pop(role, None)

    def swap_columns(self, role: str, other: str) -> None:
        self.columns |= {role: self.columns[other], other: self.columns[role]}
        self.names |= {role: self.names[other], other: self.names[role]}

    def drop_blank_ids(self, *roles: str) -> None:
        """Drops and counts the rows that lack an ID."""
        for role in roles:
            column = self.columns[role]
            is_blank = column.is_null(nan_is_null=True)
            if column.type in (pa.string(), pa.large_string()):
                is_blank = pc.or_kleene(is_blank, pc.equal(column, ""))
            if not pc.any(is_blank).as_py():
                continue
            noun = _NOUNS.get(role, role)
            if pc.all(is_blank).as_py():
                raise InputError(f"the {noun} is empty in every row")
            rows = self._to_row_numbers(np.flatnonzero(is_blank.to_numpy()))
            self.skipped = sorted([*self.skipped, *rows.tolist()])
            count = format_count(len(rows), "row")
            self.notes.append(f"dropped {count} with no {noun}")
            kept = pc.invert(is_blank)
            self.columns = {key: c.filter(kept) for key, c in self.columns.items()}

    def cast_ids(self, role: str) -> pa.ChunkedArray:
        """Text as it is written, and whole numbers as their decimal text."""
        column = self.columns[role]
        if pa.types.is_floating(column.type):  # pandas' integers with nulls.
            exact = 2.0 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
            column = column.cast(pa.float64())
            whole = pc.equal(pc.floor(column), column)
            is_valid = pc.and_(whole, pc.less(pc.abs(column), exact))
            self.check_cells(is_valid, role, "is a rounded number: store ids as text")
            column = column.cast(pa.int64())
        return column.cast(pa.string())

    def check_unrounded(
        self, role: str, ids: pa.Array, index: np.ndarray | None = None
    ) -> None:
        """Refuses IDs such as ``9.78014E+12``. Row i has ``ids[index[i]]``."""
        is_exact = pc.invert(pc.match_substring_regex(ids, _ROUNDED_ID))
        if not pc.all(is_exact, min_count=0).as_py():
            is_exact = is_exact if index is None else is_exact.take(index)
            self.check_cells(is_exact, role, ROUNDED)

    def get_ids(self, role: str) -> pa.ChunkedArray:
        """Like :meth:`cast_ids`, and refuses an ID that is empty or rounded."""
        column = self.cast_ids(role)
        self.check_cells(pc.binary_length(column).cast(pa.bool_()), role, "is empty")
        self.check_unrounded(role, column)
        return column

    def get_unique_ids(self, role: str) -> pa.Array:
        """Like :meth:`get_ids`, and refuses a repeated ID."""
        ids = self.get_ids(role).combine_chunks()
        is_first = pc.index_in(ids, ids).to_numpy() == np.arange(len(ids))
        self.check_cells(is_first, role, "has more than one row")
        return ids

    def get_text(self, role: str) -> list[str]:
        return [to_text(cell) for cell in self.columns[role].to_pylist()]

    def get_row_numbers(self, role: str) -> np.ndarray:
        """Whole numbers from 0, such as ``7`` or a spreadsheet's ``7.0``."""
        column = self.columns[role].cast(pa.string())
        if not pc.all(pc.ascii_is_decimal(column)).as_py():
            column = pc.replace_substring_regex(column, r"[.,]0{1,2}$", "")
            self.check_cells(
                pc.invert(pc.starts_with(column, "-")), role, "is negative"
            )
        short = pc.less(pc.binary_length(column), 19)
        is_valid = pc.and_(pc.ascii_is_decimal(column), short)
        self.check_cells(is_valid, role, "is not a whole number")
        return column.cast(pa.int64()).to_numpy()


def concatenate_tables(tables: Sequence[Table], file_names: Sequence[str]) -> Table:
    """Joins the rows of tables that have the same columns."""
    first = tables[0]
    for table, name in zip(tables, file_names, strict=True):
        if table.names != first.names:
            raise InputError(f"its columns differ from those of {name}")
    columns = {
        role: pa.chunked_array([c for t in tables for c in t.columns[role].chunks])
        for role in first.columns
    }
    sources = list(zip(file_names, tables, strict=True))
    notes = [f"{name}: {note}" for name, table in sources for note in table.notes]
    return Table(columns, dict(first.names), notes=notes, sources=sources)


def get_buffers(text: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of `text`, without a copy."""
    _, offsets, data = text.buffers()
    return (
        np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset),
        np.frombuffer(data, np.uint8),
    )


def to_text(cell: Any) -> str:
    """A cell of any type as text, with the parts of a list or a record joined."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, dict):
        cell = list(cell.values())
    if isinstance(cell, list | tuple | np.ndarray):
        return " ".join(filter(None, map(to_text, cell)))
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return "" if cell is None or cell != cell else str(cell)
