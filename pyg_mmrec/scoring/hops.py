"""The filter's sparse matrices, and signals along their paths."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from pyg_mmrec.paths import walk_paths
from pyg_mmrec.scoring.arrays import Array, Arrays
from pyg_mmrec.scoring.numpy_backend import NumpyBackend

CONTENT = "content."


class Hops:
    """Builds each layout of the matrices on first use.

    Args:
        arrays: For ``users``, ``items`` and each ``content.MODALITY``, the targets and
            sources as ``hop.NAME`` and the weights as ``hop_weight.NAME``, in NumPy.
            ``users`` has every training pair, with weight 0 if no path follows it.
        sizes: The numbers of users and items.
        backend: The back end of the signals.
    """

    def __init__(
        self, arrays: Arrays, sizes: tuple[int, int], backend: NumpyBackend
    ) -> None:
        self._arrays, self._sizes, self._backend = arrays, sizes, backend
        self.content_names = [
            key.removeprefix("hop.") for key in arrays if key.startswith("hop.content.")
        ]

    @cached_property
    def histories(self) -> Any:
        """Ones at the training pairs, as a sparse ``[users, items]``."""
        histories = self._make_matrix("users").tocsr()
        histories.data.fill(1)
        return histories

    def make_rows(self, items: np.ndarray, offsets: Any) -> Any:
        """Sparse rows of ones. Row `n` has ``items[offsets[n] : offsets[n + 1]]``."""
        shape = len(offsets) - 1, self._sizes[1]
        return csr_array((np.ones(len(items), np.float32), items, offsets), shape)

    def propagate_histories(
        self, histories: Any, paths: Sequence[Sequence[str]], beam: int | None
    ) -> list[Array]:
        """The ``[items, histories]`` at each path's end. A history sums to 1."""
        start, count = histories.T.copy(), np.diff(histories.indptr)
        start.data /= count.repeat(count)
        return walk_paths(
            self._backend.make_signal(start),
            paths,
            lambda name, x: self._backend.propagate_signal(
                self._operators[name], x, beam
            ),
        )

    def compute_path_rows(self, path: Sequence[str], items: np.ndarray) -> np.ndarray:
        """The rows `items` of the path's matrix, with no beam."""
        rows = self.make_rows(items, np.arange(len(items) + 1))
        for name in reversed(path):
            rows = rows @ self._by_target[name]
        return rows.toarray()

    @cached_property
    def _by_target(self) -> dict[str, Any]:
        return self._build_matrices("csr")

    @cached_property
    def _operators(self) -> dict[str, Any]:
        matrices = self._build_matrices(self._backend.sparse_layout)
        names = matrices.keys() - self.content_names
        return {name: self._backend.make_operator(matrices[name]) for name in names}

    def _make_matrix(self, name: str) -> Any:
        shapes = {"users": self._sizes, "items": self._sizes[::-1]}
        entries = self._arrays[f"hop_weight.{name}"], tuple(self._arrays[f"hop.{name}"])
        return coo_array(entries, shapes.get(name, self._sizes[1:] * 2))

    def _build_matrices(self, layout: str) -> dict[str, Any]:
        names = "users", "items", *self.content_names
        matrices = {name: self._make_matrix(name).asformat(layout) for name in names}
        matrices["users"].eliminate_zeros()
        if self.content_names:
            matrices["content"] = sum(matrices[name] for name in self.content_names)
        return matrices
