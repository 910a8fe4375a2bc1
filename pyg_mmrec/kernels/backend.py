"""The one place that chooses a back end."""

import os
from functools import cache
from subprocess import CalledProcessError
from typing import Literal

import torch
from torch import Tensor

type Backend = Literal["numba", "triton", "torch"]

# Tests change it to run a GPU's code on the CPU, with Triton's interpreter.
CPU_BACKEND: Backend = "numba"
# The Triton kernels and CUDA graphs are opt-in until they have been measured on a GPU.
USE_GPU_KERNELS = os.environ.get("PYG_MMREC_GPU_KERNELS") == "1"


def select_backend(tensor: Tensor) -> Backend:
    """The back end for the device of `tensor`.

    Only ``"numba"`` code may read tensor values without regard to synchronization.
    """
    if tensor.is_cpu:
        return CPU_BACKEND
    is_enabled = USE_GPU_KERNELS and tensor.is_cuda
    return "triton" if is_enabled and _can_run_triton(tensor.device) else "torch"


@cache
def _can_run_triton(device: torch.device) -> bool:
    """Triton requires Ampere or later, and a C compiler for its launcher."""
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except (ImportError, OSError, RuntimeError, CalledProcessError):
        return False
    return True
