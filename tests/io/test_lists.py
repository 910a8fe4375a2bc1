import pandas as pd
import pytest

from pyg_mmrec.datasets import read_ids
from pyg_mmrec.errors import InputError

KNOWN = ["tea", "product", "item", "a,b", "007", "b c"]


@pytest.mark.parametrize("known_ids", [None, KNOWN])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("007\r\n\r\n b c \r\n", ["007", "b c"]),
        ("Item ID\n007\nitem_id\nb c\n", ["007", "b c"]),
        ('\ufeff"sku";;\n"007";;\n"a,b";;', ["007", "a,b"]),
        ("x;id\n1;007\n2;\n3;b c\n", ["007", "b c"]),
        ("tea\nproduct\nitem\n007\n", ["tea", "product", "item", "007"]),
        ("sku,tags\n1,a|movie|b\n", ["1"]),
        ("item 1\nitem 2\n", ["item 1", "item 2"]),
        ("", []),
        ("\ufeff\r\n \n", []),
        ("item_id\n", []),
        ("item_id,reason\n", []),
    ],
)
def test_lists_lose_no_id(write, text, expected, known_ids):
    assert read_ids(write(text), "item", known_ids=known_ids).tolist() == expected


def test_known_ids_decide_whether_the_first_line_is_a_header(write):
    path = write("product\ntea\n")
    assert read_ids(path, "item", known_ids=KNOWN).tolist() == ["product", "tea"]
    assert read_ids(path, "item", known_ids=["tea"]).tolist() == ["tea"]
    with pytest.raises(InputError, match="could be the header or an id"):
        read_ids(path, "item")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tea,recalled\n007,sold out\n", "several cells"),
        ("tea,recalled\nproduct,sold out\n", "several cells"),
        ("product,recalled\ntea,sold out\n", "could be the header or an id"),
        ("id,sku\ntea,007\n", "'sku' or 'id'"),
    ],
)
def test_lists_with_two_interpretations_are_refused(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_ids(write(text), "item", known_ids=KNOWN)


def test_only_unknown_lines_above_a_header_are_skipped(write):
    path = write("Recalls of June\ntea\n\nitem_id\n007\n")
    assert read_ids(path, "item", known_ids=KNOWN).tolist() == ["tea", "007"]
    path = write("tea\nsku,note\n")
    assert read_ids(path, "item", known_ids=KNOWN)[0] == "tea"


def test_lists_in_other_formats(write, tmp_path):
    pd.Series(["tea", 7]).to_excel(tmp_path / "a.xlsx", header=False, index=False)
    for path in tmp_path / "a.xlsx", write('["tea", 7]', "a.json"):
        assert read_ids(path, "item").tolist() == ["tea", "7"]
    assert read_ids(write("[]", "a.json"), "item").tolist() == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [('["hat", "movie"]', "JSON array"), ("hat cap", "several cells")],
)
def test_several_ids_on_one_line_are_refused(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_ids(write(text, "a.txt"), "item", known_ids=["hat", "cap", "movie"])
