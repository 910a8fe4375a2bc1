"""Lists of IDs, read without importing torch."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import (
    Column,
    MissingColumnError,
    find_positions,
    resolve_column_spec,
)
from pyg_mmrec.io.files import Source, get_suffix, to_path, wrap_file_errors
from pyg_mmrec.io.formats import JSON, is_typed, read_table, read_texts
from pyg_mmrec.io.ids import format_examples, to_objects
from pyg_mmrec.io.joins import check_near_matches, choose_id_column, to_id_array
from pyg_mmrec.io.layout import find_layout, split_line
from pyg_mmrec.io.table import EmptyFileError, Table

_SEPARATORS = ",;\t|"
# Column names that are also plausible IDs.
_AMBIGUOUS_NAMES = {"movie", "product", "customer", "reviewer"}


def read_ids(
    source: Source,
    side: str,
    *,
    encoding: str | None = None,
    known_ids: Collection[str] | None = None,
) -> np.ndarray:
    """The IDs in a table, or in a file with one on each line. There may be none.

    Args:
        source: A file or a frame.
        side: ``"user"`` or ``"item"``.
        encoding: The text encoding. By default UTF-8.
        known_ids: The IDs that exist. A line that is one of them is never a header,
            and an ID that nearly matches one is an error.
    """
    column = resolve_column_spec(side, {})
    column = column._replace(names=(*column.names, "id", "ids"), multiple=True)
    known = None if known_ids is None else to_id_array(known_ids)
    with wrap_file_errors(source):
        table = None
        if not is_typed(source) and get_suffix(source) not in JSON:
            table = _read_lines(to_path(source), column, encoding, known)
        if table is None:
            table = read_table(source, {"id": column}, encoding, allow_empty=True)
            choose_id_column(table, known, [f"{side}_id"])
            name = table.names["id"]
            if name in _AMBIGUOUS_NAMES and known and pa.scalar(name) in known:
                raise InputError(
                    f"{name!r} could be the header or an id: use the header {side}_id"
                )
            table.drop_blank_ids("id")
        ids = table.get_ids("id").combine_chunks()
        if known is not None:
            check_near_matches(ids, known)
    return to_objects(ids)


def _read_lines(
    path: Path, column: Column, encoding: str | None, known: pa.Array | None
) -> Table | None:
    """The IDs of a file with one column, or ``None`` if a header names several."""
    texts = read_texts(path, encoding)
    known_set = set() if known is None else set(known.to_pylist())
    for text in texts.values():
        if re.match(rb'[^\w"]*\[\s*"', text[:64]):
            raise InputError("the content is a JSON array: name the file *.json")
        try:
            layout = find_layout(text, {"id": column})
        except EmptyFileError:
            return None
        header = layout.header
        is_table = sum(map(bool, header)) > 1 and find_positions(header, column)
        above = _split_lines(text[: layout.start])[: max(layout.line_count - 1, 0)]
        if is_table and known_set.isdisjoint(above):
            return None
    if len(texts) > 1:
        raise MissingColumnError(f"the ids could be in {format_examples(list(texts))}")
    cells = [
        line if line in known_set else _parse_line(line, known_set)
        for line in _split_lines(b"".join(map(bytes, texts.values())))
    ]

    nonempty = list(filter(None, cells))
    headers = {
        cell
        for index, cell in enumerate(nonempty)
        if cell not in known_set
        and (index == 0 or cell.lower().endswith("id"))
        and find_positions([cell], column)
    }
    words = {cell for cell in headers if cell.lower() in _AMBIGUOUS_NAMES}
    if known is None and words and all(cell.isalpha() for cell in nonempty):
        raise InputError(
            f"{words.pop()!r} could be the header or an id: "
            f"start the file with the header {column.names[0]}"
        )
    if known is not None and headers:  # Unknown lines above the header are its title.
        headers |= set(nonempty[: min(map(nonempty.index, headers))]) - known_set
    ids = [cell for cell in nonempty if cell not in headers]
    skipped = [row for row, cell in enumerate(cells, 1) if not cell or cell in headers]
    return Table({"id": pa.chunked_array([ids], pa.string())}, {}, skipped=skipped)


def _split_lines(text: bytes) -> list[str]:
    return [line.decode("utf-8-sig").strip() for line in text.splitlines()]


def _parse_line(line: str, known_ids: set[str]) -> str:
    """Removes the quotes and the empty cells that a spreadsheet adds."""
    line = line.strip(_SEPARATORS + " ")
    if match := re.fullmatch(r'"((?:[^"]|"")*)"', line):
        return match[1].replace('""', '"').strip()
    cells = (split_line(line, sep) for sep in _SEPARATORS if sep in line)
    is_word_list = " " in line and known_ids.issuperset(line.split())
    has_known_cell = is_word_list or any(map(known_ids.intersection, cells))
    if has_known_cell and line not in known_ids:
        raise InputError(
            f"the line {format_examples([line])} has several cells: write one id on "
            f"each line, or add a header that names the id column"
        )
    return line
