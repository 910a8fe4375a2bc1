"""The processes of one ``torchrun`` job."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class ProcessGroup:
    """The ranks that share a computation. All must make the same calls.

    Attributes:
        rank: This process's index. Only rank 0 writes files.
        size: The number of processes.
    """

    rank: int = 0
    size: int = 1

    def broadcast_from_rank_zero[T](self, value: T) -> T:
        """Rank 0's `value`, for a choice that rounding or a clock could change."""
        if self.size == 1:
            return value
        objects = [_move_tensor(value, "cpu")]
        dist.broadcast_object_list(objects, 0)
        return _move_tensor(objects[0], getattr(value, "device", "cpu"))

    def all_gather_objects[T](self, value: T) -> list[T]:
        """Each rank's `value`. Tensors in it must be on the CPU."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def all_gather_with_grad(self, local: Tensor) -> list[Tensor]:
        """Each rank's tensor, all of one shape.

        Every rank must compute the same loss from them. The mean of the ranks'
        gradients is then the gradient of that loss.
        """
        if self.size == 1:
            return [local]
        tensors = [torch.empty_like(local) for _ in range(self.size)]
        dist.all_gather(tensors, local.detach())
        tensors[self.rank] = local.detach() + (local - local.detach()) * self.size
        return tensors

    def select_local_jobs[T](self, jobs: Iterable[T]) -> Iterator[T]:
        """This rank's share of `jobs`, in round-robin order."""
        return islice(jobs, self.rank, None, self.size)

    def map_jobs[T](self, function: Callable[[Any], T], jobs: Iterable[Any]) -> list[T]:
        """``map(function, jobs)``, each computed by one rank and returned on all."""
        local = list(map(function, self.select_local_jobs(jobs)))
        results = self.all_gather_objects(local)
        count = sum(map(len, results))
        return [results[n % self.size][n // self.size] for n in range(count)]

    def get_local_batch_slice(self, batch_size: int, rank: int | None = None) -> slice:
        """The part of a batch for `rank`, by default this one. It may be empty."""
        rank = self.rank if rank is None else rank
        return slice(
            batch_size * rank // self.size, batch_size * (rank + 1) // self.size
        )

    def wrap_data_parallel[T](
        self,
        function: Callable[..., T],
        parameters: Iterable[Tensor],
        is_static: bool = False,
    ) -> Callable[..., T]:
        """`function`, with the gradients of `parameters` averaged over the ranks.

        `is_static` declares that every call uses the same parameters, which is faster.
        """
        if self.size == 1:
            return function
        module = _FunctionModule(function, parameters)
        if is_static:
            return DistributedDataParallel(module, static_graph=True)
        # DDP warns if it searches for unused parameters and its first step has none.
        module.weights.append(torch.nn.Parameter(module.weights[0].new_zeros(1)))
        return DistributedDataParallel(module, find_unused_parameters=True)


SINGLE_PROCESS = ProcessGroup()
_job_group = ContextVar("job_group", default=SINGLE_PROCESS)


@contextmanager
def shared_job() -> Iterator[ProcessGroup]:
    """Under ``torchrun``, distributes the block's training and evaluation.

    Every rank must make the same calls on the same data, and uses the GPU of its local
    rank if there are GPUs. The tensor functions, such as :func:`top_k`, stay local
    unless they get the yielded group as an argument.
    """
    is_launched = "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    is_initialized = dist.is_available() and dist.is_initialized()
    if initializes := is_launched and not is_initialized:
        if gpu_count := torch.cuda.device_count():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpu_count)
        dist.init_process_group("cpu:gloo,cuda:nccl" if gpu_count else "gloo")
    group = SINGLE_PROCESS
    if initializes or is_initialized:
        group = ProcessGroup(dist.get_rank(), dist.get_world_size())
    token = _job_group.set(group)
    try:
        yield group
    finally:
        _job_group.reset(token)
        if initializes:
            dist.destroy_process_group()


def get_job_group() -> ProcessGroup:
    """The group of the enclosing :func:`shared_job`, or else a single process."""
    return _job_group.get()


class _FunctionModule(torch.nn.Module):
    """Omits the model's buffers, which DDP would broadcast in each step."""

    def __init__(
        self, function: Callable[..., Any], parameters: Iterable[Tensor]
    ) -> None:
        super().__init__()
        self.forward = function
        self.weights = torch.nn.ParameterList(parameters)


def _move_tensor(value: Any, device: Any) -> Any:
    return value.to(device) if isinstance(value, Tensor) else value
