import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load, save_file

from pyg_mmrec import Recommender, schema
from pyg_mmrec.artifacts import run_directory
from pyg_mmrec.errors import DivergenceError, InputError
from pyg_mmrec.io import storage
from pyg_mmrec.training import loop
from tests.shop import fit_shop, make_shop

SHOP = make_shop(60, 50)
SETTINGS = {"epochs": 5, "lr": 0.2, "lr_decay": 0.9, "patience": 1}


def assert_same_run(one, other):
    np.testing.assert_equal(dict(one._run.arrays), dict(other._run.arrays))
    for key in "val", "test", "history", "best_epoch", "by_popularity":
        assert one.metrics[key] == other.metrics[key]


def interrupt_training(monkeypatch, folder, **options):
    """Trains for two epochs and is stopped in the third."""
    count, train_epoch = itertools.count(), loop.train_epoch

    def epoch(task, index):
        if next(count) == 2:
            raise KeyboardInterrupt
        return train_epoch(task, index)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "train_epoch", epoch)
        with pytest.raises(KeyboardInterrupt):
            fit_shop("mf", SHOP, out=folder, **options)


@pytest.mark.parametrize(
    ("model", "more"),
    [
        ("hybrid", {"eval_every": 1}),
        ("filter", {}),
        ("lattice", {}),
        ("lattice", {"backbone": "ngcf", "relearn": True, "eval_every": 2}),
        ("ncf", {}),
        ("popular", {}),
    ],
)
def test_resume_equals_an_uninterrupted_run(model, more, tmp_path, monkeypatch):
    """Copies the folder just before and after each rename, as a kill would leave it."""
    folder, copies, epochs = tmp_path / "run", [], []
    rename, train_epoch = type(folder).replace, loop.train_epoch

    def watched(path, target):
        for step in lambda: None, lambda: rename(path, target):
            step()
            copy = shutil.copytree(folder, tmp_path / str(len(copies)))
            copies.append((copy, len(epochs)))
        return target

    monkeypatch.setattr(
        loop, "train_epoch", lambda *call: epochs.append(0) or train_epoch(*call)
    )
    with monkeypatch.context() as patch:
        patch.setattr(type(folder), "replace", watched)
        unbroken = fit_shop(model, SHOP, SETTINGS | more, out=folder)
    total = len(epochs)
    assert_same_run(unbroken, fit_shop(model, SHOP, SETTINGS | more))

    for n, (copy, done) in [
        (0, copies[0]),
        *list(enumerate(copies))[1::2],
        (1, (folder, total)),
    ]:
        epochs.clear()
        fit_shop(model, SHOP, SETTINGS | more, out=copy, resume=True)
        assert len(epochs) == (total - done if n else total)
        assert_same_run(Recommender.load(copy), unbroken)
        # No checkpoint, temporary file or old weights.
        assert len(set(copy.iterdir()) - {copy / storage.LOCK}) == 3


def test_resume_refuses_a_changed_fingerprint(monkeypatch, tmp_path):
    interrupt_training(monkeypatch, tmp_path)
    pairs, items, features = SHOP
    doubled = {
        name: x.assign(features=x["features"] * 2) for name, x in features.items()
    }
    for changes, cause in [
        ({"settings": {"lr": 0.5}}, "lr was 0.03, not 0.5"),
        ({"shop": (pairs[1:], items, features)}, "interactions changed"),
        ({"shop": (pairs, items, doubled)}, "features changed"),
        ({"split_seed": 1}, "interactions changed"),
        ({"refit": False}, "refit was True"),
        ({"resume": False}, "unfinished run: pass `resume=True`"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit_shop("mf", **{"shop": SHOP, "out": tmp_path, "resume": True} | changes)
    with pytest.raises(InputError, match="unfinished"):
        Recommender.load(tmp_path)
    assert_same_run(
        fit_shop("mf", SHOP, out=tmp_path, resume=True), fit_shop("mf", SHOP)
    )
    with pytest.raises(InputError, match="model was mf"):
        fit_shop("popular", SHOP, out=tmp_path, resume=True)


@pytest.mark.parametrize("changed", ["titles", "pictures", "encoders", "hidden pairs"])
def test_a_finished_run_refuses_a_changed_catalogue(data, tmp_path, changed):
    def fit():
        return Recommender("popular").fit(data, out=tmp_path, resume=True)

    data["item"].titles = data["item"].pictures = [f"item {n}" for n in range(200)]
    data.encoders = {"text": {"model": "a@1", "columns": ["title"]}}
    assert fit().metrics == fit().metrics  # The second call trains nothing.
    if changed == "encoders":
        data.encoders = {"text": {"model": "a@2", "columns": ["title"]}}
    elif changed == "hidden pairs":
        data[schema.INTERACTS][schema.HIDDEN] = torch.tensor([[0], [199]])
    else:
        data["item"][changed] = [*data["item"][changed][:-1], "edited"]
    with pytest.raises(InputError, match=f": the {changed} changed"):
        fit()


def test_an_unfinished_run_saves_the_edited_titles(monkeypatch, tmp_path):
    interrupt_training(monkeypatch, tmp_path)
    pairs, items, features = SHOP
    shop = pairs, items.assign(title="edited"), features
    fit_shop("mf", shop, out=tmp_path, resume=True)
    titles = Recommender.load(tmp_path).recommend(titles=True)["title"]
    assert set(titles) - {""} == {"edited"}


def test_a_checkpoint_without_the_hidden_pairs_digest_resumes(monkeypatch, tmp_path):
    """Those of format 2 lack it."""
    interrupt_training(monkeypatch, tmp_path)
    path = tmp_path / run_directory.CHECKPOINT
    with safe_open(path, "pt") as file:
        saved = json.loads(file.metadata()["checkpoint"]) | {"format": 2}
    del saved["recipe"]["hidden_pairs_digest"]
    save_file(load(path.read_bytes()), path, {"checkpoint": json.dumps(saved)})
    assert_same_run(
        fit_shop("mf", SHOP, out=tmp_path, resume=True), fit_shop("mf", SHOP)
    )


def test_the_old_run_serves_until_its_replacement_is_finished(monkeypatch, tmp_path):
    old = fit_shop("popular", SHOP, out=tmp_path)
    interrupt_training(monkeypatch, tmp_path, overwrite=True)
    assert_same_run(Recommender.load(tmp_path), old)
    fit_shop("mf", SHOP, out=tmp_path, resume=True)
    assert Recommender.load(tmp_path).settings["model"] == "mf"


def test_a_truncated_checkpoint_is_named(monkeypatch, tmp_path):
    interrupt_training(monkeypatch, tmp_path)
    path = tmp_path / run_directory.CHECKPOINT
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"{path.name} is truncated"):
        fit_shop("mf", SHOP, out=tmp_path, resume=True)


def test_diverged_run_deletes_its_checkpoint(monkeypatch, tmp_path):
    losses = iter([1.0, np.nan])
    monkeypatch.setattr(
        loop,
        "train_epoch",
        lambda task, _: task.optimizer.step() or {"loss": next(losses)},
    )
    with pytest.raises(DivergenceError):
        fit_shop("mf", SHOP, out=tmp_path)
    assert set(tmp_path.iterdir()) <= {tmp_path / storage.LOCK}
