"""The exact time of each event, from one column or from a date and a time of day."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import Column, normalize_name, resolve_column_spec
from pyg_mmrec.io.dates import NANOSECONDS, parse_dates
from pyg_mmrec.io.table import NUMBER, ROUNDED, Table
from pyg_mmrec.io.values import read_values

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": NANOSECONDS}
_TIME_OF_DAY = r"(?i)^\d\d?(:\d\d|\s*[ap]\.?m)"
_MAX_FLOAT_LENGTH = 16  # float64 holds 15 decimal digits, and there is a point.


def get_time_columns(columns: Mapping[str, str], required: bool) -> dict[str, Column]:
    """The column of times, and the one that may hold the time of day of a date."""
    clock = resolve_column_spec("clock", {}, required=False)
    if "date" in (name := normalize_name(columns.get("time", ""))):
        clock = clock.prepend_names(name.replace("date", "time"))
    return {"time": resolve_column_spec("time", columns, required), "clock": clock}


def read_times(table: Table, is_named: bool) -> pa.Array | pa.ChunkedArray:
    """Numbers as int64 or float64, and dates as timestamps (by default in UTC).

    Removes the role ``clock`` from `table` unless that column is used.

    Args:
        table: Has the columns of :func:`get_time_columns`.
        is_named: Whether the user named the ``time`` column.
    """
    clock, name = table.columns.pop("clock", None), table.names.pop("clock", None)
    times = _parse_times(table)
    if clock is None or name == table.names["time"]:
        return times
    if (days := _to_days(times)) is None:
        return times
    text = clock.cast(pa.string()).fill_null("")
    if normalize_name(name or "") == "hour":
        text = pc.replace_substring_regex(text, r"^(\d\d?)$", r"\1:00")
    is_blank = pc.equal(text, "")
    if pc.all(pc.or_(is_blank, pc.match_substring_regex(text, _TIME_OF_DAY))).as_py():
        joined = pc.binary_join_element_wise(days.cast(pa.string()), text, " ")
        joined = pa.chunked_array(joined)
        times = parse_dates(replace(table, columns={"time": joined}), joined)
    elif is_named:
        return times
    else:
        times = _choose_finer_times(table, days, clock, name or "")
    table.names["clock"] = name or ""
    return times


def to_ticks(times: pa.ChunkedArray) -> tuple[np.ndarray, int]:
    """The times as numbers, and the factor between seconds and those of dates."""
    if pa.types.is_timestamp(times.type):
        return times.cast(pa.int64()).to_numpy(), _TICKS_PER_SECOND[times.type.unit]
    return times.to_numpy(), 1


def _parse_times(table: Table) -> pa.Array | pa.ChunkedArray:
    column = table.columns["time"]
    table.check_cells(column.is_valid(), "time", "is empty")
    if pa.types.is_timestamp(column.type):
        return column
    if pa.types.is_floating(column.type):
        return pa.array(_read_numbers(table))
    if pa.types.is_date(column.type):
        return column.cast(pa.timestamp("s"))
    if pa.types.is_duration(column.type):
        return column.cast(pa.int64())
    if not pa.types.is_integer(column.type):
        column = column.cast(pa.string())
    # One cast reads whole numbers, and ISO 8601 with or without a time zone.
    for arrow_type in pa.int64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            column[:100].cast(arrow_type)  # A cast that fails on every cell is slow.
            return column.cast(arrow_type)
    column = column.cast(pa.string())
    for cells in column[:100], column:  # The sample saves a pass over dates.
        if pc.mean(pc.match_substring_regex(cells, f"^{NUMBER}$")).as_py() <= 0.5:
            return parse_dates(table, column)
    is_rounded = pc.match_substring_regex(column, r"^\d[.,]\d{1,5}E\+\d\d$")
    table.check_cells(pc.invert(is_rounded), "time", ROUNDED)
    numbers = _read_numbers(table)
    if pc.max(pc.binary_length(column)).as_py() > _MAX_FLOAT_LENGTH:
        with contextlib.suppress(pa.ArrowInvalid):
            return _parse_long_decimals(column)
    return pa.array(numbers)


def _read_numbers(table: Table) -> np.ndarray:
    numbers = read_values(table, "time", strict=True)
    table.check_cells(np.isfinite(numbers), "time", "is not a number")
    return numbers


def _parse_long_decimals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Reads numbers such as ``1700000000.123456789``, which float64 would round."""
    exact = pc.replace_substring(column, ",", ".").cast(pa.decimal128(28, 9))
    with contextlib.suppress(pa.ArrowInvalid):
        return exact.cast(pa.int64())
    factor = pa.scalar(NANOSECONDS).cast(pa.decimal256(19, 0))
    return pc.multiply(exact, factor).cast(pa.int64()).cast(pa.timestamp("ns"))


def _to_days(times: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The dates, if `times` has no time of day. Numbers may be YYYYMMDD."""
    if pa.types.is_integer(times.type):
        if not 19000101 <= pc.min(times).as_py() <= pc.max(times).as_py() <= 21001231:
            return None
        times = pc.strptime(times.cast(pa.string()), "%Y%m%d", "s", error_is_null=True)
    if not pa.types.is_timestamp(times.type) or times.null_count:
        return None
    if not pc.all(pc.equal(pc.floor_temporal(times, unit="day"), times)).as_py():
        return None
    return pa.chunked_array(times.cast(pa.date32()))


def _choose_finer_times(
    table: Table, days: pa.ChunkedArray, other: pa.ChunkedArray, name: str
) -> pa.Array | pa.ChunkedArray:
    """The times in `other`, which must fall on `days` up to a time zone."""
    with contextlib.suppress(InputError):
        times = _parse_times(replace(table, columns={"time": other}))
        ticks, _ = to_ticks(pa.chunked_array(times))
        expected = days.cast(pa.int32()).to_numpy()
        for factor in _TICKS_PER_SECOND.values():
            if (abs(ticks // (86_400 * factor) - expected) <= 1).all():
                return times
    raise InputError(
        f"the time could be the column {table.names['time']!r} or {name!r}: "
        "select one with `columns={'time': NAME}`"
    )
