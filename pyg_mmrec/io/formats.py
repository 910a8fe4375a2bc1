"""One reader for frames, Parquet, JSON, spreadsheets and delimited text."""

import csv
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from python_calamine import CalamineError, CalamineWorkbook

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import Column, MissingColumnError, find_columns
from pyg_mmrec.io.delimited import parse_delimited
from pyg_mmrec.io.files import (
    Source,
    Text,
    format_count,
    get_suffix,
    is_compressed,
    open_bytes,
    read_text,
    to_path,
)
from pyg_mmrec.io.ids import format_examples
from pyg_mmrec.io.json_records import read_json
from pyg_mmrec.io.table import EmptyFileError, Table, to_text

MAX_PARQUET_ROWS = 200_000_000
PARQUET, JSON = (".parquet", ".pq"), (".json", ".jsonl", ".ndjson")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MAX_EXACT_NUMBER = 1e15  # A spreadsheet keeps 15 digits.


def read_table(
    source: Source,
    requested: Mapping[str, Column],
    encoding: str | None = None,
    allow_empty: bool = False,
) -> Table:
    """Reads the `requested` columns, of which the first must be required."""
    try:
        if is_typed(source):
            table = read_typed(source, lambda header: find_columns(header, requested))
        elif get_suffix(source) in JSON:
            table = read_json(to_path(source), requested, encoding)
        else:
            table = _parse_only_sheet(read_texts(to_path(source), encoding), requested)
    except EmptyFileError:
        if not allow_empty:
            raise
        columns = dict.fromkeys(requested, pa.chunked_array([], pa.string()))
        table = Table(columns, {role: role for role in requested})
    if len(table) == 0 and not allow_empty:
        raise InputError("there are no rows")
    if table.skipped:
        count = format_count(len(table.skipped), "row")
        table.notes.append(f"skipped {count} with no data")
    return table


def read_texts(path: Path, encoding: str | None) -> Mapping[str, Text]:
    """The delimited text of a file, or that of each sheet of a spreadsheet."""
    if get_suffix(path) not in _SPREADSHEETS:
        return {"": read_text(path, encoding)}
    with open_bytes(path) as file:
        content, sheets = io.BytesIO(file.read()), {}
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            if rows := sheet.to_python(skip_empty_area=False):
                text = io.StringIO()
                csv.writer(text).writerows(map(_format_cell, row) for row in rows)
                sheets[name] = text.getvalue().encode()
    except CalamineError as error:
        raise InputError(f"not a readable spreadsheet ({error})") from error
    return sheets or {"": b""}


def _format_cell(cell: Any) -> str:
    is_rounded = isinstance(cell, int | float) and abs(cell) >= _MAX_EXACT_NUMBER
    return f"{cell:.14E}" if is_rounded else to_text(cell)


def _parse_only_sheet(
    texts: Mapping[str, Text], requested: Mapping[str, Column]
) -> Table:
    tables, errors = {}, []
    for name, text in texts.items():
        try:
            tables[name] = parse_delimited(text, requested)
        except MissingColumnError as error:
            errors.append(error)
    if not tables:
        raise errors[0]
    if len(tables) > 1:
        raise InputError(
            f"the table could be any of the sheets {format_examples(list(tables))}: "
            "save one as a file of its own"
        )
    return tables.popitem()[1]


def is_typed(source: Source) -> bool:
    """Whether `source` is a frame, a Parquet file or a Parquet data set."""
    if isinstance(source, pd.DataFrame) or get_suffix(source) in PARQUET:
        return True
    if not (path := to_path(source)).is_dir():
        return False
    names = [p.name for p in path.glob("[!._]*")]  # Arrow ignores the others.
    is_part = [
        name.endswith(PARQUET) or ("=" in name and (path / name).is_dir())
        for name in names
        if not name.startswith(("ratings.", "interactions."))
    ]
    return 0 < sum(is_part) == len(names)


def read_typed(
    source: Source, select_columns: Callable[[list[str]], dict[str, int]]
) -> Table:
    """Reads the columns of a frame or of Parquet that `select_columns` returns."""
    if isinstance(source, pd.DataFrame):
        return _read_frame(source, select_columns)
    dataset = _open_parquet(to_path(source))
    if dataset.count_rows() > MAX_PARQUET_ROWS:
        raise InputError(f"more than {MAX_PARQUET_ROWS:,} rows")
    header = dataset.schema.names
    names = {role: header[at] for role, at in select_columns(header).items()}
    cells = dataset.to_table(list(dict.fromkeys(names.values())))
    return Table({r: _decode_column(cells[name]) for r, name in names.items()}, names)


def _open_parquet(path: Path) -> ds.Dataset:
    parquet = ds.ParquetFileFormat()
    if is_compressed(path):
        with open_bytes(path) as file:
            fragment = parquet.make_fragment(pa.py_buffer(file.read()))
        return ds.FileSystemDataset([fragment], fragment.physical_schema, parquet)
    if not path.is_dir():
        return ds.dataset(path, format=parquet)
    # Partition keys are read as text, which keeps the zeros of `user_id=007`.
    keys = {p.name.partition("=")[0] for p in path.rglob("*=*") if p.is_dir()}
    fragments = ds.dataset(path, format=parquet).get_fragments()
    schemas = [fragment.physical_schema for fragment in fragments]
    schema = pa.unify_schemas([*schemas, pa.schema([])], promote_options="permissive")
    for key in sorted(keys - set(schema.names)):
        schema = schema.append(pa.field(key, pa.string()))
    partitioning = ds.partitioning(pa.schema(map(schema.field, keys)), flavor="hive")
    return ds.dataset(path, schema, parquet, partitioning=partitioning)


def _read_frame(
    frame: pd.DataFrame, select_columns: Callable[[list[str]], dict[str, int]]
) -> Table:
    if levels := [n for n in frame.index.names if n and n not in frame.columns]:
        frame = frame.reset_index(levels)
    header = list(map(str, frame.columns))
    found = select_columns(header)
    empty = frame.iloc[:, next(iter(found.values()))].isna().to_numpy()
    if empty.any():
        empty = frame.isna().all(axis=1).to_numpy()
        frame = frame[~empty]
    columns = {role: _convert_series(frame.iloc[:, at]) for role, at in found.items()}
    names = {role: header[at] for role, at in found.items()}
    return Table(columns, names, skipped=(np.flatnonzero(empty) + 1).tolist())


def _convert_series(column: pd.Series) -> pa.ChunkedArray:
    try:
        cells = pa.array(column)
    except (pa.ArrowException, OverflowError):  # Mixed types, or very long integers.
        cells = pa.array(map(to_text, column.astype(object).where(column.notna(), "")))
    return _decode_column(pa.chunked_array(cells))


def _decode_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if isinstance(column.type, pa.BaseExtensionType):  # Such as UUIDs.
        return pa.chunked_array([list(map(to_text, column.to_pylist()))], pa.string())
    return column
