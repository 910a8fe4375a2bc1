import pytest
import torch

from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.kernels import backend as backend_module
from pyg_mmrec.nn import item_conv
from pyg_mmrec.transforms import RandomSplit
from pyg_mmrec.utils import search


def pytest_configure(config):
    config.addinivalue_line("markers", "any_device: may see the machine's GPU")


@pytest.fixture(autouse=True)
def _on_cpu(request, monkeypatch):
    """Most tests compare with CPU tensors, or expect results to repeat exactly."""
    if torch.cuda.is_available() and not request.node.get_closest_marker("any_device"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYG_MMREC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def fuse_small_graphs(monkeypatch):
    """Gives a test's small graphs the fused product that large graphs take."""
    monkeypatch.setattr(item_conv, "is_constant", lambda _: True)


@pytest.fixture(params=["default", "fused"])
def convolution_path(request):
    """Runs a test on the paths of small and of large graphs."""
    if request.param == "fused":
        request.getfixturevalue("fuse_small_graphs")


@pytest.fixture(params=["numba", "torch"])
def backend(request, monkeypatch):
    """Runs a test on the compiled loops, and on the code that other devices take."""
    monkeypatch.setattr(backend_module, "CPU_BACKEND", request.param)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(search, "_CPU_TILE", 150)


@pytest.fixture
def data():
    return RandomSplit()(
        synthetic_catalogue(300, 200, num_tastes=20, items_per_user=14)
    )
