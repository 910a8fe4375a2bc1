import json

import numpy as np
import pandas as pd
import pytest

from pyg_mmrec import load_data, schema
from pyg_mmrec.datasets import read_ids, read_items
from pyg_mmrec.errors import InputError
from tests.datasets.helpers import get_id_pairs, list_pairs

ORDERS = pd.DataFrame({"user": "u", "article_id": ["7", "8", "9"]})
CATALOGUE = pd.DataFrame({"id": [7, 8, 9], "sku": [9, 7, 8], "name": list("abc")})


def get_titles(data):
    return dict(zip(schema.ids(data, "item"), schema.titles(data), strict=True))


def test_two_matching_id_columns_are_both_named():
    with pytest.raises(InputError, match=r"'sku' or 'id'.*`columns={'id': NAME}`"):
        load_data(ORDERS, items=CATALOGUE)
    with pytest.raises(InputError, match="'sku' or 'id'"):
        read_items(CATALOGUE)
    assert read_items(CATALOGUE, default_id_column="id").titles.tolist() == list("abc")


@pytest.mark.parametrize(
    ("catalogue", "columns", "chosen"),
    [
        (CATALOGUE, {"id": "id"}, "id"),
        (CATALOGUE.rename(columns={"id": "ArticleId"}), None, "ArticleId"),
        (CATALOGUE.assign(sku=list("xyz")), None, "id"),
        (CATALOGUE.assign(sku=[7, 8, 9]), None, "sku"),
    ],
)
def test_the_id_column_is_chosen_by_name_or_by_its_values(catalogue, columns, chosen):
    data = load_data(ORDERS, items=catalogue, columns=columns)
    assert get_titles(data) == {"7": "a", "8": "b", "9": "c"}
    assert f"the frame: read 3 items (id: {chosen})" in data.summary
    assert data.id_column == chosen


@pytest.mark.parametrize(
    ("ours", "theirs"), [("Kx1", "kX1"), ("K 1", "K1"), ("12", "12.0"), ("012", "12")]
)
def test_near_matches_are_refused_with_examples(write, ours, theirs):
    orders = ORDERS.assign(article_id=["7", "8", ours])
    items = pd.DataFrame({"id": ["7", theirs], "x": [[1.0], [2.0]]})
    cause = f"it has '{theirs}', and the known ids are '{ours}'"
    for options in {"items": items}, {"features": {"f": items}}:
        with pytest.raises(InputError, match=cause):
            load_data(orders, **options)
    with pytest.raises(InputError, match=cause):
        read_items(items, known_ids=orders.article_id)
    with pytest.raises(InputError, match=cause):
        read_ids(write(f"7\n{theirs}\n"), "item", known_ids=orders.article_id)
    data = load_data(orders, items=pd.DataFrame({"id": [ours, theirs]}))
    assert set(schema.ids(data, "item")) == {"7", "8", ours, theirs}


@pytest.mark.parametrize("rounded", ["4.00638E+12", "4,00638E+12", "4E+12", "4.1e15"])
def test_rounded_ids_are_refused(write, rounded):
    path = write(f"user;sku\nu;a\nu;{rounded}\nu;b\n")
    for read in load_data, read_items, lambda path: read_ids(path, "item"):
        with pytest.raises(InputError, match=r"row 3: .* rounded by a spreadsheet"):
            read(path)


@pytest.mark.parametrize("text", ["", "id,title\n"])
def test_an_empty_catalogue_has_no_new_items(write, text):
    assert read_items(write(text), text="title").ids.tolist() == []
    with pytest.raises(InputError, match="no rows"):
        load_data(ORDERS, items=write(text))


def test_a_total_row_is_not_an_item(write):
    path = write("id,title,price\n7,a,1\nTotal,,1\n")
    assert read_items(path).ids.tolist() == ["7"]
    assert read_items(path, known_ids=["Total"]).ids.tolist() == ["7", "Total"]


def test_a_catalogue_row_is_not_taken_for_its_header(write):
    with pytest.raises(InputError, match="no header"):
        read_items(write("apple,Red\nmovie,Long\nhat,Blue\n"))


@pytest.fixture(params=["mmrec", "mmrec file", "lattice"])
def numbered_source(request, write, tmp_path):
    """Rows 0, 1 and 2 are the items 2, 0 and 1, of the user ann."""
    np.save(tmp_path / "text_feat.npy", [[10.0], [11.0], [12.0]])
    if request.param == "lattice":
        for item, part in enumerate(schema.PARTS):
            write(json.dumps({"0": [item]}), f"5-core/{part}.json")
        write("ann\t0\n", "5-core/user_list.txt")
        write("0\t1\n2\t0\n1\t2\n", "5-core/item_list.txt")
        return tmp_path
    write("user_id\tuserID\nann\t0\n", "u_id_mapping.csv")
    write("asin\titemID\n0\t1\n2\t0\n1\t2\n", "i_id_mapping.csv")
    path = write("userID\titemID\tx_label\n0\t0\t0\n0\t1\t1\n0\t2\t2\n", "a.inter")
    return tmp_path if request.param == "mmrec" else path


def test_mappings_restore_the_original_ids(numbered_source, tmp_path):
    items = pd.DataFrame({"item_id": list("0123"), "title": list("abcd")})
    data = load_data(numbered_source, items=items)
    assert list(get_titles(data).items()) == list(zip("2013", "cabd", strict=True))
    assert list(get_id_pairs(data).values()) == [[("ann", item)] for item in "201"]
    assert data.events["item"].to_pylist() == list("201")
    (path,) = [*tmp_path.glob("*.inter"), *tmp_path.glob("*/train.json")]
    assert list_pairs(path)[0] == ("ann", "2")
    if numbered_source.is_dir():
        assert schema.features(data)["text"][:, 0].tolist() == [10, 11, 12, 0]


def test_a_catalogue_may_use_mmrec_row_numbers(write):
    write("asin\titemID\n2\t0\n0\t1\n1\t2\n", "i_id_mapping.csv")
    path = write("userID\titemID\n0\t0\n0\t1\n0\t2\n", "a.inter")
    items = pd.DataFrame({"itemID": range(3), "title": list("cab")})
    assert get_titles(load_data(path, items=items)) == {"0": "a", "1": "b", "2": "c"}
    write("asin\titemID\n2\t0\n0\t1\n", "i_id_mapping.csv")
    with pytest.raises(InputError, match="row number '2' has no id"):
        load_data(path)
