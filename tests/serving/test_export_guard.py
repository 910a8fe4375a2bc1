"""Files of item vectors disclose no pair, and cannot be tested on their own pairs."""

import copy
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_mmrec import Recommender, load_data, schema
from pyg_mmrec.datasets.pretrained import read_embeddings, write_embeddings
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.pair_record import hash_pairs
from tests.shop import fit_shop, make_shop

PAIRS, _, FEATURES = make_shop()
FILE_NAMES = ["items.npz", "items.parquet", "items.jsonl", "embeddings.npz"]


@pytest.fixture(autouse=True)
def _isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_MMREC_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def recommender():
    return fit_shop("mf", settings={"epochs": 1}, refit=False)


@pytest.fixture(params=FILE_NAMES)
def vector_path(request, recommender, tmp_path):
    """Vectors that were trained on the training part of the default split."""
    path = tmp_path / request.param
    if path.stem == "items":
        recommender.export(path)
    else:
        write_embeddings(path, load_data(PAIRS), torch.randn(90, 4))
    return path


@pytest.fixture
def published_path(vector_path):
    return shutil.copy(vector_path, vector_path.with_stem("published"))


def test_a_published_file_answers_alike_for_true_and_false_guesses(published_path):
    def probe_guard(pairs):
        with pytest.raises(InputError) as error:
            load_data(pairs, features={"old": published_path})
        return str(error.value)

    history = PAIRS[PAIRS["user"] == "u1"]
    assert probe_guard(history) == probe_guard(history.assign(user="nobody"))


def test_the_file_holds_one_digest_beside_the_items(vector_path):
    if vector_path.suffix == ".npz":
        fields = dict(np.load(vector_path))
    elif vector_path.suffix == ".parquet":
        fields = pd.read_parquet(vector_path)
    else:
        fields = pd.read_json(vector_path, lines=True)
    item_fields = {"ids", "features", "id", "title", "embedding"}
    assert set(fields) - item_fields == {"trained_pairs"}
    (fingerprint,) = set(fields["trained_pairs"])
    assert len(fingerprint) == len("sha256:") + 64


def test_the_same_split_is_accepted_and_any_overlap_refused(
    vector_path, published_path
):
    for path in vector_path, published_path:
        assert "old" in schema.features(load_data(PAIRS, features={"old": path}))
        assert read_embeddings(path, load_data(PAIRS))[0].any(1).all()
        grown = pd.concat([PAIRS, PAIRS.assign(user="new " + PAIRS["user"])])
        for pairs, seed in (PAIRS, 1), (PAIRS[::2], 0), (grown, 1):
            with pytest.raises(InputError, match="pre-trained on"):
                load_data(pairs, split_seed=seed, features={"old": path})
            with pytest.raises(InputError, match="pre-trained on"):
                read_embeddings(path, load_data(pairs, split_seed=seed))


def test_other_users_are_accepted_only_with_the_cached_pairs(vector_path, tmp_path):
    others = PAIRS.assign(user="new " + PAIRS["user"])
    assert "old" in schema.features(load_data(others, features={"old": vector_path}))
    (cache_path,) = (tmp_path / "cache").rglob("*.npy")
    np.save(cache_path, np.load(cache_path)[1:])
    with pytest.raises(InputError, match="pre-trained on other pairs"):
        load_data(others, features={"old": vector_path})


def test_a_filtered_frame_of_an_export_is_guarded(recommender, tmp_path):
    recommender.export(tmp_path / "items.parquet")
    frame = pd.read_parquet(tmp_path / "items.parquet")[::2]
    with pytest.raises(InputError, match="pre-trained on"):
        load_data(PAIRS, split_seed=1, features={"old": frame})


def test_a_published_file_trains_with_a_refit(published_path):
    trained = Recommender("lattice", epochs=1, init=published_path)
    trained.fit(PAIRS, features={"old": published_path}, progress=False)
    assert trained.metrics["refit"]


def test_a_file_with_pair_keys_is_still_guarded(tmp_path):
    data = load_data(PAIRS)
    users, items = schema.ids(data, "user"), schema.ids(data, "item")
    keys = np.unique(hash_pairs(users, items, schema.pairs(data)))
    path, x = tmp_path / "old.npz", np.ones((90, 2))
    np.savez(path, ids=items.astype(str), features=x, trained_pairs=keys)
    assert "old" in schema.features(load_data(PAIRS, features={"old": path}))
    with pytest.raises(InputError, match="pre-trained on"):
        load_data(PAIRS, split_seed=1, features={"old": path})


def test_an_export_needs_no_writable_cache(recommender, tmp_path):
    (tmp_path / "cache").touch()
    recommender.export(path := tmp_path / "items.npz")
    assert "old" in schema.features(load_data(PAIRS, features={"old": path}))


def test_items_added_with_unknown_pairs_cannot_be_evaluated(recommender):
    features = FEATURES["text"].assign(trained_pairs="sha256:" + "0" * 64)
    grown = copy.copy(recommender).add_items(features={"text": features})
    pairs = pd.DataFrame({"user": "u1", "item": ["099", "105"]})
    assert grown.evaluate(pairs[:1]).protocol["pairs"] == 1
    with pytest.raises(InputError, match="may have been pre-trained on 1 of"):
        grown.evaluate(pairs)
