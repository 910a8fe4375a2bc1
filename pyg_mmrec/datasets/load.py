"""A user's files and frames as :class:`HeteroData`."""

import warnings
from collections.abc import Mapping, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.datasets.directory import (
    DataDirectory,
    has_mapped_ids,
    read_json_parts,
    scan_directory,
)
from pyg_mmrec.datasets.interactions import Interactions, read_interactions
from pyg_mmrec.datasets.mappings import IdMapping, read_mappings
from pyg_mmrec.datasets.pretrained import check_unseen
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import ColumnNames, check_roles
from pyg_mmrec.io.files import (
    PathLike,
    Source,
    format_count,
    get_name,
    to_path,
    wrap_file_errors,
)
from pyg_mmrec.io.formats import is_typed
from pyg_mmrec.io.ids import find_ids, make_row_ids, sort_ids, to_index
from pyg_mmrec.io.items import ItemSources
from pyg_mmrec.io.joins import match_ids
from pyg_mmrec.io.modalities import Features, read_neighbors, read_numbered_features
from pyg_mmrec.io.times import to_ticks
from pyg_mmrec.transforms import RandomSplit, Split, TimeSplit
from pyg_mmrec.transforms.split import Cutoff, resolve_split
from pyg_mmrec.utils import Graph

type FeatureFiles = dict[str, tuple[Source, Features]]


def load_data(
    source: Source,
    split: str | Split | None = None,
    split_seed: int = 0,
    *,
    cutoff: Cutoff | None = None,
    items: Source | None = None,
    text: str | Sequence[str] = (),
    images: PathLike | None = None,
    features: Mapping[str, Source] | None = None,
    columns: ColumnNames | None = None,
    min_rating: float | None = None,
    core: int | None = None,
    text_model: str | None = None,
    image_model: str | None = None,
    encoding: str | None = None,
    device: str = "auto",
    progress: bool = True,
) -> HeteroData:
    """Reads interactions and item content, and splits the pairs.

    ``data.summary`` says what was read, dropped and matched.

    Args:
        source: A table of interactions, as a file or frame, or a data directory.
        split: ``"random"``, ``"time"``, ``"cold"`` or a split transform. By default the
            files' own split is kept, and data without one is split at random.
        split_seed: The seed of a split that is made here.
        cutoff: Splits by time at this date or timestamp. See :class:`TimeSplit`.
        items: The catalogue, with a row for each item. Items with no interactions
            are kept, unless `core` is given.
        text: The catalogue's columns to join and encode as the modality ``text``.
        images: A directory of images named by item ID, for the modality ``image``.
        features: Precomputed features keyed by item ID, by modality name.
        columns: Column names, or positions from 0, by role: ``user``, ``item``,
            ``rating`` and ``time``, and the catalogue's ``id`` and ``title``.
        min_rating: The lowest rating of a positive. By default any above 0. The other
            pairs are not trained on, and are hidden from their user.
        core: Keeps only users and items with at least this many interactions.
        text_model: A Hugging Face model's name or directory, to encode `text`.
        image_model: The same for `images`.
        encoding: The encoding of text files. By default UTF-8.
        device: The torch device of the encoders, or ``"auto"``.
        progress: Whether to show the encoders' progress.

    Raises:
        InputError: With the file and the cause, if the data cannot be used.
    """
    transform = resolve_split(split, split_seed, cutoff)
    names, features = check_roles(columns), dict(features or {})
    if core is not None and core < 1:
        raise InputError(f"`core` must be at least 1 (got {core})")
    if (directory := _find_directory(source)) is not None:
        source = directory.interactions
        items = directory.catalogue if items is None else items
        # A modality that is given replaces the directory's.
        for name in [*features, "text" if text else "", "image" if images else ""]:
            directory.features.pop(name, None)
            directory.graphs.pop(name, None)
        if not directory.numbered:
            features = directory.features | features

    pairs = _read_pairs(source, directory, names, min_rating, transform, encoding)
    if core is not None:
        with wrap_file_errors(source):
            pairs.keep_core(core)
    if "item" in pairs.names:
        names["item"] = pairs.names["item"]
    numbered_features: FeatureFiles = {}
    graph_dict: dict[str, Graph] = {}
    mapping = None
    if directory is not None and directory.numbered:
        numbered_features, graph_dict = _read_numbered_modalities(directory, pairs)
        mapping = _apply_mappings(directory, pairs, numbered_features, encoding)
    sources = ItemSources(items, text, images, features, names, encoding)
    sources.features = numbered_features | sources.features
    if items is not None:
        with wrap_file_errors(items):
            id_columns = mapping.id_column if mapping else None, names.get("item")
            sources.read_catalogue(items, pairs.ids["item"], id_columns)
            if mapping and sources.id_column == mapping.row_column:
                sources.catalogue = mapping.map_row_numbers(sources.catalogue)
            _add_catalogue(pairs, sources, keep_cold=core is None)

    with wrap_file_errors(source):
        data = _split_pairs(pairs, graph_dict, transform, split_seed, get_name(source))
    item_ids = pairs.ids["item"]
    found = sources.build_items(item_ids, text_model, image_model, progress, device)
    if sources.id_column is not None:
        data.id_column = sources.id_column
    for side, ids in pairs.ids.items():
        data[side].ids = to_index(ids)
    for key, values in ("titles", found.titles), ("pictures", found.pictures):
        if values.any():
            data["item"][key] = to_index(values)
    for name, x in found.x_dict.items():
        data["item"][name + schema.FEATURES] = x
    data.encoders, data.summary = found.encoders, pairs.summary + found.summary
    if found.trained_pairs:
        data.trained_pairs = found.trained_pairs
        check_unseen(data)
    pa.default_memory_pool().release_unused()
    return data


def _find_directory(source: Source) -> DataDirectory | None:
    """The data directory that `source` is, or that an MMRec file depends on."""
    if isinstance(source, pd.DataFrame):
        return None
    path = to_path(source)
    if path.is_dir():
        return None if is_typed(path) else scan_directory(path)
    return DataDirectory(path, numbered=True) if has_mapped_ids(path) else None


def _read_pairs(
    source: Source,
    directory: DataDirectory | None,
    columns: Mapping[str, str],
    min_rating: float | None,
    transform: Split | None,
    encoding: str | None,
) -> Interactions:
    if directory is None or directory.interactions.suffix.lower() != ".json":
        timed = isinstance(transform, TimeSplit)
        numbered = directory is not None and directory.numbered
        held_out = directory.held_out if directory else []
        return read_interactions(
            source, columns, min_rating, timed, numbered, encoding, held_out
        )
    if min_rating is not None:
        raise InputError(f"{source}: `min_rating` needs ratings, and there are none")
    return read_json_parts(directory.interactions.parent, needs_val=transform is None)


def _read_numbered_modalities(
    directory: DataDirectory, pairs: Interactions
) -> tuple[FeatureFiles, dict[str, Graph]]:
    """Reads the features and graphs that are keyed by row number."""
    size = num_items = len(pairs.ids["item"])
    features: FeatureFiles = {}
    graph_dict = {}
    for name, file in directory.features.items():
        with wrap_file_errors(file):
            found = read_numbered_features(file, num_items)
        features[name] = file, found
        size = max(size, pc.max(found.ids.cast(pa.int64())).as_py() + 1)
    pairs.ids["item"] = make_row_ids(size)
    for name, file in directory.graphs.items():
        with wrap_file_errors(file):
            graph_dict[name] = read_neighbors(file, num_items)
    return features, graph_dict


def _apply_mappings(
    directory: DataDirectory,
    pairs: Interactions,
    features: FeatureFiles,
    encoding: str | None,
) -> IdMapping | None:
    """Replaces row numbers by the original IDs, and returns the items' mapping."""
    mappings = read_mappings(directory.interactions.parent, encoding)
    for side, mapping in mappings.items():
        with wrap_file_errors(mapping.path):
            pairs.rename_ids(side, mapping.map_row_numbers(pairs.ids[side]))
        pairs.summary.append(f"  took the {side} ids from {mapping.path.name}")
    if "item" in mappings:
        for name, (file, found) in features.items():
            ids = mappings["item"].map_row_numbers(found.ids)
            features[name] = file, found._replace(ids=ids)
    return mappings.get("item")


def _split_pairs(
    pairs: Interactions,
    graph_dict: dict[str, Graph],
    transform: Split | None,
    seed: int,
    source_name: str,
) -> HeteroData:
    """The split pairs, with the events and the hidden pairs."""
    pa.default_memory_pool().release_unused()  # The split cannot reuse Arrow's memory.
    sizes = len(pairs.ids["user"]), len(pairs.ids["item"])
    data = schema.make_data(pairs.edge_index, *sizes, None, graph_dict)
    if isinstance(transform, TimeSplit) and "time" in pairs.events.column_names:
        ticks, data.time_scale = to_ticks(pairs.get_kept_column("time"))
        data[schema.INTERACTS].time = torch.tensor(ticks)
    if transform is None and "split" in pairs.events.column_names:
        label = torch.tensor(pairs.get_kept_column("split").to_numpy())
        data = _apply_given_split(data, label, source_name)
    else:
        data = (transform or RandomSplit(seed))(data)
    distinct = sum(part.size(1) for part in schema.parts(data).values())
    if repeats := pairs.edge_index.size(1) - distinct:
        pairs.summary.append(f"  merged {format_count(repeats, 'repeated pair')}")
    data.events = pairs.events
    if pairs.is_kept is not None:
        hidden, data.removed_item_pairs = pairs.find_hidden_pairs()
        data[schema.INTERACTS][schema.HIDDEN] = hidden
    return data


def _add_catalogue(pairs: Interactions, sources: ItemSources, keep_cold: bool) -> None:
    known = pairs.ids["item"]
    if len(sources.catalogue) == 0:
        raise InputError("there are no rows")
    cold = sources.catalogue.filter(pa.array(match_ids(sources.catalogue, known) < 0))
    matched = len(sources.catalogue) - len(cold)
    sources.notes.append(
        f"  matched {matched:,} of the {len(known):,} items in the interactions"
    )
    if len(cold):
        count = format_count(len(cold), "item")
        sources.notes.append(
            f"  added {count} with no interactions"
            if keep_cold
            else f"  left out {count} outside the core"
        )
    if keep_cold and pairs.numbered:
        pairs.ids["item"] = pa.concat_arrays([known, sort_ids(cold)])
    elif keep_cold:
        pairs.ids["item"] = sort_ids(pa.concat_arrays([known, cold]))
        position = torch.from_numpy(find_ids(known, pairs.ids["item"]))
        pairs.edge_index[1] = position[pairs.edge_index[1]]


def _apply_given_split(data: HeteroData, label: Tensor, name: str) -> HeteroData:
    label, order = label.sort(stable=True)
    edge_index = schema.pairs(data)[:, order]
    first = schema.first_occurrences(edge_index)
    if repeats := len(label) - len(first):
        warnings.warn(
            f"{name}: {repeats} repeated pairs count once, each in its earliest split",
            stacklevel=3,
        )
    edge_index, label = edge_index[:, first], label[first]
    parts = {part: edge_index[:, label == i] for i, part in enumerate(schema.PARTS)}
    for part in "train", "val":
        if parts[part].numel() == 0:
            raise InputError(f"the '{part}' split is empty")
    schema.set_parts(data, {part: p for part, p in parts.items() if p.numel()})
    data.split = "given"
    return data
