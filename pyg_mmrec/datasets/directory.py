"""The files of a data directory by role, and LATTICE's JSON splits."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pyg_mmrec import schema
from pyg_mmrec.datasets.interactions import Interactions, build_numbered_interactions
from pyg_mmrec.datasets.mappings import find_mapping_files
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.files import DECOMPRESSORS, list_files, wrap_file_errors
from pyg_mmrec.io.modalities import is_keyed

_COMPRESSED = f"({'|'.join(map(re.escape, DECOMPRESSORS))})?"
_TABLE = rf"\.(csv|tsv|dat|parquet|jsonl|xlsx){_COMPRESSED}"
_RECBOLE_PART = r"(.+)\.(train|valid|test)\.inter"


@dataclass
class DataDirectory:
    interactions: Path
    numbered: bool  # LATTICE's and MMRec's IDs are row numbers.
    held_out: list[Path] = field(default_factory=list)  # RecBole's valid and test.
    catalogue: Path | None = None
    features: dict[str, Path] = field(default_factory=dict)
    graphs: dict[str, Path] = field(default_factory=dict)


def scan_directory(path: Path) -> DataDirectory:
    # LATTICE keeps its splits in a directory such as `5-core`, beside the features.
    directories = [path, *(p for p in list_files(path, "-core") if p.is_dir())]
    found = [
        p for directory in directories for p in _find_files(directory, r"train\.json")
    ]
    tables, held_out = _find_inter_files(path)
    found += tables
    numbered = bool(found) and not _is_recbole(found[0])
    found = found or _find_files(path, rf"(ratings|interactions){_TABLE}|u\.data")
    if not (source := _get_only_file(found, path, "sets of interactions")):
        raise InputError(
            f"{path / 'train.json'}: no such file, nor an .inter file or ratings.csv; "
            "name the interactions file itself"
        )
    directory = DataDirectory(source, numbered, held_out)
    if numbered and path.resolve().name.endswith("-core"):
        path = path.resolve().parent
    if not numbered:
        catalogues = _find_files(path, rf"(movies|items){_TABLE}|.+\.item")
        directory.catalogue = _get_only_file(catalogues, path, "catalogues")
    for file in list_files(path, ".npy", ".npz"):
        stem = file.stem.lower()
        if numbered and file.name.lower().endswith(schema.NEIGHBORS + ".npz"):
            directory.graphs[stem.removesuffix(schema.NEIGHBORS)] = file
        elif stem.endswith(schema.FEATURES) or (not numbered and is_keyed(file)):
            name = stem.removesuffix(schema.FEATURES)
            if directory.features.setdefault(name, file) != file:
                raise InputError(f"{file}: the modality '{name}' has a second file")
    return directory


def has_mapped_ids(path: Path) -> bool:
    """Whether `path` is an MMRec file beside the mapping of its row numbers."""
    is_inter = path.suffix.lower() == ".inter" and path.is_file()
    return is_inter and bool(find_mapping_files(path.parent)) and not _is_recbole(path)


def _find_inter_files(path: Path) -> tuple[list[Path], list[Path]]:
    """The ``.inter`` files, and apart from them those of a split's held-out parts."""
    files = {p.name.lower(): p for p in list_files(path, ".inter")}
    matches = (re.fullmatch(_RECBOLE_PART, name) for name in files)
    stems = {match[1] for match in matches if match}
    if len(stems) != 1 or len(files) == 1:
        return list(files.values()), []
    stem = stems.pop()
    files.pop(f"{stem}.inter", None)  # The same events before they were split.
    for part in "train", "valid":
        if f"{stem}.{part}.inter" not in files:
            raise InputError(f"{path / stem}.{part}.inter: no such file")
    names = f"{stem}.valid.inter", f"{stem}.test.inter"
    held_out = [files.pop(name) for name in names if name in files]
    return list(files.values()), held_out


def read_json_parts(directory: Path, needs_val: bool) -> Interactions:
    pairs, labels = [], []
    for index, part in enumerate(schema.PARTS):
        for path in _find_files(directory, rf"{part}\.json"):
            with wrap_file_errors(path):
                pairs.append(read_json_part(path))
                found = build_numbered_interactions(torch.cat(pairs, dim=1))
            labels.append(torch.full_like(pairs[-1][0], index))
        if part == "val" and needs_val and len(pairs) < 2:
            raise InputError(f"{directory / 'val.json'}: no such file")
    split = torch.cat(labels).numpy().astype(np.int8)
    found.add_columns({"split": split, "is_positive": np.ones(len(split), dtype=bool)})
    found.summary = [f"{directory}: read {len(split):,} pairs"]
    return found


def read_json_part(path: Path) -> Tensor:
    """The pairs in ``{"user": [item, ...]}``."""
    # As a tuple of entries, an object keeps a user who is listed twice.
    entries = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    if not isinstance(entries, tuple) or any(type(e[1]) is not list for e in entries):
        raise InputError('expected an object like {"0": [4, 7], "1": [2]}')
    users = [_to_id(user, "user") for user, _ in entries]
    items = [_to_id(item, "item") for _, listed in entries for item in listed]
    if not items:
        raise InputError("the split is empty")
    counts = [len(listed) for _, listed in entries]
    return torch.from_numpy(np.stack([np.repeat(users, counts), items]))


def _to_id(value: object, side: str) -> int:
    if (isinstance(value, str) and value.strip().removeprefix("-").isdecimal()) or (
        isinstance(value, float) and value.is_integer()
    ):
        value = int(value)
    if type(value) is not int or value >= 1 << 63:
        raise InputError(f"the {side} id {value!r} is not a whole number of 64 bits")
    if value < 0:
        raise InputError(f"the {side} id {value} is negative")
    return value


def _find_files(directory: Path, pattern: str) -> list[Path]:
    return [
        p for p in list_files(directory, "") if re.fullmatch(pattern, p.name.lower())
    ]


def _get_only_file(found: list[Path], directory: Path, noun: str) -> Path | None:
    if len(found) > 1:
        names = ", ".join(str(p.relative_to(directory)) for p in found)
        raise InputError(f"{directory}: found several {noun} ({names})")
    return found[0] if found else None


def _is_recbole(path: Path) -> bool:
    with wrap_file_errors(path), path.open("rb") as file:
        return b":token" in file.readline(4096)
