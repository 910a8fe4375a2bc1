import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from pyg_mmrec import load_data, schema
from pyg_mmrec.errors import InputError

SHARED = Path(__file__).parents[3] / "shared" / "data"
SPLITS = {
    "train": {"0": [1, 0], "1": [2], "2": []},
    "val": {"0": [2], "2": [1]},
    "test": {"1": [3]},
}
PAIRS = {"train": [[0, 0, 1], [0, 1, 2]], "val": [[0, 2], [2, 1]], "test": [[1], [3]]}
INTER = (
    "userID\titemID\tx_label\n0\t1\t0\n0\t0\t0\n1\t2\t0\n0\t2\t1\n2\t1\t1\n1\t3\t2\n"
)
FEATURES = np.arange(1, 9, dtype=np.float16).reshape(4, 2)
NEIGHBORS = np.array([[0, 1], [1, 0], [2, 3], [3, 0]])


def write_splits(directory):
    directory.mkdir(exist_ok=True)
    for part, users in SPLITS.items():
        (directory / f"{part}.json").write_text(json.dumps(users))


def save_file(path, content):
    if content is None:
        path.unlink()
    elif isinstance(content, str):
        path.write_text(content, encoding="utf-8", newline="")
    elif isinstance(content, dict):
        np.savez(path, **content)
    else:
        np.save(path, content)
    return path


def list_part_pairs(data):
    return {part: pairs.tolist() for part, pairs in schema.parts(data).items()}


def make_features_with_row(row):
    return np.vstack([FEATURES[:3], row])


@pytest.fixture
def directory(tmp_path):
    write_splits(tmp_path)
    save_file(tmp_path / "text_feat.npy", FEATURES)
    return tmp_path


def test_lattice_directory(directory):
    save_file(
        directory / "image_knn.npz", {"neighbors": NEIGHBORS, "cosine": np.ones((4, 2))}
    )
    data = load_data(directory)
    assert list_part_pairs(data) == PAIRS
    assert schema.sizes(data) == (3, 4)
    assert schema.features(data)["text"].tolist() == FEATURES.tolist()
    edge_index, _ = schema.neighbor_graphs(data)["image"]
    assert edge_index.tolist() == [NEIGHBORS.ravel().tolist(), [0, 0, 1, 1, 2, 2, 3, 3]]
    assert schema.in_channels(data) == {"image": None, "text": 2}
    assert data.validate()


@pytest.mark.parametrize("given", [".", "5-core"])
def test_the_authors_nested_layout(tmp_path, given):
    write_splits(tmp_path / "5-core")
    save_file(tmp_path / "text_feat.npy", FEATURES)
    data = load_data(tmp_path / given)
    assert (list_part_pairs(data), list(schema.features(data))) == (PAIRS, ["text"])


@pytest.mark.parametrize(
    "text",
    [
        INTER,
        INTER.replace("\t", ";").replace("\n", "\r\n"),
        INTER.replace("\t", ", "),
        "\ufeff" + INTER.upper(),
        INTER.replace("userID", " user id ").replace("\n1", "\n\n\t\t\n1.0"),
        "Our orders, March\n\n" + INTER + "\n\n",
    ],
)
def test_mmrec_file_variants(tmp_path, text):
    save_file(tmp_path / "shop.inter", text)
    assert list_part_pairs(load_data(tmp_path)) == PAIRS


@pytest.mark.parametrize(
    "times",
    [
        ["30", "4,5", "2e1"],
        ["2021-03-01", "2020-12-13 10:00", "2021-01-02T00:00:00Z"],
        ["01.03.2021", "13.12.2020", "02.01.2021"],
        ["3/1/2021", "12/13/2020", "1/2/2021"],
        ["2021/03/01", "2020/12/11", "2021/01/02"],
        ["Mar 1, 2021", "Dec 13, 2020", "Jan 2, 2021"],
    ],
)
def test_time_formats(tmp_path, times):
    rows = "".join(f"0\t{item}\t{time}\n" for item, time in enumerate(times))
    path = save_file(tmp_path / "shop.inter", "userID\titemID\ttimestamp\n" + rows)
    assert [p[1] for p in list_part_pairs(load_data(path, "time")).values()] == [
        [1],
        [2],
        [0],
    ]


def test_ambiguous_dates_are_refused(tmp_path):
    path = save_file(tmp_path / "a.inter", "userID,itemID,timestamp\n0,0,01/02/2020\n")
    with pytest.raises(InputError, match=r"row 2.*month first.*day first"):
        load_data(path, "time")


def test_test_part_is_optional(directory):
    save_file(directory / "test.json", None)
    save_file(directory / "text_feat.npy", None)
    assert list(list_part_pairs(load_data(directory))) == ["train", "val"]


def test_a_repeated_pair_is_in_one_part(directory):
    save_file(directory / "test.json", '{"0": [1], "1": [3], "1": [3]}')
    with pytest.warns(UserWarning, match="2 repeated pairs"):
        assert list_part_pairs(load_data(directory)) == PAIRS


def test_shuffled_rows_with_ids_give_the_same_features(directory):
    ids = np.array([2, 0, 3, 1])
    save_file(directory / "image_feat.npz", {"ids": ids, "features": FEATURES[ids]})
    x_dict = schema.features(load_data(directory))
    assert torch.equal(x_dict["image"], x_dict["text"])


def test_ids_can_omit_and_add_items(directory):
    save_file(
        directory / "image_feat.npz",
        {"ids": np.array([4, 0]), "features": FEATURES[:2]},
    )
    x_dict = schema.features(load_data(directory))
    assert x_dict["image"][:, 0].tolist() == [3, 0, 0, 0, 1]
    assert x_dict["text"][:, 0].tolist() == [1, 3, 5, 7, 0]


def test_a_nan_row_is_a_missing_modality(directory):
    save_file(directory / "text_feat.npy", make_features_with_row([np.nan, np.nan]))
    assert schema.features(load_data(directory))["text"][3].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train.json", None, "no such file"),
        ("val.json", None, "no such file"),
        ("val.json", '{"0": []}', "split is empty"),
        ("test.json", "{}", "split is empty"),
        ("train.json", '{"0": [1, -2]}', "item id -2 is negative"),
        ("train.json", '{"-1": [1]}', "user id -1 is negative"),
        ("train.json", '{"0": [1.5]}', "not a whole number"),
        ("train.json", '{"99999999999": [1]}', "too large"),
        ("train.json", "[[0, 1]]", "expected an object"),
        ("train.json", '{"0": [1', "not valid JSON"),
        ("text_feat.npy", FEATURES[:3], "3 rows for 4 items"),
        ("text_feat.npy", np.ones((5, 2)), "5 rows for 4 items"),
        ("text_feat.npy", make_features_with_row([1, np.nan]), "row 3 is partly NaN"),
        (
            "text_feat.npy",
            make_features_with_row([1, np.inf]),
            "row 3 holds an infinity",
        ),
        ("text_feat.npy", np.ones(4), "items, channels"),
        ("text_feat.npy", np.zeros((4, 2)), "no item has features"),
        ("text_feat.npy", np.full((4, 2), None), "Python objects"),
        ("text_feat.npy", "", "EOF"),
        ("a_feat.npz", {"ids": [1, 1], "features": FEATURES[:2]}, "more than one row"),
        ("a_feat.npz", {"ids": [8, 9], "features": FEATURES[:2]}, "do not match"),
        ("a_knn.npz", {"neighbors": NEIGHBORS}, "expected the arrays"),
        ("a_knn.npz", {"neighbors": NEIGHBORS + 1, "cosine": FEATURES}, "neighbour 4"),
        ("a_knn.npz", {"neighbors": NEIGHBORS - 1, "cosine": FEATURES}, "negative"),
        ("a_knn.npz", "text", "zip"),
    ],
)
def test_invalid_directories_raise_one_line_with_the_file(
    directory, name, content, cause
):
    save_file(directory / name, content)
    with pytest.raises(InputError, match=f"{re.escape(name)}: .*{cause}") as error:
        load_data(directory)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (INTER + "-3\t1\t0\n", "row 8: the user id '-3' is negative"),
        (INTER + "3\t1\n", "row 8 has 2 cells"),
        (INTER + "3\t1\t7\n", "row 8: the x_label '7' must be"),
        (INTER + "3\t1\t0\t5\n", "row 8"),
        (INTER.replace("\t1\n", "\t2\n"), "'val' split is empty"),
        (INTER.partition("\n")[0], "no rows"),
        (INTER.partition("\n")[2], "no header"),
    ],
)
def test_bad_inter_files_raise_one_line_with_the_file(tmp_path, text, cause):
    save_file(tmp_path / "shop.inter", text)
    with pytest.raises(InputError, match=rf"shop\.inter: .*{cause}"):
        load_data(tmp_path)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public data")
@pytest.mark.parametrize(
    ("name", "split", "counts"),
    [
        ("baby", None, [118_551, 20_559, 21_682]),
        ("baby-lattice", None, [118_551, 21_682, 20_559]),
        ("baby", "random", [118_551, 21_682, 20_559]),
    ],
)
def test_public_data(name, split, counts):
    data = load_data(SHARED / name, split)
    assert schema.sizes(data) == (19_445, 7_050)
    assert [pairs.size(1) for pairs in schema.parts(data).values()] == counts
