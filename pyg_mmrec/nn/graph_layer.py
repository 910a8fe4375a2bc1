import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_mmrec.utils import Graph, ProcessGroup, unite_edges
from pyg_mmrec.utils.checksum import compute_checksum, get_checksum
from pyg_mmrec.utils.distributed import SINGLE_PROCESS
from pyg_mmrec.utils.edge_cache import declare_constant
from pyg_mmrec.utils.graph import sum_edges
from pyg_mmrec.utils.private_api import assert_async

_CHANGED_MESSAGE = "A cached graph's inputs have changed: use 'cached=False' for those"


class GraphLayer(torch.nn.Module):
    """The base class of layers that output a learned graph. It manages their cache.

    Without :obj:`cached`, nothing is kept between calls.

    Attributes:
        process_group: The ranks that share the neighbour search, if all have the same
            inputs. :func:`~pyg_mmrec.fit` sets it while it trains.
    """

    process_group = SINGLE_PROCESS

    def __init__(self, cached: bool, relearn: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cached = cached
        self.relearn = relearn
        self._constants: dict[str, Any] = {}
        self._learned: dict[str, Any] = {}

    def refresh(self) -> None:
        """Drops the learned graph. The next call rebuilds it, and the next training
        call carries gradients."""
        refresh_graphs(self)

    def _clear_cache(self) -> None:
        self._constants, self._learned = {}, {}

    def _get_cached[T](
        self, store: dict[str, Any], name: str, build: Callable[[], T]
    ) -> T:
        if not self.cached:
            return build()
        if name not in store:
            # Tensors cached during inference must remain usable in training.
            with torch.inference_mode(False), torch.no_grad():
                store[name] = build()
        return store[name]

    def _get_graph(
        self, build: Callable[[], Graph], num_nodes: int, inputs: Sequence[Tensor]
    ) -> Graph:
        """Calls `build` if gradients are required, and otherwise returns the cache."""
        # The search has data-dependent shapes and loops, so it is not compiled.
        if torch.compiler.is_compiling():
            build = functools.partial(_run_eagerly, build)
        if not self.cached:
            return build()
        self._check_inputs_unchanged(num_nodes, inputs)
        needs_gradients = self.training and torch.is_grad_enabled()
        if self.relearn:
            graph = build()
        elif needs_gradients and "trained" not in self._learned:
            graph = build()
            self._learned.update(trained=True, graph=(graph[0], graph[1].detach()))
        else:
            graph = self._get_cached(self._learned, "graph", build)
        declare_constant(graph[0])
        return graph

    def _check_inputs_unchanged(self, num_nodes: int, inputs: Sequence[Tensor]) -> None:
        """Raises unless `inputs` have the values that the cache was built from."""
        shapes = [(num_nodes,), *(tuple(x.shape) for x in inputs)]
        if len(self._constants) <= 1 and not self._learned:  # Nothing is cached yet.
            self._constants["inputs"] = shapes, _get_checksums_eagerly(inputs)
        cached_shapes, checksums = self._constants["inputs"]
        if shapes == cached_shapes and torch.compiler.is_compiling():
            for x, checksum in zip(inputs, checksums, strict=True):
                assert_async(compute_checksum(x) == checksum, _CHANGED_MESSAGE)
        elif shapes != cached_shapes or list(map(get_checksum, inputs)) != checksums:
            raise ValueError(_CHANGED_MESSAGE)

    def _sum_graphs(
        self, graphs: Sequence[Graph], weights: Sequence[Any] | Tensor, num_nodes: int
    ) -> Graph:
        """The weighted sum of graphs, with each edge once."""
        edges = [graph[0] for graph in graphs]
        union = self._get_cached(
            self._learned, "union", lambda: unite_edges(edges, num_nodes)
        )
        values = [w * graph[1] for w, graph in zip(weights, graphs, strict=True)]
        return sum_edges(*union, torch.cat(values))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._clear_cache()
        super()._load_from_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._clear_cache()  # The cache would keep the old device and dtype.
        return super()._apply(*args, **kwargs)


@torch.compiler.disable
def _run_eagerly(build: Callable[[], Graph]) -> Graph:
    return build()


@torch.compiler.disable
def _get_checksums_eagerly(inputs: Sequence[Tensor]) -> list[int]:
    return list(map(get_checksum, inputs))


def refresh_graphs(model: torch.nn.Module) -> None:
    """Drops the learned graph of every graph layer inside `model`."""
    for module in model.modules():
        if isinstance(module, GraphLayer):
            module._learned.clear()


@contextmanager
def share_graph_search(model: torch.nn.Module, group: ProcessGroup) -> Iterator[None]:
    """Distributes the neighbour searches of the layers inside `model` for a block."""
    layers = [module for module in model.modules() if isinstance(module, GraphLayer)]
    for layer in layers:
        layer.process_group = group
    try:
        yield
    finally:
        for layer in layers:
            del layer.process_group


def hide_from_explainer(layer: MessagePassing) -> None:
    """Excludes a layer on learned edges from an `Explainer`'s edge mask."""
    # PyG's setter makes a reference cycle, in which cached graphs outlive their layer.
    layer._explain = False
