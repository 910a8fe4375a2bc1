"""Ratings, labels and quantities, and which events they make positive."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.table import NUMBER, Table

VALUE_ROLES = ("rating", "label", "quantity")
_MISSING = pa.array(["", "na", "n/a", "nan", "null", "none", "-", r"\n", "#n/a"])
_REWRITES = {
    "^(true|yes)$": "1",
    "^(false|no)$": "0",
    "^\N{MINUS SIGN}": "-",
    r"^\(([\d.,]+)\)$|^([\d.,]+)-$": r"-\1\2",  # Accounting formats.
    r"(\d)[\p{Z}'](\d{3})": r"\1\2",
}


def read_values(table: Table, role: str, strict: bool) -> np.ndarray:
    """The column as float64, with NaN for a missing value.

    Args:
        table: The rows.
        role: The column's role.
        strict: Whether a cell that is not a number is an error, or a missing value.
    """
    column = table.columns[role]
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        column[:100].cast(pa.float64(), safe=False)  # Failing on every cell is slow.
        return column.cast(pa.float64(), safe=False).to_numpy()
    if pa.types.is_nested(column.type):
        column = pa.chunked_array([table.get_text(role)], pa.string())
    encoded = column.cast(pa.string()).fill_null("").dictionary_encode()
    encoded = encoded.combine_chunks()
    text = pc.utf8_normalize(encoded.dictionary, "NFKD")
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    for pattern, replacement in _REWRITES.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    text = _remove_group_separators(text)
    is_number = pc.match_substring_regex(text, f"^{NUMBER}$")
    is_grouped = pc.match_substring_regex(text, r"^[1-9]\d{0,2},\d{3}$")
    if strict:
        is_valid = pc.or_(is_number, pc.is_in(text, _MISSING))
        table.check_cells(is_valid.take(encoded.indices), role, "is not a number")
        cause = "could be thousands or a fraction"
        table.check_cells(pc.invert(is_grouped).take(encoded.indices), role, cause)
    text = pc.if_else(pc.and_not(is_number, is_grouped), text, None)
    values = pc.replace_substring(text, ",", ".").cast(pa.float64())
    return values.take(encoded.indices).to_numpy(zero_copy_only=False)


def _remove_group_separators(text: pa.Array) -> pa.Array:
    """Reads ``1,250`` and ``1.250`` by the decimal mark that the other cells use."""

    def has_decimal_mark(mark: str, group: str) -> bool:
        fraction = rf"[{mark}](\d\d?|\d{{4,}})$|\d[{group}]\d{{3}}[{mark}{group}]\d"
        return bool(pc.any(pc.match_substring_regex(text, fraction)).as_py())

    has_point, has_comma = has_decimal_mark(".", ","), has_decimal_mark(",", ".")
    if has_point == has_comma:
        return text
    mark, group = ".," if has_point else ",."
    pattern = rf"^[-+]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{mark}]\d*)?$"
    ungrouped = pc.replace_substring(text, group, "")
    return pc.if_else(pc.match_substring_regex(text, pattern), ungrouped, text)


def read_feedback(
    table: Table, min_rating: float | None
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The value columns by role, and a mask of the rows that fail for each reason.

    `min_rating` applies to the first of ``VALUE_ROLES`` that `table` has. In the other
    columns, a value of 0 or less fails.
    """
    roles = [role for role in VALUE_ROLES if role in table.columns]
    if min_rating is not None and not roles:
        raise InputError(
            "`min_rating` needs a rating column: set `columns={'rating': NAME}`"
        )
    columns, failures = {}, {}
    for role in roles:
        has_threshold = min_rating is not None and role == roles[0]
        values = columns[role] = read_values(table, role, strict=has_threshold)
        is_missing = np.isnan(values)
        if has_threshold:
            failures[f"rated below {min_rating:g}"] = values < min_rating
            failures[f"without a {role}"] = is_missing
            continue
        failures[f"with a {role} of 0 or less"] = values <= 0
        if count := np.count_nonzero(is_missing):
            table.notes.append(f"the {role} is not a number in {count:,} of the rows")
    return columns, failures
