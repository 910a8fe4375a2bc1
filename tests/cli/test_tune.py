import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from pyg_mmrec import schema
from pyg_mmrec.datasets.pretrained import write_embeddings
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation import sample
from pyg_mmrec.io import storage
from pyg_mmrec.models import get_registered_models
from pyg_mmrec.training import make_settings, run_experiment
from pyg_mmrec.training.tune import tune
from tests.limits import limit_file_size

QUICK = {"epochs": 1, "device": "cpu"}


def test_a_study_continues_and_its_flags_repeat_its_score(command, capsys, tmp_path):
    flags = "--model", "mf", "--set", "epochs=1", "--set", "batch_size=4096"
    for trials in 2, 4:
        assert command("tune", *flags, "--trials", trials, "--out", "study") == 0
    lines = capsys.readouterr().out.splitlines()
    tried = [line.partition(" with ")[2] for line in lines if line.startswith("trial")]
    assert len(tried) == len(set(tried)) == 4
    best = json.loads((tmp_path / "study/best.json").read_text())
    assert best["val"] >= best["default"]

    assert command("train", *lines[-1].split(), "--no-refit", "--out", "run") == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["val"]["recall@20"] == best["val"]
    for change, cause in (
        (("--split-seed", 1), "interactions changed"),
        (("--set", "lr=1"), "searched was"),
    ):
        assert cause in command("tune", *flags, *change, "--out", "study")


@pytest.mark.parametrize(
    "model", [m for m in get_registered_models() if m != "popular"]
)
def test_a_spent_budget_leaves_the_defaults(data, tmp_path, model):
    best = tune(data, tmp_path, minutes=0, model=model, **QUICK)
    report = run_experiment(data, make_settings(model=model, **QUICK), progress=False)
    assert best["trials"] == 1
    assert best["val"] == report["val"][best["metric"]]


def test_test_pairs_are_never_read(data, tmp_path):
    first = tune(data, tmp_path / "a", 9, 3, model="mf", **QUICK)
    data[schema.INTERACTS].test_edge_index = schema.pairs(data, "val")
    assert tune(data, tmp_path / "b", 9, 3, model="mf", **QUICK) == first


def test_nothing_to_tune(data, tmp_path):
    with pytest.raises(InputError, match="no setting left"):
        tune(data, tmp_path, 1, model="popular")


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"batch_size": 64}, {}, "batch_size was 64, not None"),
        ({"seed": 3}, {}, "seed was 3, not 0"),
        ({}, {"patience": 2}, "patience was 10, not 2"),
        ({"l2": 0.5}, {}, "searched was lr, channels"),
    ],
)
def test_a_study_refuses_other_fixed_settings(data, tmp_path, first, second, cause):
    tune(data, tmp_path, 0, model="mf", **QUICK, **first)
    with pytest.raises(InputError, match=cause):
        tune(data, tmp_path, 0, model="mf", **QUICK, **second)


def test_a_study_refuses_other_embeddings_at_the_same_path(data, tmp_path):
    write_embeddings(init := tmp_path / "embeddings.npz", data, torch.randn(200, 8))
    tune(data, tmp_path / "study", 0, init=init, model="mf", **QUICK)
    write_embeddings(init, data, torch.randn(200, 8))
    with pytest.raises(InputError, match="the init changed"):
        tune(data, tmp_path / "study", 0, init=init, model="mf", **QUICK)


def test_only_settings_of_the_backbone_are_searched(data, tmp_path):
    best = tune(data, tmp_path, 0, backbone="mf", **QUICK)
    assert "skip" in best["settings"]
    assert "num_layers" not in best["settings"]


def test_a_study_continues_after_a_kill_or_a_full_disk(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory, options = Path("study"), {"on_trial": len, "model": "mf", **QUICK}
    tune(data, directory, 9, 1, **options)
    with (
        limit_file_size((directory / "study.log").stat().st_size + 20),
        pytest.raises(OSError, match=r"cannot write study.study\.log"),
    ):
        tune(data, directory, 9, 2, **options)
    (directory / "study.log.lock").symlink_to(directory / "study.log")  # Optuna's.
    assert tune(data, directory, 9, 3, **options)["trials"] == 3


def test_a_study_has_one_writer(data, tmp_path):
    with ThreadPoolExecutor(1) as executor, storage.lock_run_directory(tmp_path):
        result = executor.submit(tune, data, tmp_path, 0, model="mf", **QUICK)
        with pytest.raises(InputError, match="is locked"):
            result.result()


@pytest.mark.parametrize("large", [False, True])
def test_large_decides_whether_users_are_sampled(data, tmp_path, monkeypatch, large):
    """The data's own size says the opposite."""
    monkeypatch.setattr(schema, "LARGE_PAIRS", 10**9 if large else 1)
    sizes, make_sample = [], sample.UserSample.from_pairs
    monkeypatch.setattr(
        sample.UserSample,
        "from_pairs",
        lambda *args: sizes.append(args[3]) or make_sample(*args),
    )
    tune(data, tmp_path, 0, large=large, **QUICK)
    run_experiment(data, make_settings(large=large, **QUICK), progress=False)
    user_count = schema.sizes(data)[0]
    assert any(size not in (None, user_count) for size in sizes) == large
