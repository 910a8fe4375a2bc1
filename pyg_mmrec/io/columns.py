"""Column names by role, and their look-up in a header."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pyg_mmrec.errors import InputError

type ColumnNames = Mapping[str, str | int | None]

# The first match wins, so ID columns precede words that may head a column of names.
_ITEM_NAMES = (
    "item_id product_id movie_id article_id book_id track_id song_id video_id game_id "
    "parent_asin asin sku isbn iid"
)
_DEFAULT_NAMES = {
    "user": "user_id customer_id reviewer_id visitor_id member_id client_id uid "
    "user customer reviewer username",
    "item": f"{_ITEM_NAMES} item product movie",
    "id": f"{_ITEM_NAMES} id ids item product movie",
    "rating": "rating overall stars score ratings",
    "label": "label",
    "quantity": "quantity qty",
    "type": "event_type event interaction_type behavior_type action",
    "time": "timestamp unix_review_time datetime date event_date time event_time "
    "created_at ts",
    "clock": "time time_of_day event_time hour created_at ts",
    "title": "title movie_title product_title item_title product_name item_name name",
    "split": "x_label",
}
_CONFIGURABLE_ROLES = ("user", "item", "rating", "time", "id", "title")


class MissingColumnError(InputError):
    """A table lacks a required column."""


class Column(NamedTuple):
    """A column to look up.

    Args:
        names: Its possible names, in order of preference. ``"2"`` is a position if no
            column has that name, and ``"#2"`` always is.
        missing: The error message if it is absent. ``None`` makes it optional.
        multiple: Whether to return every column that has one of `names`.
    """

    names: tuple[str, ...]
    missing: str | None = None
    multiple: bool = False

    def prepend_names(self, *names: str | None) -> "Column":
        return self._replace(names=(*filter(None, names), *self.names))

    @property
    def position(self) -> int | None:
        match = len(self.names) == 1 and re.fullmatch(r"#?([0-9]+)", self.names[0])
        return int(match[1]) if match else None


def require_column(name: str) -> Column:
    return Column((name,), f"there is no column {name!r}")


def resolve_column_spec(
    role: str, columns: Mapping[str, str], required: bool = True
) -> Column:
    """The column that `columns` names for `role`, or else one with a default name."""
    if role in columns:
        return require_column(columns[role])
    missing = (
        f"no header names the {role} column: add one, or set "
        f"`columns={{'{role}': NAME}}` to a name or a position from 0"
    )
    return Column(tuple(_DEFAULT_NAMES[role].split()), missing if required else None)


def check_roles(columns: ColumnNames | None) -> dict[str, str]:
    if unknown := set(columns or ()) - set(_CONFIGURABLE_ROLES):
        roles = ", ".join(_CONFIGURABLE_ROLES)
        raise InputError(f"`columns` takes {roles}, not {min(unknown)!r}")
    return {
        role: name if isinstance(name, str) else f"#{name}"
        for role, name in (columns or {}).items()
        if name is not None
    }


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Removes letter case, punctuation and the type in RecBole's ``user_id:token``."""
    return re.sub(r":(token|float)(_seq)?\s*$|[\W_]", "", name).casefold() or name


def is_default_name(name: str) -> bool:
    names = " ".join(_DEFAULT_NAMES.values()).split()
    return normalize_name(name) in map(normalize_name, names)


def find_positions(header: Sequence[str], column: Column) -> list[int]:
    """The indices in `header` of the first of the column's names that occurs."""
    if (position := column.position) is not None:
        if column.names[0] in header:
            return [header.index(column.names[0])]
        return [position] if position < len(header) else []
    normalized = list(map(normalize_name, header))
    for name in column.names:
        key = normalize_name(name)
        if found := [i for i, cell in enumerate(normalized) if cell == key]:
            exact = [i for i in found if header[i] == name]
            return exact if exact and len(column.names) == 1 else found
    return []


def find_columns(
    header: Sequence[str], requested: Mapping[str, Column]
) -> dict[str, int]:
    """The index of each requested column that `header` has, by role.

    Further matches of a `multiple` column get the roles ``"ROLE 1"``, ``"ROLE 2"``...
    """
    indices = {}
    for role, column in requested.items():
        found = find_positions(header, column)
        if len(found) > 1:
            raise InputError(f"there is more than one {header[found[0]]!r} column")
        if column.multiple:
            for name in column.names:
                found += find_positions(header, Column((name,)))
        for count, index in enumerate(dict.fromkeys(found)):
            indices[f"{role} {count}" if count else role] = index
        if not found and column.missing:
            listed = ", ".join(map(reprlib.repr, header[:30])) or "nothing"
            raise MissingColumnError(f"{column.missing} (found {listed})")
    return indices
