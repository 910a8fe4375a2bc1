"""Pre-trained item embeddings, and the guard against testing on their pairs."""

import os
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.files import to_path, wrap_file_errors
from pyg_mmrec.io.ids import to_index, to_objects
from pyg_mmrec.io.modalities import read_features
from pyg_mmrec.io.pair_record import (
    RECORD_FIELD,
    hash_pairs,
    merge_keys,
    resolve_record,
    store_record,
)

EMBEDDINGS = "embeddings.npz"


def write_embeddings(
    path: Path, data: HeteroData, embeddings: Tensor, destination: Path | None = None
) -> None:
    """Writes a keyed feature file with the fingerprint of the pairs behind it.

    `destination` is the file's final path, if `path` is a temporary one.
    """
    keys = merge_keys(_hash_pairs(data, schema.pairs(data)), get_pretrained_keys(data))
    with path.open("wb") as file:
        np.savez(
            file,
            ids=schema.ids(data, "item").astype(str),
            features=embeddings.cpu().numpy(),
            trained_pairs=[store_record(keys, destination or path)],
        )


def read_embeddings(
    run: str | os.PathLike[str], data: HeteroData
) -> tuple[Tensor, np.ndarray]:
    """The vectors of a pre-training run or an export, and the keys of their pairs.

    Rows are in the item order of `data`. An item that the file lacks gets zeros.

    Raises:
        InputError: If the vectors may have been trained on held-out pairs of `data`,
            or have none of its items.
    """
    path = to_path(run)
    path = path / EMBEDDINGS if path.is_dir() else path
    with wrap_file_errors(path):
        features = read_features(path, {})
    if features.trained_pairs is None:
        raise InputError(
            f"{path}: not the embeddings of 'pyg-mmrec pretrain' or 'pyg-mmrec export' "
            f"(it has no '{RECORD_FIELD}')"
        )
    keys = _resolve_keys(data, str(run), features.trained_pairs)
    _refuse_overlap(data, str(run), keys)
    item_ids = schema.ids(data, "item")
    row = torch.tensor(to_index(features.ids).get_indexer(item_ids))
    if (row < 0).all():
        raise InputError(
            f"{path}: its items ({', '.join(to_objects(features.ids[:3]))}, ...) match "
            f"none of the data's ({', '.join(item_ids[:3])}, ...)"
        )
    return features.x[row].float().masked_fill_(row.unsqueeze(1) < 0, 0), keys


def check_unseen(data: HeteroData) -> None:
    """Refuses features that were pre-trained on held-out pairs of `data`."""
    if len(schema.parts(data)) > 1:
        for name, record in _get_records(data):
            _refuse_overlap(data, name, _resolve_keys(data, name, record))


def get_pretrained_keys(data: HeteroData) -> np.ndarray:
    """The keys of the pairs behind the embeddings among the features of `data`."""
    return merge_keys(*(_resolve_keys(data, *entry) for entry in _get_records(data)))


def _resolve_keys(data: HeteroData, name: str, record: np.ndarray) -> np.ndarray:
    # The training pairs alone, and then with the held-out ones, as after a refit.
    parts = (merge_keys(_hash_pairs(data, p)) for p in schema.parts(data).values())
    keys = resolve_record(record, accumulate(parts, merge_keys))
    if keys is None:
        raise InputError(
            f"the embeddings '{name}' were pre-trained on other pairs than this data's "
            "training pairs, and an overlap with the validation and test pairs would "
            "inflate the metrics: pre-train on the same data and split, or use the "
            "file at the path and under the account where it was written, which has "
            "its pairs cached"
        )
    return keys


def _refuse_overlap(data: HeteroData, name: str, keys: np.ndarray) -> None:
    held_out = [pairs for part, pairs in schema.parts(data).items() if part != "train"]
    if count := sum(int(np.isin(_hash_pairs(data, p), keys).sum()) for p in held_out):
        raise InputError(
            f"the embeddings '{name}' were pre-trained on {count:,} of the validation "
            "and test pairs, and this overlap would inflate the metrics: pre-train on "
            "the same data, with the same split"
        )


def _get_records(data: HeteroData) -> Iterable[tuple[str, np.ndarray]]:
    return getattr(schema.to_interaction_data(data), RECORD_FIELD, {}).items()


def _hash_pairs(data: HeteroData, pairs: Tensor) -> np.ndarray:
    ids = schema.ids(data, "user"), schema.ids(data, "item")
    return hash_pairs(*ids, pairs.numpy(force=True))
