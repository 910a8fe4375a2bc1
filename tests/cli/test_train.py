import json
import subprocess
import sys

import pytest

from pyg_mmrec.errors import InputError
from pyg_mmrec.io import encoders


@pytest.fixture
def run(command):
    return lambda *args: command("train", *args)


@pytest.fixture
def inter(tmp_path):
    rows = [
        f"{u},{(u + 3 * n) % 40},2020-01-{n + 1:02}"
        for u in range(30)
        for n in range(9)
    ]
    (tmp_path / "shop.inter").write_text("\n".join(["userID,itemID,timestamp", *rows]))
    return "shop.inter"


def read_report(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_writes_metrics(run, tmp_path, capsys):
    assert run("--backbone", "mf", "--epochs", "2", "--set", "k=5", "--out", "a") == 0
    report, printed = read_report(tmp_path / "a"), capsys.readouterr().out
    assert 0 < report["test"]["ndcg@20"] < report["test"]["recall@20"] < 1
    assert report["settings"].items() >= {"backbone": "mf", "epochs": 2, "k": 5}.items()
    assert report["protocol"]["excluded"] == ["train"]
    assert (
        len(report["seconds"]["epochs"]) == len(report["seconds"]["evaluations"]) == 2
    )
    assert report["seconds"]["total"] > sum(report["seconds"]["epochs"])
    assert report["peak_memory_mb"] > 50
    assert f"{report['test']['recall@20']:.4f}" in printed
    assert "synthetic" in printed


def test_only_the_split_seed_changes_the_split(run, inter, tmp_path):
    for out, flag in ("a", "--seed=0"), ("b", "--seed=1"), ("c", "--split-seed=1"):
        assert run(inter, "--model", "popular", flag, "--out", out) == 0
    a, b, c = (read_report(tmp_path / out)["test"] for out in "abc")
    assert a == b != c


def test_cutoff_date(run, inter, tmp_path):
    assert run(inter, "--model", "popular", "--cutoff", "2020-01-08", "--out", "a") == 0
    counts = read_report(tmp_path / "a")["data"]
    assert [counts[part] for part in ("train", "val", "test")] == [210, 30, 30]


def test_flags_reach_the_reader_and_the_protocol(run, tmp_path):
    rows = [f"u{u},i{(u + n) % 40},{n}" for u in range(30) for n in range(9)]
    (tmp_path / "shop.csv").write_text("\n".join(["who,what,joy", *rows]))
    flags = "--user-column who --item-column what --rating-column joy --min-rating 3"
    rest = "--model popular --negatives 5 --no-refit --out a"
    assert run("shop.csv", *flags.split(), *rest.split()) == 0
    report = read_report(tmp_path / "a")
    assert (report["data"]["interactions"], report["refit"]) == (180, False)
    assert "5 sampled" in report["protocol"]["candidates"]
    assert report["popular"] == report["test"]
    assert "first argument" in run("--min-rating", "3")


@pytest.mark.parametrize("name", ["train", "tune", "pretrain"])
def test_the_device_reaches_the_encoders(command, inter, tmp_path, monkeypatch, name):
    def encode_text(texts, model, progress, device="auto"):
        raise InputError(f"encoding on {device}")

    monkeypatch.setattr(encoders, "pin_model_revision", lambda model, is_text: model)
    monkeypatch.setattr(encoders, "encode_text", encode_text)
    (tmp_path / "items.csv").write_text("item,title\n1,one\n")
    flags = "--items", "items.csv", "--text", "title", "--device", "cpu"
    assert command(name, inter, *flags) == "error: encoding on cpu"


def test_keeps_an_existing_run(run, inter):
    args = inter, "--model", "popular", "--out", "a"
    assert run(*args) == 0
    assert "--overwrite" in run(*args)
    assert run(*args, "--overwrite") == 0


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--model", "lattice"], "needs a modality"),
        (["--set", "skip=1"], "model=hybrid has no setting 'skip'"),
        (["--set", "k"], "NAME=VALUE"),
        (["--preset", "x"], "unknown preset"),
        (["--split", "x"], "unknown split"),
        (["--cutoff", "soon"], "YYYY-MM-DD"),
        (["--resume"], "--out"),
        (["--negatives", "0"], "positive"),
        (["--features", "x.npz"], "NAME=FILE"),
        (["--features", "a=x.npz", "--features", "a=y.npz"], "twice"),
        (["--out", "shop.inter/run"], "not a directory"),
    ],
)
def test_bad_arguments(run, inter, args, cause):
    assert cause in run(inter, *args)


def test_an_error_is_one_line_without_a_traceback(run, tmp_path):
    assert run("nowhere") == "error: nowhere: no such file or directory"
    command = [sys.executable, "-m", "pyg_mmrec", "recommend", "nowhere"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "error: nowhere is not a directory\n",
    )
    assert not list(tmp_path.iterdir())
