from datetime import date, datetime
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from pyg_mmrec import load_data
from pyg_mmrec.errors import InputError
from pyg_mmrec.io import ids
from tests.datasets.helpers import get_id_pairs

ITEMS = ["first", "second", "third"]


def make_frame(**columns):
    return pd.DataFrame({"user": "u", "item": ITEMS} | columns)


def get_item_order(source, **options):
    """The same for every seed, so that no tie is broken at random."""
    (order,) = {
        tuple(
            p[0][1]
            for p in get_id_pairs(load_data(source, "time", s, **options)).values()
        )
        for s in range(4)
    }
    return list(order)


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M",
        "%Y%m%dT%H%M%S",
        "%d.%m.%Y %H:%M",
        "%d.%m.%y %H:%M",
        "%m/%d/%y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%Y, %I:%M:%S%p",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y at %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %z %Y",
    ],
)
def test_date_formats_give_the_same_times(date_format):
    times = ["2021-05-03 00:30", "2020-12-13 22:00", "2021-01-04 12:05"]
    times = pd.to_datetime(times, utc=True)
    events = load_data(make_frame(date=times.strftime(date_format)), "time").events
    assert pd.to_datetime(events["time"].to_pandas(), utc=True).tolist() == list(times)


@pytest.mark.parametrize(
    "times",
    [
        ["6/7/2023 12:10 AM", "6/7/2023 2:00 PM", "6/21/2023 8:00 AM"],
        ["6/21/2023 9 AM", "6/21/2023 12 PM", "6/21/2023 1 pm"],
        [f"2023-06-07 08:00:00{f} UTC" for f in ("", ".000000001", ".5")],
        ["07-Jun-23", "02-Jul-23", "01-Jan-24"],
        ["21/06/2023", "21/06/2023 00:01", "2023-06-22"],
        ["2023-06-07 12:00+05:30", "2023-06-07 07:00", "2023-06-07 03:00-0500"],
        [str(17 * 10**17 + n) for n in range(3)],
        [f"{17 * 10**17 + n}.0" for n in range(3)],
        [f"1700000000.00000000{n}" for n in range(3)],
        [17 * 10**17 + n for n in range(3)],
        list(pd.to_datetime(17 * 10**17 + np.arange(3), utc=True)),
        [date(1969, 1, 1), date(2023, 1, 1), date(9999, 1, 1)],
    ],
    ids=lambda times: str(times[1]),
)
def test_order_is_exact_whichever_row_is_first(times):
    for rows in list(permutations(range(3)))[::2]:
        assert get_item_order(make_frame(time=times).iloc[list(rows)]) == ITEMS


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"date": "2023-06-07", "time": ["9:00", "10:00", "21:00:05"]}, None),
        ({"Date": "21/06/2023", "Time": ["", "11:00 AM", "1:00 PM"]}, None),
        ({"date": 20230607, "hour": [2, 10, 23]}, None),
        ({"date": "2023-06-07", "ts": [1686120000 + n for n in range(3)]}, None),
        ({"date": "2023-06-07", "time": [f"2023-06-07 0{n}:00" for n in "123"]}, None),
        (
            {"OrderDate": "2023-06-07", "OrderTime": ["1:00", "2:00", "3:00"]},
            {"time": "OrderDate"},
        ),
    ],
)
def test_a_date_takes_its_time_of_day_from_a_second_column(write, columns, names):
    frame = make_frame(**columns)[::-1]
    for source in frame, write(frame.to_csv(index=False)):
        assert get_item_order(source, columns=names) == ITEMS


def test_large_columns_of_dates_give_the_same_times(monkeypatch):
    frame = make_frame(date=["21/06/2023", "21/06/2023 9:05", "1/7/2023 1:00 PM"])
    expected = load_data(frame, "time").events
    monkeypatch.setattr(ids, "_KERNEL_ROWS", 0)
    assert load_data(frame, "time").events.equals(expected)


def test_two_unrelated_time_columns_are_both_named():
    frame = make_frame(date=[f"2023-06-0{n}" for n in "123"], time=[900, 30, 12])
    with pytest.raises(InputError, match=r"'date' or 'time'.*`columns={'time': NAME}`"):
        load_data(frame, "time")
    assert get_item_order(frame, columns={"time": "date"}) == ITEMS


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        (["01/01/2020", "03/04/2020"], r"row 2.*03-04 \(month first\) or 2020-04-03"),
        (["24/01/31", "24/02/15"], "row 1.*day first.*year first"),
        (["13/02/2020", "02/14/2020"], "is not a date"),
        (["2020-01-01", "2020-02-30"], "row 2.*is not a date"),
        (["2020-01-01", "2020-01-01 25:00"], "row 2.*time of day"),
        (["2020-01-01", "2020-01-01 10:00 PST"], "row 2.*time of day"),
        (["2020-01-01", None], "row 2: the timestamp is empty"),
        (["1", "soon"], "row 2.*is not a number"),
    ],
)
def test_unreadable_times_stop_only_a_time_split(dates, cause):
    frame = make_frame(date=[*dates, dates[0]])
    with pytest.raises(InputError, match=cause):
        load_data(frame, "time")
    data = load_data(frame)
    assert "time" not in data.events.column_names
    assert data.summary[1].startswith("  did not keep the times")


DAYS = pd.date_range("2023-06-01", periods=6, unit="s")
SECONDS = DAYS.astype("int64").to_numpy()


@pytest.mark.parametrize(
    "cutoff", ["2023-06-05", date(2023, 6, 5), datetime(2023, 6, 4, 1)]
)
@pytest.mark.parametrize(
    "times",
    [
        *(SECONDS * 1000**power for power in range(4)),
        SECONDS * 1000.0,
        [0, *SECONDS[1:] * 1000],
        DAYS,
        DAYS.strftime("%d %b %Y"),
    ],
)
def test_a_date_cutoff_works_in_any_unit(times, cutoff):
    frame = pd.DataFrame({"user": "u", "item": range(6), "time": times})
    parts = get_id_pairs(load_data(frame, cutoff=cutoff))
    assert (parts["val"], parts["test"]) == ([("u", "4")], [("u", "5")])


@pytest.mark.parametrize(
    ("times", "cutoff"),
    [
        (DAYS.strftime("%Y-%m-%d"), float(SECONDS[4])),
        (DAYS.strftime("%Y%m%d"), "2023-06-05"),
        (17 * 10**17 + np.arange(6), str(17 * 10**17 + 4)),
    ],
)
def test_a_cutoff_is_exact(times, cutoff):
    frame = pd.DataFrame({"user": "u", "item": range(6), "time": times})
    assert len(get_id_pairs(load_data(frame, "time", cutoff=cutoff))["train"]) == 4


@pytest.mark.parametrize(
    ("split", "cutoff", "cause"),
    [
        ("time", 9, "run from 1 to 3, and the cutoff, 9,"),
        ("time", "June", "takes YYYY-MM-DD"),
        ("cold", 2, "requires `split='time'`"),
    ],
)
def test_bad_cutoffs_are_refused(split, cutoff, cause):
    with pytest.raises(InputError, match=cause):
        load_data(make_frame(time=[1, 2, 3]), split, cutoff=cutoff)


def test_timestamps_rounded_by_a_spreadsheet_are_refused(write):
    path = write("user,item,time\n" + "".join(f"u,{i},1.70951E+12\n" for i in "abc"))
    with pytest.raises(InputError, match="rounded by a spreadsheet"):
        load_data(path, "time")


def test_an_offset_may_be_followed_by_utc(write):
    rows = "".join(f"u,{i},2024-03-04 10:00:0{i} +0000 UTC\n" for i in (3, 1, 2))
    data = load_data(write("user,item,time\n" + rows), "time")
    assert get_id_pairs(data)["test"] == [("u", "3")]
