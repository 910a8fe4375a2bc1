"""The state of an unfinished run, in one file that each epoch replaces."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from pyg_mmrec.errors import InputError
from pyg_mmrec.io import storage
from pyg_mmrec.training.fingerprint import Fingerprint, check_fingerprint
from pyg_mmrec.utils.distributed import get_job_group


class Checkpoint:
    """Reads the checkpoint at `path`, if there is one. Only rank 0 writes it.

    Args:
        path: The file.
        fingerprint: What determines the result. A file with another is refused.
        advice: The end of that error message.

    Attributes:
        state: The loop's state when the file was written, if it was within training.
        report: The metrics, once they are measured and only the refit remains.
    """

    def __init__(self, path: Path, fingerprint: Fingerprint, advice: str) -> None:
        self.path, self.fingerprint = path, fingerprint
        self.state: dict[str, Any] | None = None
        self.report: dict[str, Any] | None = None
        if not exists_on_all_ranks(path):
            return
        with storage.wrap_read_errors(path), safe_open(path, "pt") as file:
            saved = json.loads(
                file.metadata()["checkpoint"],
                object_hook=lambda value: (
                    file.get_tensor(value["$"]).clone() if "$" in value else value
                ),
            )
            storage.check_format(saved, path)
            check_fingerprint(saved["recipe"], fingerprint, path, advice)
            self.state, self.report = saved["state"], saved["report"]

    def save_state(self, state: dict[str, Any] | None) -> None:
        """Writes :attr:`report` and `state`, which may nest tensors and JSON values."""
        if get_job_group().rank > 0:
            return
        tensors: dict[str, Tensor] = {}
        addresses = set()

        def replace_tensor(tensor: Tensor) -> dict[str, str]:
            name, memory = str(len(tensors)), tensor.untyped_storage()
            # Safetensors refuses tensors that share memory.
            is_view = memory.data_ptr() in addresses or memory.nbytes() > tensor.nbytes
            addresses.add(memory.data_ptr())
            tensors[name] = tensor.to("cpu", copy=is_view).contiguous()
            return {"$": name}

        content = {"format": storage.FORMAT, "recipe": self.fingerprint}
        content |= {"report": self.report, "state": state}
        text = json.dumps(content, default=replace_tensor)
        with storage.write_atomically(self.path) as temporary_path:
            save_file(tensors, temporary_path, {"checkpoint": text})


def exists_on_all_ranks(path: Path) -> bool:
    """Whether the file exists. Ranks that disagree would train different models."""
    answers = get_job_group().all_gather_objects(path.exists())
    if len(set(answers)) > 1:
        raise InputError(
            f"only some ranks see {path}: resuming needs a shared directory"
        )
    return answers[0]
