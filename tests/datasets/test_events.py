import numpy as np
import pandas as pd
import pytest
import torch

from pyg_mmrec import load_data, schema
from pyg_mmrec.datasets import read_labeled_pairs
from pyg_mmrec.errors import InputError
from tests.datasets.helpers import (
    ORDERS,
    ORDERS_CSV,
    PAIRS,
    get_hidden,
    get_positives,
    list_pairs,
)


def make_csv(column, positive, *rows):
    lines = [f"{user};{item};{positive}" for user, item in PAIRS]
    return "\n".join([f"user;item;{column}", *lines, *rows])


def test_rows_below_min_rating_are_hidden(write):
    path = write(make_csv("rating", 5, "éva;s;1", "éva;s;2", "max;q;1", "new;p;3"))
    data = load_data(path, min_rating=4)
    assert get_positives(data) == set(PAIRS)
    assert get_hidden(data) == [("éva", "s")]
    assert get_hidden(schema.without_held_out(data)) == [("éva", "s")]
    assert "  dropped 4 rows rated below 4" in data.summary


def test_data_without_filtered_rows_has_no_hidden_pairs():
    hidden = schema.get_hidden_pairs(load_data(ORDERS))
    assert (hidden.shape, hidden.dtype) == ((2, 0), torch.int64)


def test_disliked_item_stays_hidden_when_the_catalogue_adds_it(write):
    path = write(make_csv("rating", 5, "max;a;0"))
    data = load_data(path, items=pd.DataFrame({"id": list("apqrs")}))
    assert get_hidden(data) == [("max", "a")]
    data = load_data(path)
    user, item = schema.get_removed_item_pairs(data)
    assert (list(schema.ids(data, "user")[user]), list(item)) == (["max"], ["a"])


def test_rows_outside_the_core_are_hidden(write):
    rows = [f"{user},{item}" for user in range(3) for item in range(3)]
    path = write("\n".join(["userID,itemID", *rows, "1,3"]), "a.inter")
    assert get_hidden(load_data(path.parent, core=2)) == [("1", "3")]
    assert list(schema.get_removed_item_pairs(load_data(path, core=2))[1]) == ["3"]


@pytest.mark.parametrize(
    ("column", "positive", "negatives", "role"),
    [
        ("Stars", "4,5", ("0,0", "-1"), "rating"),
        ("label:float", "1", ("0", "0"), "label"),
        ("label", "True", ("False", "no"), "label"),
        ("Qty", "2", ("(2)", "\N{MINUS SIGN}1"), "quantity"),
    ],
)
def test_values_of_zero_or_less_are_hidden(write, column, positive, negatives, role):
    rows = f"max;p;{negatives[0]}", f"éva;s;{negatives[1]}"
    path = write(make_csv(column, positive, *rows))
    data = load_data(path)
    assert get_positives(data) == set(list_pairs(path)) == set(PAIRS)
    assert set(get_hidden(data)) == {("max", "p"), ("éva", "s")}
    assert f"  dropped 2 rows with a {role} of 0 or less" in data.summary
    assert len(get_positives(load_data(path, min_rating=-5))) == 8


@pytest.mark.parametrize(
    "cells",
    [
        ("2.5", "1,250", "-2,000.5"),
        ("2,5", "1.250", "-2.000,5"),
        ("2,5", "1 250", "-2 000,5"),
    ],
)
def test_the_column_decides_the_decimal_mark(write, cells):
    path = write(make_csv("qty", 1, *(f"max;p;{cell}" for cell in cells)))
    assert load_data(path).events["quantity"].to_pylist()[-3:] == [2.5, 1250, -2000.5]


def test_labeled_pairs_are_positive_if_any_event_is(write):
    path = write(make_csv("rating", 5, "max;p;0", "max;q;0"))
    labels = {(u, i): p for u, i, p in zip(*read_labeled_pairs(path), strict=True)}
    assert labels == dict.fromkeys(PAIRS, True) | {("max", "p"): False}


def test_all_zero_ratings_suggest_min_rating():
    with pytest.raises(InputError, match="`min_rating=0`"):
        load_data(ORDERS.assign(rating=0))


def test_a_rating_that_starts_late_in_json_lines_is_read(write):
    lines = [f'{{"user": 1, "item": {item}}}' for item in range(1500)]
    path = write("\n".join([*lines, '{"user": 2, "item": 0, "rating": 0}']), "a.jsonl")
    assert len(list_pairs(path)) == 1500


@pytest.mark.parametrize("blank", ["", "NaN", "n/a"])
def test_a_blank_rating_is_dropped_only_with_min_rating(write, blank):
    path = write(make_csv("rating", 5, f"max;p;{blank}"))
    data = load_data(path, min_rating=4)
    assert (get_positives(data), get_hidden(data)) == (set(PAIRS), [("max", "p")])
    assert "  dropped 1 row without a rating" in data.summary
    assert len(get_positives(load_data(path))) == 7


def test_rows_with_a_blank_id_are_dropped_and_counted(write):
    frame = pd.concat(
        [ORDERS, pd.DataFrame([[None, "p"], ["max", None]], columns=ORDERS.columns)]
    )
    lines = frame.to_json(orient="records", lines=True)
    for source in frame, write(ORDERS_CSV + " ,p\nmax,\n"), write(lines, "a.jsonl"):
        data = load_data(source)
        assert get_positives(data) == set(PAIRS)
        assert "  dropped 1 row with no user id" in data.summary
        assert "  dropped 1 row with no item id" in data.summary


def test_similar_ids_are_kept_apart_and_reported(write):
    data = load_data(write(ORDERS_CSV + "max,P\n"))
    assert ("max", "P") in get_positives(data)
    assert "  kept 1 item id apart from a similar one, such as 'P', 'p'" in data.summary


@pytest.mark.parametrize("core", [None, 3])
def test_hidden_pairs_match_a_brute_force_search(core):
    columns = np.random.default_rng(0).zipf(1.3, (3, 900)) % 64
    frame = pd.DataFrame(dict(zip(["user", "item", "rating"], columns, strict=True)))
    data = load_data(frame, min_rating=3, core=core)
    users, items = (set(schema.ids(data, side)) for side in ("user", "item"))
    pairs = {(str(u), str(i)) for u, i, _ in frame.to_numpy() if str(u) in users}
    hidden = {(user, item) for user, item in pairs if item in items}
    assert sorted(get_hidden(data)) == sorted(hidden - get_positives(data))
    user, item = schema.get_removed_item_pairs(data)
    assert set(zip(schema.ids(data, "user")[user], item, strict=True)) == pairs - hidden


def test_events_keep_every_row(write):
    frame = pd.concat([ORDERS, ORDERS[:2]], ignore_index=True).assign(
        rating=[1.5, 2, 3, 4, 5, 1, 0, 2],
        quantity=np.arange(1.0, 9),
        event_type=["view", "purchase"] * 4,
        timestamp=17 * 10**17 + np.arange(8),
    )
    lines = frame.to_json(orient="records", lines=True)
    expected = frame.set_axis(
        ["user", "item", "rating", "quantity", "type", "time"], axis=1
    )
    expected["is_positive"] = frame.rating > 0
    for source in frame, write(frame.to_csv()), write(lines, "a.jsonl"):
        data = load_data(source)
        assert data.events.to_pydict() == expected.to_dict("list")
        assert "events" not in schema.without_held_out(data)


@pytest.mark.parametrize("split", ["random", "time"])
def test_users_with_two_items_get_the_reason(split):
    frame = pd.DataFrame({"user": list("aabbc"), "item": list("xyxyx"), "time": 1})
    with pytest.raises(InputError, match="a user needs three"):
        load_data(frame, split)
