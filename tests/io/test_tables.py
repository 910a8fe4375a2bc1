import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pyg_mmrec import load_data, schema
from pyg_mmrec.datasets import read_items, read_pairs
from pyg_mmrec.errors import InputError
from pyg_mmrec.io import files, formats, ids, json_records, quotes
from tests.datasets.helpers import get_id_pairs, list_pairs

ROWS = [
    ("1", "10", 4.5, 1_000_000_003),
    ("1", "2", 2.0, 1_000_000_001),
    ("1", "30", 5.0, 1_000_000_002),
    ("1", "4", 4.0, 1_000_000_004),
    ("20", "2", 3.5, 1_000_000_005),
]
FRAME = pd.DataFrame(ROWS, columns=["userId", "movieId", "rating", "timestamp"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CSV.split("\n", 1)
JSONL = FRAME.to_json(orient="records", lines=True)
EXPECTED = {
    "train": [("1", "30"), ("20", "2")],
    "val": [("1", "10")],
    "test": [("1", "4")],
}


FILES = {
    "clean.csv": CSV,
    "packed.CSV.gz": CSV,
    "tabs.tsv": CSV.replace(",", "\t"),
    "bars.txt": CSV.replace(",", "|"),
    "spaces.txt": CSV.replace(",", " "),
    "german.csv": CSV.replace(",", ";").replace(".", ","),
    "excel.csv": "\ufeffsep=,\r\n" + CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "padded.csv": CSV.replace(",", " ,\xa0"),
    "quoted.csv": re.sub(r"[^,\n]+", r'"\g<0>"', CSV),
    "both.csv": re.sub(r"[^,\n]+", r'"\g<0>"', CSV).replace(",", ", "),
    "words.csv": " User ID ,MOVIE-ID,Stars,Time\n" + BODY,
    "title.csv": "user item rating time\nExported,today\n\n" + CSV,
    "gaps.csv": CSV.replace("\n20", "\n\n,,,\n  \n,\n20") + "\n\n",
    "joined.csv": CSV.replace("\n20", f"\n\ufeff{HEADER}\n20"),
    "lines.jsonl": JSONL,
    "numbers.json.gz": "\ufeff" + re.sub(r'"(\d+)"', r"\1", JSONL) + "\n",
    "amazon.json": JSONL.replace("userId", "reviewerID")
    .replace("movieId", "asin")
    .replace("rating", "overall")
    .replace("timestamp", "unixReviewTime"),
    "u.data": BODY.replace(",", "\t"),
    "ratings.dat": BODY.replace(",", "::"),
    "recbole.inter": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
    + BODY.replace(",", "\t"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_file_variant_gives_the_same_data(write, name):
    data = load_data(write(FILES[name], name), "time", min_rating=3)
    assert get_id_pairs(data) == EXPECTED
    assert schema.ids(data, "item").tolist() == ["2", "4", "10", "30"]


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"userId": int, "movieId": float}),
        FRAME.astype({"userId": "category"}).set_index("movieId"),
        FRAME.assign(timestamp=pd.to_datetime(FRAME.timestamp, unit="s", utc=True)),
    ],
)
def test_frames_and_parquet(write, frame):
    packed = write(frame.to_parquet(), "a.parquet.gz")
    for source in frame, write(frame.to_parquet(), "a.parquet"), packed:
        assert get_id_pairs(load_data(source, "time", min_rating=3)) == EXPECTED


def test_frames_with_mixed_types_and_empty_rows():
    frame = pd.DataFrame({"user": [1, None, "a", 10**30], "item": [7, None, 8, 9]})
    assert list_pairs(frame) == [("1", "7"), ("a", "8"), (str(10**30), "9")]
    with pytest.raises(InputError, match=r"row 4: the item id .* is a rounded number"):
        read_pairs(frame.assign(item=[7, None, 8, 2.0**60]))


def test_ids_stay_as_written(write):
    written = ["7", "NA", "é", "007", "1e5", "7.0", "null", "9" * 30]
    frame = pd.DataFrame({"user": written, "item": written})
    lines = frame.to_json(orient="records", lines=True)
    bare = re.sub(r'"(7|1e5|9+)"', r"\1", lines)
    for source in frame, write(frame.to_csv(index=False)), write(bare, "a.jsonl"):
        assert list_pairs(source) == list(zip(written, written, strict=True))


def test_columns_are_chosen_by_name(write):
    path = write("who,user,item,item_id\na,b,c,d\n")
    assert list_pairs(path) == [("b", "d")]
    assert list_pairs(path, columns={"user": "WHO", "item": "item"}) == [("a", "c")]
    with pytest.raises(InputError, match=r"no column 'buyer' \(found 'who', 'user'"):
        read_pairs(path, columns={"user": "buyer"})
    with pytest.raises(InputError, match="not 'users'"):
        read_pairs(path, columns={"users": "who"})


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", HEADER + "\n3,,1,1\n", "the item id is empty in every row"),
        ("a.csv", CSV + ",1,1,1\n3,4,x,1", "row 8: the rating 'x' is not a number"),
        ("a.csv", f"Title\n{CSV}\n \n,,,\n3,4,bad,1", "row 11: the rating 'bad' is"),
        ("a.csv", CSV + "3,4,4,5,1\n", "row 7 has 5 cells, not 4: '3,4,4,5,1'"),
        ("a.csv", CSV + "3,4\n", "row 7 has 2 cells"),
        ("a.csv", HEADER + '\n3,4,"1,234",1\n', "row 2.*thousands or a fraction"),
        ("a.csv", CSV + '3,4,5,"1\n3,5,5,1\n', "row 7 has a quote"),
        ("a.csv", CSV + '3,4,5,"1\n3,5,5,"1\n', "row 7 has a quote"),
        ("a.csv", CSV.replace("timestamp", "user_id"), "more than one 'userId'"),
        ("a.csv", BODY, "no header names the user column"),
        ("a.csv", "user,item\n1,2\n", "set `columns={'rating': NAME}`"),
        ("a.csv", "user,item,rating\n1,2,1\n", "every row is rated below 3"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.csv", (CSV + BODY * 20 + "é,1,1,1").encode("latin-1"), "not UTF-8"),
        ("a.csv", CSV + "1,2,3," + "4" * (3 << 20), "longer than 1 MiB"),
        ("a.csv", "", "empty"),
        ("a.xlsx", "PK", "not a readable spreadsheet"),
        ("a.parquet", CSV, "Parquet"),
        ("a.json", "[" * 10**6, "JSON"),
        ("a.csv.xz", CSV, "format"),
        ("a.csv.bz2", CSV, "Invalid data"),
        ("a.csv.zst", CSV, "ZSTD"),
        ("a.zip", CSV, "not a zip file"),
        ("a.jsonl", JSONL.replace("30", "é").encode("latin-1"), "not UTF-8"),
        ("a.jsonl", JSONL[:-9], "row 5 is not a JSON object"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_errors_are_one_line_with_the_row(write, name, text, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}") as error:
        load_data(write(text, name), min_rating=3)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
def test_a_truncated_gzip_file_is_refused(write, name):
    path = write((CSV if "csv" in name else JSONL) * 999, name)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match=r"ended before|Truncated"):
        load_data(path)


def test_limits(write, monkeypatch):
    with (path := write(CSV)).open("r+b") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    monkeypatch.setattr(formats, "MAX_PARQUET_ROWS", 4)
    monkeypatch.setattr(json_records, "MAX_LINE_BYTES", 20)
    for source, cause in [
        (path, "more than 2 GiB"),
        (write(FRAME.to_parquet(), "a.parquet"), "more than 4 rows"),
        (write(JSONL, "a.jsonl"), "row 1 is longer"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_data(source)


@pytest.mark.parametrize("piece", [1, 1000])
def test_quotes_in_titles(write, monkeypatch, piece):
    monkeypatch.setattr(quotes, "_BLOCK_BYTES", piece)
    titles = ['Say, "hi"', "two\nlines", '12" single', "tab\there"]
    frame = pd.DataFrame({"id": range(4), "title": titles})
    for separator in ",\t":
        path = write(frame.to_csv(index=False, sep=separator))
        assert read_items(path).titles.tolist() == titles
    for bare in ['"Best', "b", 'Disc 12"'], ['"Great" Cats', "b", "c"]:
        path = write("id\ttitle\n" + "".join(f"{i}\t{t}\n" for i, t in enumerate(bare)))
        assert read_items(path).titles.tolist() == bare


@pytest.mark.parametrize("late", ["1.0", "1e5", "9" * 19, '"007"'])
def test_a_json_id_may_change_its_type(write, late):
    path = write(f'{{"user": 1, "item": 2}}\n{{"user": 2, "item": {late}}}', "a.jsonl")
    assert list_pairs(path) == [("1", "2"), ("2", late.strip('"'))]


def test_a_json_field_may_appear_late(write):
    records = [{"id": i} for i in range(5000)] + [{"id": 5000, "title": ["a", "b"]}]
    items = read_items(write("\n".join(map(json.dumps, records)), "a.jsonl"))
    assert items.titles.tolist() == [""] * 5000 + ["a b"]


def make_random_frame(seed):
    columns = np.random.default_rng(seed).zipf(1.3, (3, 900)) % 60
    return pd.DataFrame(dict(zip(["user", "item", "time"], columns, strict=True)))


@pytest.mark.parametrize("split", ["random", "time", "cold"])
def test_row_order_and_repeats_change_nothing(split):
    frame = make_random_frame(0)
    data = load_data(frame, split)
    again = load_data(pd.concat([frame, frame]).sample(frac=1, random_state=0), split)
    assert get_id_pairs(data) == get_id_pairs(again)
    pairs = [pair for part in get_id_pairs(data).values() for pair in part]
    assert sorted(pairs) == sorted({(str(u), str(i)) for u, i, _ in frame.to_numpy()})
    assert f"  merged {900 - len(pairs)} repeated pairs" in data.summary


@pytest.mark.parametrize("seed", range(3))
def test_the_core_counts_distinct_pairs(seed):
    frame = make_random_frame(seed).astype(str)
    core = frame[["user", "item"]].drop_duplicates()
    for _ in range(30):
        for side in core:
            core = core[core.groupby(side)[side].transform("size") >= 4]
    data = load_data(frame, core=4)
    pairs = {pair for part in get_id_pairs(data).values() for pair in part}
    assert pairs == set(map(tuple, core.to_numpy()))
    assert schema.sizes(data) == tuple(core.nunique())
    dropped = len(frame) - len(frame.merge(core))
    assert f"  dropped {dropped} rows outside the 4-core" in data.summary


def test_a_given_split_survives_filters(write):
    rows = "a,x,0,5\nb,y,0,1\na,z,1,5\nc,x,2,4\n"
    data = load_data(write("user,item,x_label,rating\n" + rows), min_rating=2)
    assert list(get_id_pairs(data).values()) == [
        [("a", "x")],
        [("a", "z")],
        [("c", "x")],
    ]


@pytest.mark.parametrize("longest", [3, 8, 9, 40, 70])
def test_id_kernel_matches_arrow(monkeypatch, longest):
    random = np.random.default_rng(longest)
    letters = random.choice(list("01a\0\x7f"), (30_000, longest))
    lengths = random.integers(1, longest + 1, len(letters))
    pool = ["".join(row[:n]) or "é" for row, n in zip(letters, lengths, strict=True)]
    cells = pa.array(pool).take(random.integers(len(pool), size=70_000))
    column = pa.chunked_array([cells[5:9], cells[:0], cells[9:]])
    expected = sorted(set(column.to_pylist()), key=lambda s: (len(s.encode()), s))
    for rows in 0, len(cells):
        monkeypatch.setattr(ids, "_KERNEL_ROWS", rows)
        distinct, codes = ids.index_ids(column)
        assert distinct.to_pylist() == expected
        assert distinct.take(codes).equals(cells[5:])


def test_pairs_from_a_json_split(write):
    path = write('{"3": [1, 1, 0], "4": []}', "test.json")
    assert list_pairs(path) == [("3", "0"), ("3", "1")]


def test_pandas_csv_round_trips(write):
    random = np.random.default_rng(0)
    for separator in ",;\t|" * 10:
        letters = random.choice(list("a ,;|\"'\né"), (20, 2, 5))
        cells = [[f"<{''.join(cell)}>" for cell in row] for row in letters]
        frame = pd.DataFrame(cells, columns=["user", "item"])
        path = write(frame.to_csv(sep=separator, lineterminator="\n"))
        assert set(list_pairs(path)) == set(map(tuple, cells))


def test_fast_quote_check_implies_the_full_check(monkeypatch):
    random, has_paired_quotes = np.random.default_rng(0), quotes._has_paired_quotes
    texts = random.choice(np.frombuffer(b'""a, \n', np.uint8), (600, 7))
    tidy = [
        text.tobytes()
        for text in texts
        if has_paired_quotes(text, ",") and ord('"') in text
    ]
    monkeypatch.setattr(quotes, "_has_paired_quotes", lambda *_: False)
    assert len(tidy) > 20
    assert all(quotes.has_quoting(pa.py_buffer(text), ",", 1) for text in tidy)


def test_id_kernel_runs_without_a_writable_cache():
    code = (
        "from numba.core import caching; caching.CacheImpl._locator_classes = []\n"
        "import pyarrow as pa; from pyg_mmrec.io import ids; ids._KERNEL_ROWS = 0\n"
        "assert list(ids.index_ids(pa.chunked_array([['b', 'a']]))[1]) == [1, 0]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
