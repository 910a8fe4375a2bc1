import pytest
import torch

from pyg_mmrec.models import LightGCN
from pyg_mmrec.training import build_model, make_settings, ranking_task
from pyg_mmrec.training.cuda_graph import can_capture
from pyg_mmrec.training.loop import run_training_loop

pytestmark = pytest.mark.any_device
CUDA = torch.device("cuda")


@pytest.fixture(autouse=True)
def _enable_gpu_kernels(monkeypatch):
    monkeypatch.setattr("pyg_mmrec.kernels.backend.USE_GPU_KERNELS", True)


@pytest.mark.parametrize("name", ["lightgcn", "lattice", "ngcf", "mf", "ncf", "dcn"])
def test_built_in_models_are_captured(data, name):
    model = build_model(data, make_settings(model=name, device="cpu"))
    assert can_capture(model, CUDA)
    assert not can_capture(model, torch.device("cpu"))


def test_user_code_is_never_captured(data):
    class Subclass(LightGCN):
        pass

    assert not can_capture(Subclass(data), CUDA)
    model = LightGCN(data)
    with model.register_forward_hook(print):
        assert not can_capture(model, CUDA)
    with model.item_emb.register_hook(print):
        assert not can_capture(model, CUDA)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
@pytest.mark.parametrize(
    "given",
    [
        {"model": "lightgcn"},
        {"model": "mf", "lr_decay": 0.5},
        {"model": "ngcf", "dropout": 0},
        {"model": "lattice"},
        {"model": "lattice", "relearn": True},
        {"model": "ncf"},
        {"model": "dcn", "large": True, "batch_size": 50},
    ],
    ids=str,
)
def test_replayed_steps_equal_eager_steps(data, monkeypatch, given):
    settings = make_settings(
        device="cuda", epochs=3, channels=16, mixed_precision=False, **given
    )
    losses = []
    for is_captured in True, False:
        monkeypatch.setattr(ranking_task, "can_capture", lambda *_, v=is_captured: v)
        model = build_model(data, settings).cuda()
        torch.manual_seed(0)
        task = ranking_task.RankingTask(model, data, settings)
        losses.append(run_training_loop(task, settings).losses)
        assert not is_captured or task.graphed_step._graph is not None
    assert losses[0] == pytest.approx(losses[1], rel=2e-3)
    assert losses[0][-1] < losses[0][0]
