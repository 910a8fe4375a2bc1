"""Dates and times of day in text, parsed once for each distinct part."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_mmrec.io.ids import index_ids
from pyg_mmrec.io.table import Table, get_buffers

NANOSECONDS = 10**9
_DAY_SECONDS = 86_400
# A cell is cut at its first colon. Both halves have far fewer values than the cells.
_HEAD = r"^(?P<date>.*?)(?:(?:^|[\sT,_]+|\s+at\s+)(?P<hour>\d\d?):)?$"
_TAIL = (
    r"(?i)^(?:(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d{1,9})\d*)?)?"
    r"[\s\p{Z}]*(?:(?P<period>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?\s*"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?(?: utc)?)?"
    r"(?:\s+(?P<year>\d{4}))?)?$"
)
_UNAMBIGUOUS = "%Y %m %d,%Y %b %d,%d %b %Y,%b %d %Y,%d %b %y,%b %d %y,%Y %m,%b %Y"
_FIELD_ORDERS = {
    "month first": ["%m %d %Y", "%m %d %y"],
    "day first": ["%d %m %Y", "%d %m %y"],
    "year first": ["%y %m %d"],
}
_DATE_REWRITES = {
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*": "",
    r"(\d)(st|nd|rd|th)\b": r"\1",
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*": r" \1 ",
    r"^(\d{4})(\d\d)(\d\d)$": r"\1 \2 \3",
    r"[-/.,\s]+": " ",
}
_TIME_REWRITES = {
    r"(?i)(\s\d\d?)\s*([ap]\.?m\.?)$": r"\1:00 \2",  # 9 PM
    r"(\s\d\d?)\.(\d\d)\.(\d\d)$": r"\1:\2:\3",  # 21.30.00
    r"^(\d{8})[T ](\d\d)(\d\d)(\d\d)": r"\1 \2:\3:\4",  # 20240304T213000
    r"^(\d{4}-\d\d-\d\d[T ]\d\d)$": r"\1:00",
}


def parse_dates(table: Table, column: pa.ChunkedArray) -> pa.Array:
    """UTC timestamps. The order of day and month must hold for the whole column.

    Args:
        table: The source of the cells, for error messages.
        column: The text of its ``time`` column.
    """
    (head_index, heads), (tail_index, tails) = _split_at_colon(column)
    head, tail = _extract_fields(heads, _HEAD), _extract_fields(tails, _TAIL)
    years, year_index = np.unique(tail["year"].to_numpy(str), return_inverse=True)
    date_index, dates = pd.factorize(head["date"])
    date_index = date_index.astype(np.int32)
    if len(years) > 1 or years[0]:  # As in "Mon Mar 4 21:30:00 2024".
        keys = date_index[head_index] * np.int64(len(years)) + year_index[tail_index]
        row_index, keys = pd.factorize(keys)
        dates = dates[keys // len(years)] + " " + years[keys % len(years)]
    else:
        row_index = date_index[head_index]
    days = _parse_days(table, pd.Series(dates), row_index)

    def to_integers(text: pd.Series) -> np.ndarray:
        return pa.array("0" + text).cast(pa.int64()).to_numpy()

    hour = to_integers(head["hour"]).astype(np.int8)[head_index]
    period = tail["period"].str.lower()
    has_period = (period != "").to_numpy()[tail_index]
    is_valid = tail["is_valid"].to_numpy()[tail_index]
    is_valid &= (hour <= 12) | ((hour <= 23) & ~has_period)
    table.check_cells(is_valid, "time", "is not a date with a readable time of day")
    hour[has_period & (hour == 12)] = 0
    zone = 60 * to_integers(tail["zone_hour"]) + to_integers(tail["zone_minute"])
    minutes = to_integers(tail["minute"]) + np.where(tail["sign"] == "-", zone, -zone)
    minutes += 12 * 60 * (period == "p").to_numpy()
    offset = 60 * minutes + to_integers(tail["second"])
    seconds = (_DAY_SECONDS * days)[row_index]
    seconds += hour * np.int32(3600) + offset.astype(np.int32)[tail_index]
    fraction = to_integers(tail["fraction"].str.ljust(9, "0"))
    if not fraction.any():
        return pa.array(seconds, pa.timestamp("s", "UTC"))
    times = pa.array(seconds, pa.timestamp("s")).cast(pa.timestamp("ns", "UTC"))
    return pc.add(times, pa.array(fraction[tail_index], pa.duration("ns")))


def _split_at_colon(column: pa.ChunkedArray) -> list[tuple[np.ndarray, pa.Array]]:
    """Dictionary-encodes the text through each cell's first colon, and the rest."""
    colon = pc.find_substring(column, ":")
    if pc.min(colon).as_py() < 0:
        encoded = column.dictionary_encode().combine_chunks()
        text = encoded.dictionary
        for pattern, replacement in _TIME_REWRITES.items():
            text = pc.replace_substring_regex(text, pattern, replacement)
        column = pa.chunked_array([text.take(encoded.indices)])
        colon = pc.find_substring(column, ":")
    colon, chunks, start = colon.to_numpy(), [], 0
    for chunk in filter(len, column.chunks):
        # An offset inside each cell splits it in two without a copy.
        offsets, data = get_buffers(chunk)
        length = colon[start : start + len(chunk)] + 1
        halves = offsets.repeat(2)[1:]
        halves[1::2] = np.where(length > 0, offsets[:-1] + length, offsets[1:])
        buffers = pa.py_buffer(halves), pa.py_buffer(data)
        chunks.append(pa.StringArray.from_buffers(2 * len(chunk), *buffers))
        start += len(chunk)
    distinct, all_codes = index_ids(pa.chunked_array(chunks))
    result: list[tuple[np.ndarray, pa.Array]] = []
    for codes in all_codes.reshape(-1, 2).T:
        is_used = np.zeros(len(distinct), dtype=bool)
        is_used[codes] = True
        index = (is_used.cumsum(dtype=np.int32) - 1)[codes]
        result.append((index, distinct.filter(is_used)))
    return result


def _extract_fields(text: pa.Array, pattern: str) -> pd.DataFrame:
    matches = pc.extract_regex(text, pattern)
    fields = pa.Table.from_struct_array(matches).to_pandas().fillna("")
    return fields.assign(is_valid=matches.is_valid().to_numpy(False))


def _parse_days(table: Table, dates: pd.Series, row_index: np.ndarray) -> np.ndarray:
    """Days since 1970, under the one field order that reads every date."""
    has_dots = dates.str.contains(".", regex=False).any()  # The year is then last.
    dates = dates.str.lower()
    for pattern, replacement in _DATE_REWRITES.items():
        dates = dates.str.replace(pattern, replacement, regex=True)
    dates = dates.str.strip()

    def apply_formats(days: np.ndarray, formats: list[str]) -> np.ndarray:
        days = days.copy()
        for date_format in formats:
            is_missing = np.isnat(days)
            parsed = pd.to_datetime(
                dates[is_missing], format=date_format, errors="coerce"
            )
            days[is_missing] = parsed.to_numpy()
        return days

    days = np.full(len(dates), "NaT", "datetime64[D]")
    has_names = dates.str.contains("[a-z]").any()  # A format that fails is slow.
    formats = [f for f in _UNAMBIGUOUS.split(",") if has_names or "%b" not in f]
    days = apply_formats(days, formats)
    candidates = {
        order: apply_formats(days, formats)
        for order, formats in _FIELD_ORDERS.items()
        if not (has_dots and order == "year first")
    }
    best = min(candidates, key=lambda order: np.isnat(candidates[order]).sum())
    days = candidates.pop(best)
    table.check_cells(
        ~np.isnat(days)[row_index], "time", "is not a date that can be read"
    )
    for order, other in candidates.items():
        if not np.isnat(other).any() and (other != days).any():
            index = row_index[(other != days)[row_index].argmax()]
            cause = (
                f"could be {days[index]} ({best}) or {other[index]} ({order}): "
                "write dates as YYYY-MM-DD"
            )
            table.check_cells(row_index != index, "time", cause)
    return days.astype(np.int64)
