import copy
import tempfile
from typing import IO, Any

import torch
from torch import Tensor

from pyg_mmrec.utils.features import MAX_IN_MEMORY_ELEMENTS


class BestWeights:
    """A copy of a state dict, whose large tensors are in temporary files."""

    def __init__(self) -> None:
        self._state: dict[str, Any] = {}
        self._files: dict[str, IO[bytes]] = {}

    def store_state(self, state: dict[str, Any]) -> None:
        self.close()
        for name, x in state.items():
            if isinstance(x, Tensor) and x.numel() > MAX_IN_MEMORY_ELEMENTS:
                self._files[name] = tempfile.TemporaryFile()  # noqa: SIM115
                torch.save(x, self._files[name])
        # The memo replaces each of those tensors by its name.
        self._state = copy.deepcopy(state, {id(state[n]): n for n in self._files})

    def read_state(self) -> dict[str, Any]:
        state = copy.copy(self._state)
        for name, file in self._files.items():
            file.seek(0)
            state[name] = torch.load(file, "cpu", weights_only=True)
        return state

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()
