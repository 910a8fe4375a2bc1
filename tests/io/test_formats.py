import bz2
import lzma
from datetime import datetime
from zipfile import ZipFile

import pandas as pd
import pyarrow as pa
import pytest

from pyg_mmrec import load_data, schema
from pyg_mmrec.datasets import read_ids, read_items, read_pairs
from pyg_mmrec.errors import InputError
from tests.datasets.helpers import (
    ORDERS,
    ORDERS_CSV,
    PAIRS,
    get_id_pairs,
    get_positives,
    list_pairs,
)

CONTENTS = {
    "csv": ORDERS_CSV.encode(),
    "json": ORDERS.to_json(orient="records", indent=2).encode(),
    "jsonl": ORDERS.to_json(orient="records", lines=True).encode(),
    "parquet": ORDERS.to_parquet(),
}
COMPRESSORS = {
    "": bytes,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", CONTENTS)
@pytest.mark.parametrize("compression", COMPRESSORS)
def test_formats_and_compressions(write, suffix, compression):
    path = write(COMPRESSORS[compression](CONTENTS[suffix]), f"a.{suffix}{compression}")
    assert get_positives(load_data(path)) == set(list_pairs(path)) == set(PAIRS)


@pytest.mark.parametrize("suffix", CONTENTS)
def test_a_zip_archive_has_one_table(tmp_path, suffix):
    with ZipFile(path := tmp_path / "export.zip", "w") as archive:
        archive.writestr(f"orders.{suffix}", CONTENTS[suffix])
        archive.writestr(f"__MACOSX/._orders.{suffix}", "")
    assert get_positives(load_data(path)) == set(PAIRS)
    with ZipFile(path, "a") as archive:
        archive.writestr("other.csv", ORDERS_CSV)
    with pytest.raises(InputError, match=r"orders\..*other\.csv"):
        load_data(path)


@pytest.mark.parametrize("name", ["orders", "orders.parquet"])
def test_partitioned_parquet_keeps_keys_as_text(tmp_path, name):
    frame = ORDERS.assign(user_id=["007"] * 3 + ["7"] * 3)
    frame.to_parquet(tmp_path / name, partition_cols=["user_id"])
    (tmp_path / name / "_SUCCESS").touch()
    assert get_positives(load_data(tmp_path / name)) == set(map(tuple, frame.values))


def test_spreadsheets(tmp_path):
    times = [datetime(2023, 6, 7, hour) for hour in (9, 0, 21)]
    frame = pd.DataFrame({"user": "007", "isbn": [9780140449136, 2, 3], "date": times})
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as writer:
        pd.DataFrame({"notes": ["none"]}).to_excel(writer, sheet_name="About")
        frame.to_excel(writer, sheet_name="June", index=False, startrow=2)
    items = [pairs[0] for pairs in get_id_pairs(load_data(path, "time")).values()]
    assert items == [("007", "2"), ("007", "9780140449136"), ("007", "3")]
    with pd.ExcelWriter(path, mode="a") as writer:
        frame.to_excel(writer, sheet_name="July")
    with pytest.raises(InputError, match="sheets 'June', 'July'"):
        load_data(path)
    frame.assign(isbn=[1, 2, 10**17]).to_excel(path)
    with pytest.raises(InputError, match=r"row 4.*rounded by a spreadsheet"):
        load_data(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_encoding_is_named_and_never_detected(write, encoding, suffix):
    lines = ORDERS.to_json(orient="records", lines=True, force_ascii=False)
    path = write(
        (ORDERS_CSV if suffix == "csv" else lines).encode(encoding), f"a.{suffix}"
    )
    items = write("id,title\np,Café\n".encode(encoding), "items.csv")
    with pytest.raises(InputError, match="`encoding"):
        load_data(path)
    data = load_data(path, items=items, encoding=encoding)
    assert (get_positives(data), schema.titles(data)[0]) == (set(PAIRS), "Café")
    assert read_items(items, encoding=encoding).titles.tolist() == ["Café"]
    assert set(read_ids(path, "user", encoding=encoding)) == {"éva", "max"}


@pytest.mark.parametrize("encoding", ["ascii", "klingon", "hex"])
def test_a_wrong_encoding_names_the_argument(write, encoding):
    with pytest.raises(InputError, match="`encoding"):
        read_pairs(write(ORDERS_CSV), encoding=encoding)


@pytest.mark.parametrize("positions", [(1, 0), ("1", "0")])
@pytest.mark.parametrize("header", ["", "item,user,x\n", "a,b,stock\n", "0,1,2\n"])
@pytest.mark.parametrize("separator", ",\t ")
def test_columns_by_position(write, positions, header, separator):
    text = header + "".join(f"{item},{user},1\n" for user, item in PAIRS)
    columns = dict(zip(["user", "item"], positions, strict=True))
    pairs = list_pairs(write(text.replace(",", separator)), columns=columns)
    assert set(pairs) == set(PAIRS)


def test_a_first_row_that_could_be_a_header_is_refused(write):
    path = write("0,1\n0,2\n")
    with pytest.raises(InputError, match="could be a header or data"):
        read_pairs(path, columns={"user": "0", "item": "1"})
    assert list_pairs(path, columns={"user": 0, "item": 1}) == [("0", "1"), ("0", "2")]


def test_recbole_split_files_are_a_given_split(write):
    header = "user_id:token\titem_id:token\trating:float\n"
    rows = {"train": "a\tx\t1\nb\ty\t1\n", "valid": "a\ty\t1\n", "test": "b\tx\t1\n"}
    for part, text in rows.items():
        path = write(header + text, f"shop.{part}.inter")
    data = load_data(path.parent)
    assert data.split == "given"
    assert get_id_pairs(data) == {
        "train": [("a", "x"), ("b", "y")],
        "val": [("a", "y")],
        "test": [("b", "x")],
    }
    write(header + "b\tx\tbad\n", path.name)
    with pytest.raises(InputError, match=r"row 2 of .*shop\.test\.inter: the rating"):
        load_data(path.parent, min_rating=1)


@pytest.mark.parametrize(
    "text",
    [
        ORDERS.to_json(),
        '{"user": ["a", "b"], "item": ["x", "y"]}',
        '{"user": "a", "item": ["x", "y"]}',
    ],
)
def test_json_with_several_ids_in_a_field_is_refused(write, text):
    with pytest.raises(InputError, match="has several ids"):
        read_pairs(write(text, "a.json"))


def test_a_late_rating_with_a_secondary_name_is_read(write):
    text = '{"user": 1, "item": 1}\n' * 1001 + '{"user": 1, "item": 2, "stars": 0}'
    assert list_pairs(write(text, "a.jsonl")) == [("1", "1")]


def test_json_features_use_the_shared_decompression_and_encoding(write):
    text = '{"id": "é", "vector": [1, 2]}'.encode("utf-16")
    path = write(pa.compress(text, "zstd", asbytes=True), "f.jsonl.zst")
    assert list(read_items(features={"f": path}, encoding="utf-16").ids) == ["é"]


def test_a_directory_is_a_parquet_data_set_only_if_it_has_only_parts(write):
    parts = write(ORDERS.to_parquet(), "parts/0000.parquet").parent
    tables = write(ORDERS_CSV, "tables/ratings.csv").parent
    (tables / "lr=0.1").mkdir()
    single = write(ORDERS.to_parquet(), "single/ratings.parquet").parent
    write("id\np\nnew\n", "single/items.csv")
    sizes = [schema.sizes(load_data(path)) for path in (parts, tables, single)]
    assert sizes == [(2, 4), (2, 4), (2, 5)]
