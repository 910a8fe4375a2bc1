from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from pyg_mmrec import load_data, schema
from pyg_mmrec.datasets import read_items
from pyg_mmrec.datasets.pretrained import write_embeddings
from pyg_mmrec.errors import InputError

SHARED = Path(__file__).parents[3] / "shared" / "data"
PAIRS = pd.DataFrame({"user": list("aaaab"), "item": [1, 2, 10, 30, 2]})
CATALOGUE = pd.DataFrame({"id": [30, 5, 1, 2], "name": [" =1+1", "cold", None, "<b>"]})
IDS, X = [10, 99, 1], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
ALIGNED = [[5, 6], [0, 0], [1, 2], [0, 0]]


def test_the_catalogue_adds_titles_and_cold_items():
    plain, data = load_data(PAIRS), load_data(PAIRS, items=CATALOGUE)
    ids = schema.ids(data, "item")
    assert ids.tolist() == ["1", "2", "5", "10", "30"]
    assert schema.titles(data).tolist() == ["", "<b>", "cold", "", " =1+1"]
    for part, pairs in schema.parts(data).items():
        before = schema.ids(plain, "item")[schema.pairs(plain, part)[1].numpy()]
        assert ids[pairs[1].numpy()].tolist() == before.tolist()
    assert data.summary[-2:] == [
        "  matched 3 of the 4 items in the interactions",
        "  added 1 item with no interactions",
    ]
    assert "5" not in schema.ids(load_data(PAIRS, items=CATALOGUE, core=1), "item")


def test_the_catalogue_is_keyed_like_the_interactions():
    items = pd.DataFrame({"item_id": [7, 8], "code": [2, 1], "title": ["b", "a"]})
    pairs = PAIRS.rename(columns={"item": "code"})
    by_name = load_data(pairs, items=items, columns={"item": "code"})
    by_flag = load_data(PAIRS, items=items, columns={"id": "code"})
    for data in by_name, by_flag:
        assert schema.titles(data).tolist() == ["a", "b", "", ""]


def test_repeated_items_must_agree():
    twice = pd.concat([CATALOGUE, CATALOGUE])
    assert read_items(twice).ids.tolist() == ["1", "2", "5", "30"]
    with pytest.raises(InputError, match="row 5: the id 30 is listed before"):
        read_items(twice.assign(name=range(8)))


@pytest.mark.parametrize("kind", [int, np.uint16, float, str, bytes])
def test_features_in_numpy_files_match_by_decimal_text(tmp_path, kind):
    np.savez(tmp_path / "f.npz", ids=np.array(IDS).astype(kind), features=X)
    data = load_data(PAIRS, features={"plot": tmp_path / "f.npz"})
    assert schema.features(data)["plot"].tolist() == ALIGNED
    assert data.summary[-2].startswith("plot: 2 of 4 items (50.0%)")
    assert data.summary[-1] == "  left out 1 unknown id"


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"ids": [*IDS, 2], "features": [*X, None], "note": "x"}),
        pd.DataFrame({"item_id": IDS, "vector": list(np.float32(X))}),
        pd.DataFrame(X, index=pd.Index(IDS, name="item"), columns=["a", "b"]),
        pd.DataFrame(X, index=[7, 3, 4], columns=["a", "b"]).assign(id=IDS),
    ],
)
def test_features_in_frames_and_parquet(tmp_path, frame):
    frame.to_parquet(tmp_path / "f.parquet")
    data = load_data(PAIRS, features={"a": frame, "b": tmp_path / "f.parquet"})
    assert [x.tolist() for x in schema.features(data).values()] == [ALIGNED] * 2


def test_items_alone_are_all_that_have_features():
    one, two = ({"id": ids, "x": [[1.0]] * 2} for ids in ([10, 2], [2, 3]))
    items = read_items(features={"a": pd.DataFrame(one), "b": pd.DataFrame(two)})
    assert items.ids.tolist() == ["2", "3", "10"]
    assert torch.cat([*items.x_dict.values()], 1).tolist() == [[1, 1], [0, 1], [1, 0]]


def make_feature_options(ids, rows=X, name="f"):
    return {"features": {name: pd.DataFrame({"id": ids, "x": rows})}}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            make_feature_options(["a", "b", "c"]),
            "it has 'a', 'b', 'c', and the items are '1', '2'",
        ),
        (make_feature_options([1, 2, 1]), "row 3: the id 1 has more than one row"),
        (make_feature_options([1, 2], [[1.0], [1.0, 2.0]]), "row 1.*is not 2 long"),
        (make_feature_options([1, 99], [[0.0], [1.0]]), "matching items are zero"),
        (make_feature_options([1], ["text"]), "one column of lists"),
        (make_feature_options(IDS, name="a.b"), "another name"),
        ({"features": {"f": "f.npy"}}, "expected .npz"),
        ({"features": {"f": "absent.npz"}}, "absent.npz: no such file"),
        ({"items": pd.DataFrame({"id": ["x"]})}, "it has 'x', and the items are '1'"),
        ({"text": "title"}, "`items`"),
        ({"items": CATALOGUE, "text": "plot"}, "no column 'plot'"),
        ({"items": CATALOGUE.assign(plot=None), "text": "plot"}, "no item has text"),
        ({"images": Path(__file__).parent}, "no images"),
        ({"core": 3}, "every row is outside the 3-core"),
    ],
)
def test_invalid_item_inputs_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        load_data(PAIRS, **options)


def test_feature_files_that_are_not_read(tmp_path, monkeypatch):
    np.savez(path := tmp_path / "f.npz", ids=np.array(IDS, dtype=object), features=X)
    with pytest.raises(InputError, match="dtype=str"):
        read_items(features={"f": path})
    memory = psutil.virtual_memory()._replace(total=100)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(InputError, match="half of the main memory"):
        read_items(features={"f": path})


def test_pretrained_features_must_not_have_seen_held_out_pairs(tmp_path):
    random = np.random.default_rng(0)
    pairs = pd.DataFrame(random.integers(20, size=(200, 2)), columns=["user", "item"])
    write_embeddings(path := tmp_path / "e.npz", load_data(pairs), torch.ones(20, 2))
    data = load_data(pairs, features={"pmgt": path})
    assert len(data.trained_pairs["pmgt"]) == schema.pairs(data).size(1)
    with pytest.raises(InputError, match="pmgt"):
        load_data(pairs, split_seed=1, features={"pmgt": path})


def test_a_directory_of_tables(tmp_path):
    PAIRS.to_csv(tmp_path / "ratings.csv", index=False)
    CATALOGUE.to_parquet(tmp_path / "items.parquet")
    np.savez(tmp_path / "plot.npz", ids=IDS, features=X)
    np.savez(tmp_path / "other.npz", weights=X)
    data = load_data(tmp_path)
    assert schema.titles(data)[2] == "cold"
    assert {k: x[:, 0].tolist() for k, x in schema.features(data).items()} == {
        "plot": [5, 0, 0, 1, 0]
    }


def test_a_numbered_directory_takes_a_catalogue_and_other_features(tmp_path):
    (tmp_path / "a.inter").write_text("userID,itemID\n0,0\n0,1\n0,3\n")
    np.save(tmp_path / "text_feat.npy", np.ones((4, 1)))
    np.save(tmp_path / "f_feat.npy", np.ones((4, 1)))
    items = pd.DataFrame({"id": ["new", "3"], "title": ["n", "t"]})
    data = load_data(tmp_path, items=items, **make_feature_options(["new"], [[2.0]]))
    assert schema.ids(data, "item").tolist() == ["0", "1", "2", "3", "new"]
    assert {k: x[:, 0].tolist() for k, x in schema.features(data).items()} == {
        "text": [1, 1, 1, 1, 0],
        "f": [0, 0, 0, 0, 2],
    }


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public data")
@pytest.mark.parametrize(
    ("source", "items", "sizes", "title"),
    [
        ("movielens", None, (610, 9742), "Toy Story (1995)"),
        ("raw/u.data", "raw/recbole/ml-100k.item", (338, 1682), "Toy Story"),
        ("raw/recbole", None, (338, 1682), "Toy Story"),
        (
            "raw/amazon2018/Gift_Cards_5.json.gz",
            "raw/amazon2018/meta_Gift_Cards.json.gz",
            (458, 1547),
            "Serendipity 3 $100.00 Gift Card",
        ),
    ],
)
def test_publishers_files(source, items, sizes, title):
    data = load_data(SHARED / source, "time", items=items and SHARED / items)
    assert (schema.sizes(data), schema.titles(data)[0]) == (sizes, title)
