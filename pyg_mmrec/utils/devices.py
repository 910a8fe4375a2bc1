"""Device selection, mixed precision and random state."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from pyg_mmrec.errors import InputError
from pyg_mmrec.utils.distributed import get_job_group


def resolve_device(name: str) -> torch.device:
    """The named device, or for ``"auto"`` a GPU if there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise InputError(
            f"the device '{name}' is not supported: choose auto, cpu, cuda or cuda:N"
        )
    try:
        return torch.zeros(1, device=name).add_(1).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"the device '{name}' is not available") from error


def enable_autocast(device: torch.device, enabled: bool | None) -> torch.autocast:
    """Dense layers in bfloat16, by default on a GPU that has it in hardware.

    It has the range of float32, so the loss needs no scaling.
    """
    if enabled is None:
        enabled = (
            device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        )
    # With the cache, a head that steps inside the block would keep its old weights.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


@contextmanager
def fork_seeded_rng(seed: int) -> Iterator[None]:
    """Seeds torch for a block, and leaves the caller's random state as it was."""
    gpus = list(range(torch.cuda.device_count()))
    if gpus and get_job_group().size > 1:  # Initialize only this rank's GPU.
        gpus = [torch.cuda.current_device()]
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(seed % (1 << 64))
        yield


def get_random_state(device: torch.device) -> list[Tensor]:
    """The state of the CPU's generator and, if `device` is a GPU, of its own."""
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_gpu]


def set_random_state(state: list[Tensor], device: torch.device) -> None:
    """Takes the result of :func:`get_random_state`, also of another device."""
    torch.set_rng_state(state[0])
    if device.type == "cuda" and len(state) > 1:
        torch.cuda.set_rng_state(state[1], device)
