"""Split data from any input of :meth:`pyg_mmrec.Recommender.fit`."""

import sys
from typing import Any

from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.datasets.load import load_data
from pyg_mmrec.errors import InputError
from pyg_mmrec.transforms.split import RandomSplit, resolve_split


def split_data(
    data: Any,
    progress: bool,
    split: Any = None,
    split_seed: int = 0,
    device: str = "auto",
    **inputs: Any,
) -> HeteroData:
    if not isinstance(data, HeteroData | tuple | list):
        data = load_data(
            data, split, split_seed, progress=progress, device=device, **inputs
        )
        if progress:
            print(*data.summary, sep="\n", file=sys.stderr)
        return data
    transform = resolve_split(split, split_seed, inputs.pop("cutoff", None))
    if inputs:
        raise InputError(f"`{min(inputs)}` applies to files, not to a HeteroData")
    data = schema.to_interaction_data(data)
    if transform is None and len(schema.parts(data)) > 1:
        return data
    return (transform or RandomSplit(split_seed))(data)
