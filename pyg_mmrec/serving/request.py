"""Answers requests in the data's own IDs, as DataFrames."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from pyg_mmrec.artifacts.run import Run
from pyg_mmrec.errors import InputError
from pyg_mmrec.scoring import Query, RankedLists

_TEXT = pd.StringDtype("pyarrow", np.nan)

Columns = dict[str, np.ndarray]


class Request:
    """The arguments that all kinds of list share."""

    def __init__(
        self,
        run: Run,
        k: int,
        candidates: Any = None,
        block: Any = None,
        titles: bool = False,
    ) -> None:
        self.run, self.k, self.titles = run, k, titles
        self.filters = {
            name: run.resolve_ids("item", ids, ignore_unknown=True)
            for name, ids in (("candidates", candidates), ("blocked", block))
            if ids is not None
        }

    def recommend_users(self, ids: Any, explain: bool) -> pd.DataFrame:
        run, users = self.run, self._resolve_rows("user", ids)
        lists = run.rank_users(
            users, self.k, run.get_known_pairs(users), **self.filters
        )
        columns = self._make_columns(lists, "item")
        if explain:
            histories = run.get_known_pairs(users, ["trained"])
            columns |= run.explain_lists(lists, users.tolist(), histories, self.titles)
        return _make_frame({"user": self._get_text("user", users[lists.row])} | columns)

    def recommend_history(self, ids: Any, explain: bool) -> pd.DataFrame:
        items = np.unique(self.run.resolve_ids("item", ids))
        if len(items) == 0:
            raise InputError("`history` needs at least one item")
        history = np.zeros_like(items), items
        query = Query("history", items, history, **self.filters)
        lists = self.run.scorer.rank_items(query, self.k)
        columns = self._make_columns(lists, "item")
        if explain:
            columns |= self.run.explain_lists(lists, [None], history, self.titles)
        return _make_frame({"user": np.full(len(lists.row), "", object)} | columns)

    def find_similar(self, ids: Any) -> pd.DataFrame:
        items = self._resolve_rows("item", ids)
        lists = self.run.rank_similar(items, self.k, **self.filters)
        columns = {"item": self._get_text("item", items[lists.row])}
        return _make_frame(columns | self._make_columns(lists, "similar"))

    def _resolve_rows(self, side: str, ids: Any) -> np.ndarray:
        if ids is None:
            return np.arange(len(self.run.get_text(side)))
        return self.run.resolve_ids(side, ids)

    def _get_text(self, name: str, rows: np.ndarray) -> Any:
        text = self.run.get_text(name)
        if len(rows) <= len(text):
            return text[rows]
        return _make_block(text).take(rows)  # Each string is converted only once.

    def _make_columns(self, lists: RankedLists, name: str) -> Columns:
        ids = self._get_text("item", lists.item)
        columns = {name: ids, "rank": lists.rank + 1, "score": lists.score}
        if self.titles:
            columns["title"] = self._get_text("title", lists.item)
        return columns


def _make_frame(columns: Columns) -> pd.DataFrame:
    # The usual constructor takes half as long as scoring 100,000 items.
    blocks = [(_make_block(x), np.array([n])) for n, x in enumerate(columns.values())]
    index = pd.RangeIndex(len(columns["rank"]))
    return create_dataframe_from_blocks(blocks, index, _make_header(*columns).view())


def _make_block(column: Any) -> Any:
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype != object:
        return column[None]
    text = pa.array(column, pa.large_string(), from_pandas=False)
    return pd.arrays.ArrowStringArray(text, dtype=_TEXT)


@cache
def _make_header(*names: str) -> pd.Index:
    return pd.Index(names)
