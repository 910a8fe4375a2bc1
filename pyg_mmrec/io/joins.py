"""Matching the IDs of two sources, and choosing the column to match on."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import normalize_name
from pyg_mmrec.io.ids import find_ids, format_examples
from pyg_mmrec.io.table import Table

_CANONICAL_REWRITES = {r"[\s\p{Z}\p{Cf}]+|[.,]0+\s*$": "", r"^0+(\d)": r"\1"}


def to_id_array(ids: Collection[str]) -> pa.Array:
    return pa.array(list(map(str, ids)), pa.string())


def match_ids(ids: pa.Array, items: pa.Array) -> np.ndarray:
    """Like :func:`find_ids`, but refuses near matches and a join with no match."""
    rows = find_ids(ids, items)
    if (rows < 0).any():
        check_near_matches(ids, items)
    if not (rows >= 0).any():
        raise InputError(
            f"no id matches an item: it has {format_examples(ids[:4].to_pylist())}, "
            f"and the items are {format_examples(items[:4].to_pylist())}"
        )
    return rows


def check_near_matches(ids: pa.Array, known: pa.Array) -> None:
    """Refuses IDs that are unmatched on both sides and differ only in spelling."""
    unmatched = ids.filter(pc.invert(pc.is_in(ids, known)))
    if len(unmatched) == 0:
        return
    unmatched_known = known.filter(pc.invert(pc.is_in(known, ids)))
    rows = find_ids(to_canonical_ids(unmatched), to_canonical_ids(unmatched_known))
    if len(near := np.flatnonzero(rows >= 0)):
        given = format_examples(unmatched.take(near[:4]).to_pylist())
        expected = format_examples(unmatched_known.take(rows[near[:4]]).to_pylist())
        raise InputError(
            "some ids differ from known ones only by letter case, Unicode form, "
            f"spaces, leading zeros or '.0' ({len(near):,} in all): it has {given}, "
            f"and the known ids are {expected}; use one spelling"
        )


def find_similar_ids(ids: pa.Array) -> list[str]:
    """The IDs that differ from another only in spelling, in adjacent pairs."""
    keys = to_canonical_ids(ids)
    first = find_ids(keys, keys)
    repeats = np.flatnonzero(first != np.arange(len(ids)))
    return ids.take(np.column_stack([first[repeats], repeats]).ravel()).to_pylist()


def choose_id_column(
    table: Table, known: pa.Array | None, preferred: Sequence[str | None]
) -> None:
    """Leaves `table` with one of the roles ``id``, ``id 1``..., as ``id``.

    Args:
        table: Has every column with a name for IDs.
        known: The IDs to match, if there are any.
        preferred: Column names that decide the choice, in order.

    Raises:
        InputError: If columns with different values remain possible.
    """
    roles = [role for role in table.columns if role.split()[0] == "id"]
    if len(roles) == 1:
        return
    by_name = {normalize_name(table.names[role]): role for role in roles}
    names = (normalize_name(name) for name in preferred if name)
    selected = next((by_name[name] for name in names if name in by_name), None)
    if selected is None:
        cells = {role: pa.array(table.get_text(role), pa.string()) for role in roles}
        candidates = [
            role for role in roles if pc.any(pc.not_equal(cells[role], "")).as_py()
        ]
        if known is not None:
            # Near matches count, so that the error about them names the right column.
            keys = to_canonical_ids(known)
            candidates = [
                role
                for role in candidates
                if pc.any(pc.is_in(to_canonical_ids(cells[role]), keys)).as_py()
            ] or candidates
        selected, *others = candidates or roles
        if others := [role for role in others if cells[role] != cells[selected]]:
            listed = " or ".join(
                repr(table.names[role]) for role in (selected, *others)
            )
            raise InputError(
                f"the ids could be in the column {listed}: "
                "select one with `columns={'id': NAME}`, or remove the others"
            )
    table.swap_columns("id", selected)
    for role in roles[1:]:
        table.remove_column(role)


def to_canonical_ids(ids: pa.Array) -> pa.Array:
    """Removes letter case, spaces, leading zeros and a trailing ``.0``."""
    ids = pc.utf8_lower(pc.utf8_normalize(ids, "NFKD"))
    for pattern, replacement in _CANONICAL_REWRITES.items():
        ids = pc.replace_substring_regex(ids, pattern, replacement)
    return ids
