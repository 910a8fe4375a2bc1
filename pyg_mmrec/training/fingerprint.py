"""The settings and data hashes that determine a run. Files store them as ``recipe``."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError

type Fingerprint = dict[str, Any]


def find_changes(saved: Fingerprint, requested: Fingerprint) -> list[str]:
    """Describes each difference. A hash that `saved` lacks is not compared."""
    return [
        f"the {name.removesuffix('_digest').replace('_', ' ')} changed"
        if name.endswith("_digest")
        else f"{name} was {saved.get(name)}, not {value}"
        for name, value in json.loads(json.dumps(requested)).items()
        if saved.get(name, value if name.endswith("_digest") else None) != value
    ]


def check_fingerprint(
    saved: Fingerprint, requested: Fingerprint, path: Path, advice: str
) -> None:
    """Refuses to continue a run with other settings or data than it started with."""
    if changes := find_changes(saved, requested):
        raise InputError(f"cannot resume {path}: {'; '.join(changes)}. {advice}")


def hash_data(data: HeteroData) -> Fingerprint:
    """Hashes of the parts of `data` that training reads."""
    ids = [schema.ids(data, side).tolist() for side in ("user", "item")]
    graphs = schema.neighbor_graphs(data)
    content = schema.features(data) | {
        f"{name}.{n}": graph[n] for name, graph in graphs.items() for n in (0, 1)
    }
    return {
        "ids_digest": hash_json(ids),
        "interactions_digest": hash_tensors(schema.parts(data)),
        "features_digest": hash_tensors(content),
        "hidden_pairs_digest": hash_tensors({"": schema.get_hidden_pairs(data)}),
    }


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_tensors(tensors: dict[str, Tensor]) -> str:
    """A hash of the names, shapes and values."""
    state = hashlib.sha256()
    for name, tensor in tensors.items():
        state.update(f"{name}{list(tensor.shape)}".encode())
        raw = tensor.detach().cpu().flatten().contiguous().view(torch.uint8)
        state.update(np.asarray(raw).data)
    return state.hexdigest()
