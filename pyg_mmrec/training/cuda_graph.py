"""Replays a training step as a CUDA graph, since launches dominate a small step."""

import re
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.modules import module as torch_module

from pyg_mmrec.kernels import backend
from pyg_mmrec.nn import GraphLayer
from pyg_mmrec.utils.distributed import get_job_group

type Step = Callable[[Tensor], dict[str, Tensor]]

# A graph has its own copy of a step's temporaries, and a large step gains nothing.
_MAX_PARAMETERS = 1 << 25
# Other modules may have Python state or control flow, which a replay would skip.
_REPLAYABLE_MODULES = (
    "pyg_mmrec.",
    "torch.nn.modules.",
    "torch_geometric.nn.aggr.basic",
    "torch_geometric.nn.dense.linear",
    "torch_geometric.nn.module_dict",
)
_STEP_HOOKS = re.compile("(forward|backward)_(pre_)?hooks$")


def can_capture(model: torch.nn.Module, device: torch.device) -> bool:
    """Whether a replay of the model's step is equivalent to the step, and faster."""
    return (
        backend.USE_GPU_KERNELS
        and device.type == "cuda"
        and get_job_group().size == 1
        and sum(p.numel() for p in model.parameters()) <= _MAX_PARAMETERS
        and not torch.is_anomaly_enabled()
        and not torch_module._has_any_global_hook()
        and all(map(_is_replayable, model.modules()))
    )


def _is_replayable(module: torch.nn.Module) -> bool:
    has_hooks = any(
        hooks for name, hooks in vars(module).items() if _STEP_HOOKS.search(name)
    ) or any(p._backward_hooks for p in module.parameters(recurse=False))
    is_known = type(module).__module__.startswith(_REPLAYABLE_MODULES)
    is_rebuilt = isinstance(module, GraphLayer) and not module.cached
    return is_known and not has_hooks and not is_rebuilt


class GraphedStep:
    """Runs the steps of one optimizer, on batches that are single tensors.

    The first step after `start_epoch` runs eagerly, because it builds caches. The next
    is captured, and later batches of its shape replay it.
    """

    def __init__(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer
    ) -> None:
        self._optimizer = optimizer
        self._rebuilds_graphs = any(isinstance(m, GraphLayer) for m in model.modules())
        self._graph: torch.cuda.CUDAGraph | None = None
        self._learning_rates: list[float] = []
        self._warmup_shape: torch.Size | None = None
        self._is_captured = False

    def start_epoch(self) -> None:
        """Invalidates a graph that has old learning rates or an old item graph."""
        learning_rates = [group["lr"] for group in self._optimizer.param_groups]
        if self._rebuilds_graphs or learning_rates != self._learning_rates:
            self._warmup_shape, self._is_captured = None, False
        self._learning_rates = learning_rates

    def run_step(self, step: Step, batch: Tensor) -> dict[str, Tensor]:
        """The losses of ``step(batch)``, which also updates the parameters."""
        if batch.shape != self._warmup_shape:
            self._warmup_shape = self._warmup_shape or batch.shape
            return step(batch)
        if not self._is_captured:
            self._capture_step(step, batch)
        assert self._graph is not None
        self._batch.copy_(batch)
        self._graph.replay()
        return {name: loss.clone() for name, loss in self._losses.items()}

    def _capture_step(self, step: Step, batch: Tensor) -> None:
        # `torch.cuda.graph` would also empty the allocator's cache in each epoch.
        graph, self._batch = torch.cuda.CUDAGraph(), batch.clone()
        pool = None if self._graph is None else self._graph.pool()
        # Checkpoints must not have this flag, which a CPU refuses.
        self._set_capturable(True)
        with torch.cuda.stream(_get_capture_stream(batch.device)):
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                self._losses = step(self._batch)
            finally:
                self._set_capturable(False)
                graph.capture_end()
        self._graph, self._is_captured = graph, True

    def _set_capturable(self, is_capturable: bool) -> None:
        for group in self._optimizer.param_groups:
            group["capturable"] = is_capturable


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)
