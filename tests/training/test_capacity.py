import psutil
import pytest

from pyg_mmrec import Recommender
from pyg_mmrec.artifacts.pretraining_job import PretrainingJob
from pyg_mmrec.errors import InputError
from pyg_mmrec.io import memory
from pyg_mmrec.training import PretrainSettings, capacity, make_settings


def test_a_job_that_cannot_fit_is_refused_with_what_to_change(data, tmp_path):
    recommender = Recommender("lattice", channels=10**10, device="cpu")
    with pytest.raises(InputError, match=r"about [\d,.]+ GB.*effect: lower 'channels'"):
        recommender.fit(data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_ranks_of_one_machine_share_its_memory(data, monkeypatch):
    settings, pretraining = make_settings(device="cpu"), PretrainSettings()
    needed = capacity.sum_estimate(capacity.estimate_training_memory(data, settings))
    monkeypatch.setattr(capacity, "get_memory_limit", lambda: needed * 3 // 2)
    capacity.check_training_memory(data, settings)
    PretrainingJob(pretraining).prepare_data(data)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(InputError, match="effect: start fewer ranks"):
        capacity.check_training_memory(data, settings)
    with pytest.raises(InputError, match="effect: start fewer ranks"):
        PretrainingJob(pretraining).prepare_data(data)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {"memory.max": "4096"}, 4096),
        ("0::/", {"memory.max": "max"}, None),
        (
            "0::/job/step",
            {"job/memory.max": "4096", "job/step/memory.max": "max"},
            4096,
        ),
        ("0::/job/step", {"memory.max": "8192", "job/step/memory.max": "4096"}, 4096),
        ("0::/job", {"other/memory.max": "4096"}, None),
        (
            "4:cpu,memory:/slurm/job:1\n0::/",
            {"memory/slurm/job:1/memory.limit_in_bytes": "4096"},
            4096,
        ),
        ("4:memory:/host/path", {"memory/memory.limit_in_bytes": "4096"}, 4096),
        ("malformed", {"memory.max": ""}, None),
    ],
)
def test_the_lowest_cgroup_limit_applies(
    monkeypatch, tmp_path, membership, files, expected
):
    for name, text in (files | ({"cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.get_memory_limit() == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize("status", [None, "Name:\tpython\nVmRSS:\t1 kB\n", "VmHWM: ?"])
def test_a_run_is_saved_without_the_kernels_peak_memory(
    data, monkeypatch, tmp_path, status
):
    if status is not None:
        (tmp_path / "status").write_text(status)
    monkeypatch.setattr(memory, "Path", lambda _: tmp_path / "status")
    Recommender("popular").fit(data, out=tmp_path / "run")
    assert 50 < Recommender.load(tmp_path / "run").metrics["peak_memory_mb"] < 50_000
