"""JSON files: an array of objects, or one object on each line."""

import ast
import contextlib
import json
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import Column, find_columns, normalize_name
from pyg_mmrec.io.files import open_bytes, open_text, read_text
from pyg_mmrec.io.table import EmptyFileError, Table, to_text
from pyg_mmrec.io.values import VALUE_ROLES

MAX_LINE_BYTES = 16 << 20
_SAMPLE_ROWS = 1000
_DENSE_ROLES = {"split", "time", "clock", "type"}  # On every row or on none.

type Records = Iterator[tuple[int, dict[str, Any]]]


def read_json(
    path: Path, requested: Mapping[str, Column], encoding: str | None
) -> Table:
    with open_text(path, encoding) as file:
        is_array = file.read(4096).lstrip("\ufeff \t\r\n").startswith("[")
    if is_array:
        return _collect_records(_iterate_array(path, encoding), requested)
    if encoding is None:
        with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
            return _read_regular_lines(path, requested)
    return _collect_records(_iterate_lines(path, encoding), requested)


def _read_regular_lines(path: Path, requested: Mapping[str, Column]) -> Table:
    """The fast path, which fails unless the fields keep the first rows' exact types."""
    sample: dict[str, Any] = {}
    with open_bytes(path) as file:
        for line in islice(
            iter(lambda: file.readline(MAX_LINE_BYTES), b""), _SAMPLE_ROWS
        ):
            for key, value in dict(json.loads(line)).items():
                if sample.get(key) is None or isinstance(value, float):
                    sample[key] = value
    header = list(sample)
    names = {role: header[at] for role, at in find_columns(header, requested).items()}
    # Arrow refuses a value in a field of nulls, so a column that starts late is seen.
    absent = requested.keys() - names.keys() - _DENSE_ROLES
    types = {name: pa.null() for role in absent for name in requested[role].names}
    for role, name in names.items():
        exact = {str: pa.string(), int: pa.int64()}
        if role in VALUE_ROLES:
            exact |= {int: pa.float64(), float: pa.float64(), bool: pa.bool_()}
        elif role == "time":
            exact[float] = pa.float64()
        types[name] = exact[type(sample[name])]
    with open_bytes(path) as stream:
        table = pyarrow.json.read_json(
            stream,
            pyarrow.json.ReadOptions(block_size=1 << 20),
            pyarrow.json.ParseOptions(pa.schema(types), False, "ignore"),
        )
    table.validate(full=True)  # Its reader does not check the encoding.
    return Table({role: table[name] for role, name in names.items()}, names)


def _collect_records(records: Records, requested: Mapping[str, Column]) -> Table:
    """Keeps numbers as they are written, and accepts a field whose type varies."""
    requested_names = {
        normalize_name(n) for column in requested.values() for n in column.names
    }
    is_positional = any(column.position is not None for column in requested.values())
    header: dict[str, None] = {}
    batches, skipped, nested = [], [], set()
    while batch := list(islice(records, 4096)):
        skipped += [number for number, record in batch if not record]
        rows = [record for _, record in batch if record]
        keys = dict.fromkeys(map(str, dict.fromkeys(chain.from_iterable(rows))))
        header |= keys
        cells = {
            key: _to_column(rows, key)
            for key in keys
            if is_positional or normalize_name(key) in requested_names
        }
        nested |= {key for key in cells if isinstance(rows[0].get(key), list | dict)}
        batches.append(pa.table(cells or {"": pa.nulls(len(rows))}))
    if not header:
        raise EmptyFileError("the file is empty")
    found = find_columns(list(header), requested)
    names = {role: list(header)[at] for role, at in found.items()}
    if invalid := nested & {names.get(role) for role in ("user", "item", "id")}:
        raise InputError(f"{min(invalid)!r} has several ids: write one object per row")
    table = pa.concat_tables(batches, promote_options="default")
    return Table({role: table[name] for role, name in names.items()}, names, 1, skipped)


def _to_column(rows: list[dict[str, Any]], key: str) -> pa.Array:
    # JSON may hold half of a surrogate pair, which UTF-8 cannot.
    cells = [to_text(row.get(key)).encode(errors="backslashreplace") for row in rows]
    return pa.array(cells, pa.string())


def _iterate_array(path: Path, encoding: str | None) -> Records:
    """An element that is not an object is an ID, or a row by position."""
    text = str(read_text(path, encoding), "utf-8-sig")
    try:
        elements = json.loads(text, parse_int=str, parse_float=str)
    except RecursionError as error:
        raise InputError("the JSON is nested too deeply") from error
    for number, element in enumerate(elements, 1):
        if isinstance(element, list):
            element = {f"column {i}": cell for i, cell in enumerate(element)}
        yield number, element if isinstance(element, dict) else {"id": element}


def _iterate_lines(path: Path, encoding: str | None) -> Records:
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
    with open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(MAX_LINE_BYTES + 1), "")
        for number, line in enumerate(lines, 1):
            line = line.removeprefix("\ufeff")
            if len(line) > MAX_LINE_BYTES:
                raise InputError(f"row {number} is longer than 16 MiB")
            try:
                if line.startswith("{'"):  # Amazon's 2014 metadata is Python's `repr`.
                    record = ast.literal_eval(line)
                else:
                    record = decode(line) if line.strip() else {}
            except (ValueError, SyntaxError, TypeError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"row {number} is not a JSON object: "
                    "write one object on each line, or one array of objects"
                )
            yield number, record
