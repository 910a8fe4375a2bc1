"""What a GPU runs. Its code also runs on the CPU, and on CUDA where there is one."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.__main__ import main as run_benchmarks
from pyg_mmrec import Recommender, evaluate, schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.training import (
    PretrainSettings,
    build_model,
    item_graph,
    make_settings,
    pretrain,
    pretraining_task,
)
from pyg_mmrec.training.ranking_task import RankingTask
from pyg_mmrec.utils import knn_graph
from tests.contract.cases import CASES, map_float_tensors, run_layer

pytestmark = pytest.mark.any_device
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MODELS = "hybrid", "lattice", "ngcf", "ncf", "dcn"
# Their results, or the sizes of those, must reach the host.
SYNCHRONIZING_OPERATORS = (
    "_local_scalar_dense equal nonzero bincount masked_select _unique2 unique_dim "
    "unique_consecutive repeat_interleave"
)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr("pyg_mmrec.kernels.backend.CPU_BACKEND", "torch")
    return request.param


class ForbidDeviceSync(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.partition(".")[0]
        assert name not in SYNCHRONIZING_OPERATORS.split()
        if name in ("index", "index_put_", "index_put"):
            assert all(x is None or x.dtype != torch.bool for x in tree_leaves(args[1]))
        return function(*args, **kwargs or {})


def check_steps(task):
    """An epoch's first step may wait, since it builds the graphs."""
    for n, batch in zip(range(3), task.loader, strict=False):
        with ForbidDeviceSync() if n else torch.enable_grad():
            loss = task.compute_losses(batch)["loss"]
            loss.backward()
            task.optimizer.step()
            task.optimizer.zero_grad()
    assert loss.isfinite()


@pytest.mark.parametrize("model", MODELS[1:])
@pytest.mark.parametrize("large", [False, True])
def test_training_step_avoids_device_sync(data, device, model, large):
    given = {"device": device, "large": large, "batch_size": 50, "channels": 16}
    settings = make_settings(model=model, mixed_precision=True, **given)
    check_steps(RankingTask(build_model(data, settings).to(device), data, settings))


@pytest.fixture(params=[False, True], ids=["host_features", "device_features"])
def is_resident(request, monkeypatch):
    monkeypatch.setattr(pretraining_task, "_fits_device", lambda *_: request.param)


def test_pretraining_step_avoids_device_sync(data, device, is_resident):
    settings = PretrainSettings(device=device, mixed_precision=True, channels=16)
    check_steps(pretraining_task.PretrainingTask(item_graph(data), settings))


@pytest.mark.parametrize("model", MODELS)
def test_mixed_precision_trains_as_well(data, device, model):
    given = {"epochs": 3, "channels": 16, "lr": 0.02}
    plain, mixed = (
        Recommender(model, device=where, mixed_precision=is_mixed, **given).fit(
            data, refit=False, progress=False
        )
        for where, is_mixed in (("cpu", False), (device, True))
    )
    losses = (run.metrics["history"]["loss"][-1] for run in (mixed, plain))
    assert next(losses) == pytest.approx(next(losses), rel=0.15)
    assert mixed.recommend(3, explain=True)["score"].notna().all()


@pytest.mark.parametrize("in_batch", [False, True])
def test_pretraining_learns_in_mixed_precision(data, device, is_resident, in_batch):
    graph = item_graph(data)
    given = {"device": device, "mixed_precision": True, "in_batch": in_batch}
    model, history = pretrain(graph, progress=False, epochs=5, channels=32, **given)
    assert history.scores[history.best_epoch] > 0.6
    assert model.embed(graph).device.type == device


@requires_gpu
@pytest.mark.parametrize("name", CASES)
def test_a_layer_gives_the_values_and_gradients_of_the_cpu(name):
    layer, inputs, results = CASES[name].make_layer(), CASES[name].inputs(40), []
    for device in "cpu", "cuda":
        own = copy.deepcopy(layer).to(device)
        moved = tree_map_only(torch.Tensor, lambda x, to=device: x.to(to), inputs)
        moved = map_float_tensors(lambda x: x.clone().requires_grad_(), moved)
        out = run_layer(own, moved)
        if out.requires_grad:
            out.square().sum().backward()
        leaves = [*own.parameters(), *tree_leaves(moved)]
        results.append([out, *(x.grad for x in leaves)])
    assert_close(*results, check_device=False, atol=1e-4, rtol=1e-3)


@requires_gpu
@pytest.mark.parametrize("model", ["lattice", "hybrid", "ncf"])
@pytest.mark.parametrize("large", [False, True])
def test_evaluation_gives_the_metrics_of_the_cpu(data, model, large):
    model = build_model(data, make_settings(model=model, large=large))
    expected = evaluate(model, data)
    assert evaluate(model.cuda(), data) == pytest.approx(expected, abs=0.01)


@requires_gpu
def test_the_search_finds_the_neighbors_of_the_cpu(data):
    x = schema.features(data)["image"]
    assert_close(knn_graph(x.cuda()), knn_graph(x), check_device=False)


@pytest.mark.parametrize("name", ["mps", "xpu:0", "meta"])
def test_unsupported_device_is_refused_before_training(data, name):
    with pytest.raises(InputError, match=f"'{name}' is not supported"):
        Recommender("mf", device=name).fit(data, progress=False)


def test_pretrain_runs_in_a_script_without_a_main_guard(tmp_path, device):
    """A loader worker would import the script again."""
    script = tmp_path / "script.py"
    script.write_text(
        "from pyg_mmrec.datasets import synthetic_catalogue\n"
        "from pyg_mmrec.training import item_graph, pretrain\n"
        "print('started')\n"
        "graph = item_graph(synthetic_catalogue(300, 200))\n"
        f"pretrain(graph, epochs=1, channels=16, device='{device}')\n"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "started\n"), result.stderr


def test_gpu_benchmarks_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_benchmarks(["gpu", "--quick", "--table", "all", "--out", str(tmp_path)])
    tables = {path.stem for path in tmp_path.glob("*.json")}
    assert tables == {"gpu-operations", "gpu-epochs", "gpu-jobs", "gpu-scale"}
