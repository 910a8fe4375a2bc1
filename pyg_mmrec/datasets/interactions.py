"""Events between users and items: reading, numbering and filtering them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import resolve_column_spec
from pyg_mmrec.io.files import Source, format_count, get_name, wrap_file_errors
from pyg_mmrec.io.formats import read_table
from pyg_mmrec.io.ids import find_ids, format_examples, index_ids, make_row_ids
from pyg_mmrec.io.joins import find_similar_ids
from pyg_mmrec.io.table import Table, concatenate_tables
from pyg_mmrec.io.times import get_time_columns, read_times
from pyg_mmrec.io.values import VALUE_ROLES, read_feedback

SIDES = ("user", "item")
_MAX_UNUSED_IDS = 1_000_000
_MAX_COMPARED_IDS = 200_000  # Comparing more would slow a read by over 5%.


@dataclass
class Interactions:
    """Every event that was read, and the pairs of those that pass the filters.

    Attributes:
        edge_index: The passing events, repeats included, as indices into `ids`.
        ids: The IDs of each side.
        events: One row for each event. Filters never change it.
        numbered: Whether the source's IDs are row numbers, which filters preserve.
        is_kept: Which events are in `edge_index`, or ``None`` for all.
    """

    edge_index: Tensor
    ids: dict[str, pa.Array]
    events: pa.Table
    numbered: bool
    is_kept: np.ndarray | None = None
    names: dict[str, str] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)

    def add_columns(self, columns: Mapping[str, Any]) -> None:
        for name, values in columns.items():
            values = pa.array(values) if isinstance(values, np.ndarray) else values
            self.events = self.events.append_column(name, values)

    def get_kept_column(self, name: str) -> pa.ChunkedArray:
        """A column of `events` for the rows of `edge_index`."""
        column = self.events[name]
        return column if self.is_kept is None else column.filter(self.is_kept)

    def rename_ids(self, side: str, ids: pa.Array) -> None:
        """Replaces row numbers by `ids`."""
        self.ids[side] = ids
        column = pa.DictionaryArray.from_arrays(self.get_codes(side).indices, ids)
        self.events = self.events.set_column(SIDES.index(side), side, column)

    def drop_pairs(self, failures: Mapping[str, np.ndarray]) -> None:
        """Drops pairs, and the users and items that are left with none.

        Args:
            failures: A mask over `edge_index` for each reason to drop.
        """
        kept, reasons = np.ones(self.edge_index.size(1), dtype=bool), []
        for reason, failed in failures.items():
            if count := np.count_nonzero(failed & kept):
                rows = format_count(int(count), "row")
                self.summary.append(f"  dropped {rows} {reason}")
                reasons.append(reason)
                kept &= ~failed
        if not reasons:
            return
        if not kept.any():
            hint = " (`min_rating=0` keeps zeros)" * ("0 or less" in reasons[0])
            raise InputError(f"every row is {' or '.join(reasons)}{hint}")
        self.edge_index = torch.from_numpy(self.edge_index.numpy().compress(kept, 1))
        if self.is_kept is None:
            self.is_kept = kept
        else:
            self.is_kept[self.is_kept.copy()] = kept
        if not self.numbered:
            for side, index in zip(SIDES, self.edge_index.numpy(), strict=True):
                is_used = np.zeros(len(self.ids[side]), dtype=bool)
                is_used[index] = True
                index[:] = (is_used.cumsum(dtype=np.int32) - 1).take(index)
                self.ids[side] = self.ids[side].filter(is_used)

    def keep_core(self, k: int) -> None:
        """Keeps the largest part in which each user and item has `k` distinct pairs."""
        user, item = self.edge_index[:, schema.first_occurrences(self.edge_index)]
        while True:
            users = user.bincount(minlength=len(self.ids["user"])) >= k
            items = item.bincount(minlength=len(self.ids["item"])) >= k
            kept = users[user] & items[item]
            if kept.all():
                break
            user, item = user[kept], item[kept]
        user, item = self.edge_index
        self.drop_pairs({f"outside the {k}-core": ~(users[user] & items[item]).numpy()})

    def find_hidden_pairs(self) -> tuple[Tensor, pa.Table]:
        """The distinct pairs of known users that only dropped events have.

        Returns:
            The pairs whose item is in `ids`, as indices, and a table of the others,
            with the user's index and the item's ID.
        """
        assert self.is_kept is not None
        users, items = map(self.get_codes, SIDES)
        user_code, item_code = users.indices.to_numpy(), items.indices.to_numpy()
        if self.numbered:
            user_index = np.arange(len(users.dictionary), dtype=np.int32)
        else:  # Faster than matching the text of the IDs.
            user_index = np.full(len(users.dictionary), -1, dtype=np.int32)
            user_index[user_code[self.is_kept]] = self.edge_index[0].numpy()
        item_index = find_ids(items.dictionary, self.ids["item"]).astype(np.int32)
        user, item = user_index.take(user_code), item_index.take(item_code)
        removed = (user >= 0) & (item < 0)
        item_ids = pa.DictionaryArray.from_arrays(item_code[removed], items.dictionary)
        removed_pairs = {"user": user[removed].astype(np.int64), "item": item_ids}

        # A key is the user, the item and a bit that sorts a pair's kept events first.
        bits = len(self.ids["item"]).bit_length()
        keys = user.astype(np.int64)
        keys <<= bits
        keys |= item  # Negative if the user or the item is unknown.
        keys <<= 1
        keys |= ~self.is_kept
        keys.sort()
        keys = keys[keys.searchsorted(0) :]
        is_hidden = (keys.astype(np.int8) & 1).view(bool)
        keys >>= 1
        is_hidden[1:] &= keys[1:] != keys[:-1]
        keys = keys.compress(is_hidden)
        hidden = np.stack([keys >> bits, keys & ((1 << bits) - 1)])
        return torch.from_numpy(hidden), pa.table(removed_pairs)

    def get_codes(self, side: str) -> pa.DictionaryArray:
        """The ``user`` or ``item`` column of `events`."""
        return self.events[side].chunk(0)


def read_interactions(
    source: Source,
    columns: Mapping[str, str],
    min_rating: float | None = None,
    timed: bool = False,
    numbered: bool = False,
    encoding: str | None = None,
    held_out: Sequence[Source] = (),
) -> Interactions:
    """Reads a table of events, and drops those that are not positive.

    Args:
        source: The table.
        columns: Column names by role, for those that are not the defaults.
        min_rating: The lowest rating of a positive. By default any above 0.
        timed: Whether missing or unreadable times are an error.
        numbered: Whether the IDs are row numbers.
        encoding: The text encoding. By default UTF-8.
        held_out: The validation and test tables, if `source` is the training table.
    """
    requested = {side: resolve_column_spec(side, columns) for side in SIDES}
    for role in "split", *VALUE_ROLES, "type":
        requested[role] = resolve_column_spec(role, columns, required=False)
    requested |= get_time_columns(columns, required=timed)
    tables, row_count = [], 0
    for part in source, *held_out:
        with wrap_file_errors(part):
            tables.append(read_table(part, requested, encoding))
            row_count += len(tables[-1])
            tables[-1].drop_blank_ids(*SIDES)
    with wrap_file_errors(source):
        table = tables[0]
        if held_out:
            table = concatenate_tables(tables, list(map(get_name, [source, *held_out])))
            split = np.arange(len(tables)).repeat(list(map(len, tables)))
            table.columns["split"] = pa.chunked_array([split])
        found = _read_events(table, columns, min_rating, timed, numbered)
    used = ", ".join(f"{role}: {name}" for role, name in table.names.items())
    found.summary[:0] = [
        f"{get_name(source)}: read {row_count:,} rows ({used})",
        *(f"  {note}" for note in table.notes),
    ]
    return found


def build_numbered_interactions(edge_index: Tensor) -> Interactions:
    """Refuses IDs so sparse that their embedding table would be mostly unused."""
    limit, ids = edge_index.size(1) + _MAX_UNUSED_IDS, {}
    for side, largest in zip(SIDES, edge_index.amax(1).tolist(), strict=True):
        if largest >= limit:
            raise InputError(
                f"the {side} id {largest} is too large: ids in this format are row "
                f"numbers from 0, here below {limit}"
            )
        ids[side] = make_row_ids(largest + 1)
    return _build_interactions(edge_index.numpy(), ids, numbered=True)


def _read_events(
    table: Table,
    columns: Mapping[str, str],
    min_rating: float | None,
    timed: bool,
    numbered: bool,
) -> Interactions:
    if table.names["user"] == table.names["item"]:
        raise InputError("the user column and the item column are the same")
    # A column that the user named for one role does not serve another by its name.
    taken = {table.names[role] for role in (*SIDES, *columns) if role in table.names}
    for role in table.names.keys() - {*SIDES, *columns}:
        if table.names[role] in taken:
            table.remove_column(role)

    with ThreadPoolExecutor(min(2, pa.cpu_count())) as pool:
        task = pool.submit(_read_attributes, table, columns, min_rating, timed)
        if numbered:
            pairs = np.stack([table.get_row_numbers(side) for side in SIDES])
            found = build_numbered_interactions(torch.from_numpy(pairs))
        else:
            found = _index_pairs(table, pool)
        attributes, failures = task.result()
    found.names = table.names
    found.add_columns(attributes)
    found.drop_pairs(failures)
    is_positive = np.ones(len(table), bool) if found.is_kept is None else found.is_kept
    found.add_columns({"is_positive": is_positive})
    return found


def _read_attributes(
    table: Table, columns: Mapping[str, str], min_rating: float | None, timed: bool
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The events' columns other than the IDs, and the masks of the non-positives."""
    values, failures = read_feedback(table, min_rating)
    attributes: dict[str, Any] = dict(values)
    if "split" in table.columns:
        split = table.get_row_numbers("split")
        table.check_cells(split < len(schema.PARTS), "split", "must be 0, 1 or 2")
        attributes["split"] = split.astype(np.int8)
    if "type" in table.columns and not pa.types.is_nested(table.columns["type"].type):
        attributes["type"] = table.columns["type"].cast(pa.string()).dictionary_encode()
    try:
        if "time" in table.columns:
            attributes["time"] = read_times(table, is_named="time" in columns)
        else:
            table.remove_column("clock")
    except (InputError, pa.ArrowException) as error:
        if timed:
            raise
        table.remove_column("time")
        table.notes.append(f"did not keep the times: {error}")
    table.columns = {side: table.columns[side] for side in SIDES}  # Frees the rest.
    return attributes, failures


def _index_pairs(table: Table, pool: ThreadPoolExecutor) -> Interactions:
    pairs = np.empty((2, len(table)), dtype=np.int64)

    def index_side(side: str, out: np.ndarray) -> pa.Array:
        ids, out[:] = index_ids(table.cast_ids(side))
        table.check_unrounded(side, ids, out)
        return ids

    ids = dict(zip(SIDES, pool.map(index_side, SIDES, pairs), strict=True))
    found = _build_interactions(pairs, ids, numbered=False)
    for side in SIDES:
        if len(ids[side]) <= _MAX_COMPARED_IDS and (
            similar := find_similar_ids(ids[side])
        ):
            found.summary.append(
                f"  kept {format_count(len(similar) // 2, f'{side} id')} apart from a "
                f"similar one, such as {format_examples(similar[:2])}"
            )
    return found


def _build_interactions(
    pairs: np.ndarray, ids: dict[str, pa.Array], numbered: bool
) -> Interactions:
    events = {
        side: pa.DictionaryArray.from_arrays(
            index.astype(np.int32), ids[side], safe=False
        )
        for side, index in zip(SIDES, pairs, strict=True)
    }
    return Interactions(torch.from_numpy(pairs), ids, pa.table(events), numbered)
