"""The separator and the header of delimited text."""

import codecs
import csv
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import Column, find_positions, is_default_name
from pyg_mmrec.io.files import NOT_UTF8, Text
from pyg_mmrec.io.table import NUMBER, EmptyFileError

_SAMPLE_LINES, _SAMPLE_BYTES = 50, 1 << 16

# MovieLens's files have no header: u.data, ratings.dat, movies.dat and u.item.
_RATINGS = ["user_id", "item_id", "rating", "timestamp"]
_MOVIELENS = [
    (rb"\d+\t\d+\t[0-5](\.\d)?\t\d+", "\t", _RATINGS),
    (rb"\d+::\d+::[\d.]+::\d+", "::", _RATINGS),
    (rb"\d+::.*::.*", "::", ["item_id", "title", "genres"]),
    (rb"\d+(\|[^|]*){4}(\|[01]){19}", "|", ["item_id", "title", "date", *[""] * 21]),
]


class Layout(NamedTuple):
    separator: str
    header: list[str]
    line_count: int = 0  # Lines above the data, the header included.
    start: int = 0  # Byte offset of the data.
    has_header: bool = True
    is_movielens: bool = False


def find_layout(text: Text, requested: Mapping[str, Column]) -> Layout:
    """The first line and separator that match the requested columns best."""
    start = len(codecs.BOM_UTF8) * (text[:3] == codecs.BOM_UTF8)
    lines = text[start:_SAMPLE_BYTES].splitlines(keepends=True)[:_SAMPLE_LINES]
    if not b"".join(lines).strip() and len(text) <= start + sum(map(len, lines)):
        raise EmptyFileError("the file is empty")
    if b"\0" in lines[0]:
        raise InputError(NOT_UTF8)
    required = [column for column in requested.values() if column.missing]
    is_positional = all(column.position is not None for column in required)
    for pattern, separator, header in _MOVIELENS:
        if re.fullmatch(pattern, lines[0].strip()):
            if is_positional and separator == "\t":
                break  # Any four columns of numbers match, so positions overrule it.
            return Layout(
                separator, header, 0, start, has_header=False, is_movielens=True
            )

    # A line that the sample cuts off may end inside a character.
    decoder = codecs.getincrementaldecoder("utf-8")
    decoded = [decoder().decode(line).rstrip("\r\n") for line in lines]
    rows = {sep: [split_line(line, sep) for line in decoded] for sep in ",\t;| "}

    def score_layout(layout: Layout) -> tuple[int, ...]:
        sample, header = rows[layout.separator], layout.header
        found = [c for c in requested.values() if find_positions(header, c)]
        is_complete = all(column in found for column in required)
        is_space = layout.separator == " "  # The last choice: titles have spaces too.
        if is_positional:
            match_count = sum(len(row) == len(header) for row in sample)
            is_filled = sum(map(bool, header)) >= len(required)
            return is_complete, is_filled, not is_space, len(header) > 1, match_count
        if is_space:
            return is_complete and len(found) > 1, False, len(found), True
        # One default name below a full row is a data cell, not a header.
        above = sample[layout.line_count - 2] if layout.line_count > 1 else []
        if len(found) == 1 and len(header) > 1 and sum(map(bool, above)) == len(header):
            return (False,)
        return is_complete, True, len(found), len(header) > 1

    layouts = []
    for index, line in enumerate(lines):
        start += len(line)
        layouts += [
            Layout(separator, sample[index], index + 1, start)
            for separator, sample in rows.items()
            if separator == "," or separator in decoded[index]
        ]
    best = max(layouts, key=score_layout)
    below = rows[best.separator][best.line_count :]
    if not is_positional or _is_header(best.header, below, required):
        return best
    header = [f"column {index}" for index in range(len(best.header))]
    start = best.start - len(lines[best.line_count - 1])
    return Layout(best.separator, header, best.line_count - 1, start, has_header=False)


def split_line(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_header(
    row: list[str], below: list[list[str]], required: Sequence[Column]
) -> bool:
    """Whether the first row names its columns, when they are given by position."""
    columns = list(zip(*(r for r in below if len(r) == len(row)), strict=True))
    if row == list(map(str, range(len(row)))):  # The default header of pandas.
        if not all(cell.isdecimal() for column in columns for cell in column):
            return True
        if any(column.names[0] in row for column in required):
            raise InputError(
                f"the first row, {','.join(row)}, could be a header or data: if it is "
                "data, write the positions as '#0' and '#1'; if not, delete it"
            )
    cells = [row[i] for column in required for i in find_positions(row, column)]
    if len(cells) > 1 and all(map(is_default_name, cells)):
        return True
    return any(
        re.fullmatch(r"\D+", name) and all(re.fullmatch(NUMBER, c) for c in column)
        for name, column in zip(row, columns, strict=False)
    )
