import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from pyg_mmrec import load_data, schema
from pyg_mmrec.artifacts.lifecycle import RunOutput, run_job
from pyg_mmrec.artifacts.pretraining_job import PretrainingJob
from pyg_mmrec.errors import InputError
from pyg_mmrec.io import storage
from pyg_mmrec.models import PMGT
from pyg_mmrec.training import PretrainSettings, item_graph, loop
from pyg_mmrec.training.checkpoint import Checkpoint
from tests.limits import limit_file_size

QUICK = "--epochs", 1, "--device", "cpu"


@pytest.fixture
def shop(command, data, tmp_path):
    """A shop's files in its own ids, and a run that was pre-trained on them."""
    pairs = torch.cat(list(schema.parts(data).values()), dim=1).T.tolist()
    rows = "".join(f"u{user},{item:04}\n" for user, item in pairs)
    (tmp_path / "shop.csv").write_text("user,item\n" + rows)
    ids = [f"{item:04}" for item in range(200)]
    np.savez("text.npz", ids=ids, features=data["item"].text_feat)
    files = "shop.csv", "--features", "text=text.npz"
    assert (
        command("pretrain", *files, *QUICK, "--set", "channels=24", "--out", "p") == 0
    )
    return files


def test_the_export_has_the_ids_and_follows_from_the_saved_model(shop, tmp_path):
    data = load_data("shop.csv", features={"text": "text.npz"})
    graph = item_graph(data, PretrainSettings().graph_transform())
    with np.load("p/embeddings.npz") as saved:
        assert saved["ids"].tolist() == schema.ids(data, "item").tolist()
        assert saved["ids"][7] == "0007"
        assert np.array_equal(saved["features"], PMGT.load("p").embed(graph))
        assert saved["trained_pairs"].size == 1
    report = json.loads((tmp_path / "p/metrics.json").read_text())
    assert report["val"]["auc"] == report["history"]["val auc"]["1"] > 0.5
    assert report["data"]["edges"] == graph.num_edges


@pytest.mark.parametrize(
    "use",
    [
        ("--model", "dcn", "--init", "p"),
        ("--model", "lattice", "--features", "pmgt=p/embeddings.npz"),
    ],
)
def test_embeddings_serve_only_the_split_that_they_saw(command, shop, use, tmp_path):
    assert command("train", *shop, *use, *QUICK, "--no-refit", "--out", "same") == 0
    refusal = command("train", *shop, *use, "--split-seed", 1, "--out", "other")
    assert "were pre-trained on" in refusal
    assert not (tmp_path / "other").exists()


def test_existing_run_requires_overwrite(command, shop, tmp_path):
    (tmp_path / "p/metrics.json").unlink()
    assert "already holds embeddings.npz" in command("pretrain", *shop, "--out", "p")
    assert command("pretrain", *shop, *QUICK, "--out", "p", "--overwrite") == 0
    assert "not the embeddings" in command("train", *shop, "--init", "text.npz")


def test_resume_equals_an_uninterrupted_run(command, shop, monkeypatch):
    flags, epochs, train_epoch = (*shop, "--epochs", 3), [], loop.train_epoch

    def epoch(task, index):
        epochs.append(0)
        if len(epochs) == 6:
            raise OSError("stopped")
        return train_epoch(task, index)

    monkeypatch.setattr(loop, "train_epoch", epoch)
    assert command("pretrain", *flags, "--out", "whole") == 0
    assert "stopped" in command("pretrain", *flags, "--out", "q")
    assert "pass --resume" in command("pretrain", *flags, "--out", "q")
    resume = "pretrain", *flags, "--out", "q", "--resume"
    for _ in "unfinished", "finished":
        assert "seed was 0, not 1" in command(*resume, "--seed", 1)
        assert command(*resume) == 0
        assert len(epochs) == 7
    found, expected = (np.load(f"{run}/embeddings.npz") for run in ("q", "whole"))
    assert np.array_equal(found["features"], expected["features"])
    assert sorted(os.listdir("q")) == sorted(os.listdir("whole"))


def test_pretraining_has_one_writer(data, tmp_path):
    def run_pretraining():
        job = PretrainingJob(PretrainSettings(epochs=1, channels=8))
        with run_job(job, lambda: data, RunOutput(tmp_path), "data"):
            pass

    with ThreadPoolExecutor(1) as executor:
        with storage.lock_run_directory(tmp_path):
            with pytest.raises(InputError, match="is locked"):
                executor.submit(run_pretraining).result()
            run_pretraining()
        with pytest.raises(InputError, match="already holds"):
            executor.submit(run_pretraining).result()


def test_a_full_disk_keeps_the_old_files(command, shop, monkeypatch, tmp_path):
    expected = {path: path.read_bytes() for path in (tmp_path / "p").iterdir()}
    arguments = "pretrain", *shop, *QUICK, "--seed", 1, "--out", "p", "--overwrite"
    for name in "pretraining.safetensors", "model.safetensors":
        with limit_file_size(20_000):
            message = command(*arguments)
        assert message.startswith(f"error: cannot write {os.path.join('p', name)}: ")
        assert {p: p.read_bytes() for p in (tmp_path / "p").iterdir()} == expected
        monkeypatch.setattr(Checkpoint, "save_state", lambda *_: None)
