"""Delimited text files."""

import codecs
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import Column, find_columns
from pyg_mmrec.io.files import NOT_UTF8, Text, format_count
from pyg_mmrec.io.ids import format_examples
from pyg_mmrec.io.layout import Layout, find_layout
from pyg_mmrec.io.quotes import has_quoting
from pyg_mmrec.io.table import Table, get_buffers


def parse_delimited(text: Text, requested: Mapping[str, Column]) -> Table:
    """Reads the requested columns as text, without the spaces around each cell."""
    layout = find_layout(text, requested)
    found = find_columns(layout.header, requested)
    text, layout = _normalize_text(text, layout)
    cells, blank_rows = _parse_cells(text, layout)

    columns = {role: cells[index] for role, index in found.items()}
    padding = " \t\xa0".replace(layout.separator, "")
    if any(text.find(bytes([ord(c)]), layout.start) >= 0 for c in padding):
        columns = {role: _trim_cells(c, padding) for role, c in columns.items()}
    role, index = next(iter(found.items()))
    non_data = _find_non_data_rows(cells, layout.header, columns[role], index)
    skipped = np.array(blank_rows, dtype=np.int64)
    if len(non_data):
        is_kept = np.ones(len(cells), dtype=bool)
        is_kept[non_data] = False
        columns = {role: column.filter(is_kept) for role, column in columns.items()}
        rows = np.delete(np.arange(len(cells) + len(blank_rows)), skipped)
        skipped = np.union1d(skipped, rows[non_data])
    notes = []
    if layout.is_movielens:
        notes.append("found no header, and took the columns in MovieLens's order")
    if count := layout.line_count - layout.has_header:
        position = "header" if layout.has_header else "data"
        notes.append(f"skipped {format_count(count, 'line')} above the {position}")
    names = {role: layout.header[index] for role, index in found.items()}
    first = layout.line_count + 1
    return Table(columns, names, first, (skipped + first).tolist(), notes)


def _normalize_text(text: Text, layout: Layout) -> tuple[Text, Layout]:
    """Rewrites what Arrow cannot read."""
    separator = layout.separator.encode()
    if layout.is_movielens and "title" in layout.header:
        try:  # GroupLens wrote the 10M set's titles in UTF-8, and earlier in Latin-1.
            codecs.decode(text)
        except UnicodeDecodeError:
            text = codecs.decode(text, "latin-1").encode()
    if separator == b"::":
        return bytes(text).replace(b"::", b"\x1f"), layout._replace(separator="\x1f")
    # A single byte is found far faster than three.
    if all(text.find(s, layout.start) >= 0 for s in (b'"', b" ", separator + b' "')):
        cell = rb'(^|%b) *("(?:[^"]++|"")*+")' % re.escape(separator)
        body = re.sub(cell, rb"\1\2", text[layout.start :], flags=re.MULTILINE)
        return body, layout._replace(start=0)
    return text, layout


def _parse_cells(text: Text, layout: Layout) -> tuple[pa.Table, list[int]]:
    """All cells, and the indices of skipped blank rows with a wrong cell count."""
    end = len(text)
    while end > layout.start and text[end - 1] in b"\r\n":
        end -= 1
    body = pa.py_buffer(text)[layout.start : end]
    schema = pa.schema((str(i), pa.string()) for i in range(len(layout.header)))
    if body.size == 0:
        return schema.empty_table(), []
    quoted = not layout.is_movielens and text.find(b'"', layout.start) >= 0
    quoted = quoted and has_quoting(body, layout.separator, layout.line_count + 1)
    blank, errors = [], []

    def handle_invalid_row(row: Any) -> str:
        if not row.text.replace(layout.separator, "").strip():
            blank.append(row.number - 1)
            return "skip"
        count = format_count(row.actual_columns, "cell")
        errors.append(
            f"row {layout.line_count + row.number} has {count}, "
            f"not {row.expected_columns}: {format_examples([row.text])}"
        )
        return "error"

    def read_cells(handler: Any) -> pa.Table:
        return pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(use_threads=not handler, column_names=schema.names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(column_types=schema),
        )

    try:
        return read_cells(None), []
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise InputError(NOT_UTF8) from error
        if "straddl" in str(error):
            raise InputError("a row is longer than 1 MiB") from error
    try:  # Only a single thread knows a row's number.
        return read_cells(handle_invalid_row), blank
    except pa.ArrowInvalid as error:
        raise InputError(errors[0] if errors else str(error)) from error


def _trim_cells(column: pa.ChunkedArray, padding: str) -> pa.ChunkedArray:
    """Copies only the chunks in which a cell may start or end with `padding`."""

    def is_padded(chunk: pa.Array) -> bool:
        offsets, data = get_buffers(chunk)
        edges = np.concatenate([offsets[:-1], offsets[1:] - 1])
        found = data.take(edges, mode="clip").tobytes() if len(data) else b""
        return any(byte in found for byte in padding.encode())

    chunks = [pc.utf8_trim(c, padding) if is_padded(c) else c for c in column.chunks]
    return pa.chunked_array(chunks, column.type)


def _find_non_data_rows(
    cells: pa.Table, header: list[str], column: pa.ChunkedArray, index: int
) -> np.ndarray:
    """The rows that are empty or repeat the header, as in concatenated files."""
    name = header[index]
    is_candidate = pc.or_(pc.equal(column, ""), pc.ends_with(column, name))
    if not pc.any(is_candidate).as_py():
        return np.empty(0, dtype=np.int64)
    rows = cells.filter(is_candidate).columns
    text = [pc.utf8_trim_whitespace(pc.utf8_ltrim(c, "\ufeff")) for c in rows]
    empty = np.all([pc.equal(c, "").to_numpy() for c in text], axis=0)
    same = [pc.equal(c, name).to_numpy() for c, name in zip(text, header, strict=True)]
    return np.flatnonzero(is_candidate.to_numpy())[empty | np.all(same, axis=0)]
