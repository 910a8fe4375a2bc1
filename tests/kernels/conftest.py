import pytest
import torch

from pyg_mmrec.kernels import backend, select_backend


@pytest.fixture
def to_triton(monkeypatch):
    """Moves a tensor to a GPU, or else switches the CPU to Triton's interpreter."""
    pytest.importorskip("triton")

    def move(x):
        if not torch.cuda.is_available():
            monkeypatch.setattr(backend, "CPU_BACKEND", "triton")
            return x
        monkeypatch.setattr(backend, "USE_GPU_KERNELS", True)
        assert select_backend(torch.empty(0, device="cuda")) == "triton"
        return x.cuda()

    return move
