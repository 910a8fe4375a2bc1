import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from pyg_mmrec import Recommender, load_data
from pyg_mmrec.artifacts import run_directory
from pyg_mmrec.datasets.pretrained import read_embeddings
from pyg_mmrec.errors import InputError
from pyg_mmrec.io import storage
from pyg_mmrec.models import PMGT
from tests.limits import limit_file_size
from tests.shop import fit_shop, make_shop

SAVED_RUN = Path(__file__).parent / "serving" / "hybrid-v2"


def compute_answers(recommender):
    """What the saved run said when it was saved is in ``answers.json``."""
    options = {"k": 3, "explain": True, "titles": True}
    return {
        "users": recommender.recommend(["u0", "u7"], **options),
        "history": recommender.recommend(history=["001", "031"], **options),
        "similar": recommender.similar(["002", "035"], 3),
    }


def make_pmgt_inputs():
    context = torch.arange(12).view(3, 4)
    return {"text": torch.arange(48.0).sin().view(12, 4)}, context, context != 7


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(SAVED_RUN, tmp_path / "run")


@pytest.mark.parametrize("name", ["hybrid-v2", "dcn-v2"])
def test_a_saved_run_still_gives_its_answers(name, tmp_path):
    """If this fails, teach the reader the old format. Never save the run again."""
    saved = SAVED_RUN.with_name(name)
    expected = json.loads((saved / "answers.json").read_text())
    for key, found in compute_answers(Recommender.load(saved)).items():
        assert_frame_equal(
            found, pd.DataFrame(expected[key]), check_dtype=False, atol=1e-4
        )
    new = {"text": pd.DataFrame({"item": ["new"], "features": [[1.0] * 4]})}
    assert len(Recommender.load(saved).add_items(features=new).similar("new")) == 10
    Recommender.load(saved).report(tmp_path / "report.html")
    assert "Sample neighbours" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_saved_pre_training_run_still_opens():
    saved = SAVED_RUN.with_name("pmgt-v1")
    found = PMGT.load(saved)(*make_pmgt_inputs())
    expected = json.loads((saved / "answers.json").read_text())
    torch.testing.assert_close(found, torch.tensor(expected), atol=1e-4, rtol=0)

    # Its record of pairs still tells its own split from another.
    pairs = make_shop(60, 40)[0]
    assert read_embeddings(saved, load_data(pairs))[0].any(1).all()
    with pytest.raises(InputError, match="pre-trained on"):
        read_embeddings(saved, load_data(pairs, split_seed=1))


@pytest.mark.parametrize("name", ["run.json", "weights-*"])
@pytest.mark.parametrize("share", [0, 0.01, 0.999, None])
def test_a_truncated_or_missing_file_is_named(directory, name, share):
    (path,) = directory.glob(name)
    content = path.read_bytes()
    path.unlink()
    if share is not None:
        path.write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=path.name):
        Recommender.load(directory)


@pytest.mark.parametrize(
    ("version", "advice"), [(1, "train it again"), (storage.FORMAT + 1, "upgrade")]
)
def test_an_unsupported_format_is_refused(directory, version, advice):
    (directory / "run.json").write_text(json.dumps({"format": version}))
    with pytest.raises(InputError, match=advice):
        Recommender.load(directory)


def test_a_pre_training_run_is_no_recommender(tmp_path):
    (tmp_path / "embeddings.npz").touch()
    with pytest.raises(InputError, match="`init="):
        Recommender.load(tmp_path)


def test_overwriting_keeps_other_files_and_open_runs(directory):
    others = {"answers.json", "weights-mine.safetensors", ".run.json.draft"}
    for name in *others, "report.html":
        (directory / name).write_text("mine")
    opened, other = Recommender.load(directory), fit_shop("popular")
    with pytest.raises(InputError, match="`overwrite=True`"):
        other.save(directory)
    other.save(directory, overwrite=True)
    weights = run_directory.read_run(directory)[0]["weights"]
    ours = {"run.json", "metrics.json", weights, storage.LOCK}
    assert {path.name for path in directory.iterdir()} == ours | others
    assert (
        len({(directory / name).stat().st_mode for name in [*ours, ".run.json.draft"]})
        == 1
    )
    assert Recommender.load(directory).settings["model"] == "popular"
    assert_frame_equal(opened.recommend(), Recommender.load(SAVED_RUN).recommend())


def test_a_loaded_run_can_be_saved_again(directory, tmp_path):
    for target in directory, tmp_path / "other":
        Recommender.load(directory).save(target, overwrite=True)
        assert_frame_equal(
            *(Recommender.load(r).similar() for r in (target, SAVED_RUN))
        )


@pytest.mark.parametrize("failing", ["weights", "run.json"])
def test_a_failed_write_leaves_the_old_run(directory, monkeypatch, failing):
    rename = Path.replace

    def replace(path, target):
        if path.name.startswith(failing):
            raise OSError("No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(OSError, match="space"):
        fit_shop("popular").save(directory, overwrite=True)
    assert_frame_equal(
        *(Recommender.load(run).recommend() for run in (directory, SAVED_RUN))
    )
    assert [path.name for path in directory.glob(".*")] == [storage.LOCK]


def test_lock_is_reentrant_and_excludes_other_writers(directory):
    recommender = fit_shop("popular")
    with ThreadPoolExecutor(1) as executor:
        with storage.lock_run_directory(directory):
            recommender.save(directory / ".." / directory.name, overwrite=True)
            with pytest.raises(InputError, match="is locked"):
                executor.submit(recommender.save, directory, overwrite=True).result()
        executor.submit(recommender.save, directory, overwrite=True).result()


def test_a_killed_writer_releases_the_lock_and_its_files_are_removed(directory):
    program = """
import sys
from pathlib import Path
from pyg_mmrec.artifacts.run_directory import CHECKPOINT
from pyg_mmrec.io import storage
directory = Path(sys.argv[1])
with storage.lock_run_directory(directory):
    with storage.write_atomically(directory / CHECKPOINT):
        print("locked", flush=True)
        sys.stdin.read()
"""
    recommender, command = Recommender.load(directory), [sys.executable, "-c", program]
    with subprocess.Popen(
        [*command, directory], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as writer:
        assert writer.stdout.readline() == "locked\n"
        with pytest.raises(InputError, match="is locked"):
            recommender.save(directory, overwrite=True)
        assert Recommender.load(directory).settings == recommender.settings
        writer.kill()
    assert len(list(directory.glob(".*.draft"))) == 1
    recommender.save(directory, overwrite=True)
    assert not list(directory.glob(".*.draft"))


def test_a_job_that_writes_nothing_leaves_no_directory(tmp_path):
    with storage.lock_run_directory(tmp_path / "runs" / "new"):
        assert (tmp_path / "runs" / "new").is_dir()
    assert not list(tmp_path.iterdir())


def test_overlapping_writes_of_one_file_both_succeed(tmp_path):
    path = tmp_path / "items.jsonl"
    with storage.write_atomically(path) as first:
        first.write_text("first")
        with storage.write_atomically(path) as second:
            second.write_text("second")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("first", [path])


def test_loading_follows_overwrites(directory, monkeypatch):
    """Each writer finishes between the reads of the manifest and of the weights."""
    writers, safe_open = [fit_shop("popular"), fit_shop("mf")], run_directory.safe_open

    def overwrite_and_open(*args):
        if writers:
            writers.pop().save(directory, overwrite=True)
        return safe_open(*args)

    expected = writers[0].recommend()
    monkeypatch.setattr(run_directory, "safe_open", overwrite_and_open)
    assert_frame_equal(Recommender.load(directory).recommend(), expected)


def test_loading_writes_nothing(directory):
    """The times show a write also for root, which ignores the permissions."""
    paths = [directory, *directory.iterdir()]
    for path in paths:
        path.chmod(0o555)
    expected = [path.stat().st_mtime_ns for path in paths]
    assert len(Recommender.load(directory).recommend("u0", 3)) == 3
    assert [path.stat().st_mtime_ns for path in paths] == expected


@pytest.mark.parametrize(("size", "name"), [(100, "metrics.json"), (12_000, "weights")])
def test_a_full_disk_names_the_file_and_keeps_the_old_run(directory, size, name):
    recommender = fit_shop("mf")
    (directory / "report.html").write_text("old")
    expected = {path.name: path.read_bytes() for path in directory.iterdir()}
    with (
        limit_file_size(size),
        pytest.raises(OSError, match=rf"write \S+{name}.*large"),
    ):
        recommender.save(directory, overwrite=True)
    (directory / storage.LOCK).unlink()
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == expected
