"""Checks the quotes in delimited text: Arrow merges rows after an unmatched one."""

import contextlib
import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_mmrec.errors import InputError

_BLOCK_BYTES = 1 << 20


def has_quoting(body: pa.Buffer, separator: str, first_row: int) -> bool:
    """Whether quotes enclose cells. With tabs, they may also be ordinary characters."""
    stop = re.escape(separator) + r"\r\n"
    quoted = '"(?:[^"]|"")*"'
    if separator == "\t":  # With both tabs and line ends inside, these are two rows.
        quoted = r'"(?:[^"\t]|"")*"|"(?:[^"\n]|"")*"'
    cell = f'(?:(?:{quoted}) *|[^"{stop}][^{stop}]*)?'
    pattern = rf"\A{cell}(?:[{stop}]{cell})*\z"

    def is_valid_span(span: tuple[int, int]) -> bool:
        ends = pa.py_buffer(np.array(span, dtype=np.int64))
        text = pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, body])
        return pc.match_substring_regex(text, pattern)[0].as_py()

    def is_valid_block(span: tuple[int, int]) -> bool:
        text = np.frombuffer(body, np.uint8)[slice(*span)]
        is_paired = separator != "\t" and _has_paired_quotes(text, separator)
        return is_paired or is_valid_span(span)

    line_end = re.compile(rb"[\r\n]")
    starts = range(_BLOCK_BYTES, body.size, _BLOCK_BYTES)
    found = (line_end.search(body, start) for start in starts)
    bounds = [0, *(match.end() for match in found if match), body.size]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        are_blocks_valid = all(pool.map(is_valid_block, pairwise(bounds)))
    # A block is also invalid if its boundary falls inside a cell.
    if are_blocks_valid or is_valid_span((0, body.size)):
        return True
    if separator == "\t":
        return False
    lines, row = io.TextIOWrapper(pa.BufferReader(body), "utf-8", newline=""), first_row
    with contextlib.suppress(csv.Error):
        for _ in csv.reader(lines, delimiter=separator, strict=True):
            row += 1
    raise InputError(f"row {row} has a quote that does not close at the cell's end")


def _has_paired_quotes(text: np.ndarray, separator: str) -> bool:
    """A fast sufficient test: quotes alternate between opening and closing a cell."""
    index = np.flatnonzero(text == ord('"'))
    index[::2] -= 1
    index[1::2] += 1
    outside = text.take(index, mode="clip").tobytes()  # At an end, the quote itself.
    allowed = f'"\r\n{separator}'.encode()
    return len(index) % 2 == 0 and not outside.translate(None, allowed)
