"""Item content: a catalogue, its text, images and features keyed by ID."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pyg_mmrec.errors import InputError
from pyg_mmrec.io import encoders
from pyg_mmrec.io.columns import (
    ColumnNames,
    check_roles,
    require_column,
    resolve_column_spec,
)
from pyg_mmrec.io.files import (
    PathLike,
    Source,
    format_count,
    get_name,
    list_files,
    to_path,
    wrap_file_errors,
)
from pyg_mmrec.io.formats import read_table
from pyg_mmrec.io.ids import find_ids, format_examples, sort_ids, to_objects
from pyg_mmrec.io.joins import (
    check_near_matches,
    choose_id_column,
    match_ids,
    to_id_array,
)
from pyg_mmrec.io.modalities import Features, read_features
from pyg_mmrec.io.table import Table, to_text
from pyg_mmrec.utils import has_features

_IMAGE_SUFFIXES = ".jpg .jpeg .png .webp .gif .bmp .tif .tiff .avif .heic"


@dataclass
class Items:
    """Items in the order of `ids`.

    An unknown title or image path is ``""``, and a missing modality is a row of zeros.
    """

    ids: np.ndarray
    titles: np.ndarray
    pictures: np.ndarray
    x_dict: dict[str, Tensor] = field(default_factory=dict)
    encoders: dict[str, dict[str, Any]] = field(default_factory=dict)
    trained_pairs: dict[str, np.ndarray] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)

    def add_modality(
        self, name: str, x: Tensor, origin: str, unmatched: int = 0
    ) -> None:
        self.x_dict[name] = x
        count = int(has_features(x).sum())
        coverage = f"{count:,} of {len(x):,} items ({count / len(x):.1%})"
        self.summary.append(f"{name}: {coverage}, from {origin}")
        if unmatched:
            self.summary.append(f"  left out {format_count(unmatched, 'unknown id')}")


def read_items(
    items: Source | None = None,
    *,
    text: str | Sequence[str] = (),
    images: PathLike | None = None,
    features: Mapping[str, Source] | None = None,
    columns: ColumnNames | None = None,
    text_model: str | None = None,
    image_model: str | None = None,
    encoding: str | None = None,
    device: str = "auto",
    known_ids: Collection[str] | None = None,
    default_id_column: str | None = None,
    progress: bool = True,
) -> Items:
    """Reads items with no interactions. The arguments are those of :func:`load_data`.

    The items are the catalogue's or, with none, all that have features or an image.

    Args:
        known_ids: The IDs of existing items. They decide among several ID columns, and
            an ID that nearly matches one is an error.
        default_id_column: The ID column to prefer, unless `columns` names one.
    """
    known = None if known_ids is None else to_id_array(known_ids)
    names = check_roles(columns)
    sources = ItemSources(items, text, images, features or {}, names, encoding)
    if items is not None:
        id_columns = names.get("item"), default_id_column or "item_id"
        with wrap_file_errors(items):
            sources.read_catalogue(items, known, id_columns)
    ids = sources.list_ids()
    if len(ids) == 0:
        empty = np.empty(0, dtype=object)
        return Items(empty, empty, empty, summary=sources.notes)
    if known is not None:
        with wrap_file_errors("the new items" if items is None else items):
            check_near_matches(ids, known)
    return sources.build_items(ids, text_model, image_model, progress, device)


class ItemSources:
    """Reads and checks every file before the slow encoding starts."""

    def __init__(
        self,
        items: Source | None,
        text: str | Sequence[str],
        images: PathLike | None,
        features: Mapping[str, Source],
        columns: Mapping[str, str],
        encoding: str | None,
    ) -> None:
        self.items, self.images = items, images
        self.columns, self.encoding = columns, encoding
        self.text_columns = [text] if isinstance(text, str) else list(text)
        if self.text_columns and items is None:
            raise InputError("`text` names columns of a catalogue: give it as `items`")
        self.id_column: str | None = None
        self.notes: list[str] = []
        self.image_paths = {} if images is None else _list_images(to_path(images))
        self.features: dict[str, tuple[Source, Features]] = {}
        reserved = ["text"] * bool(text) + ["image"] * (images is not None)
        for name, source in features.items():
            with wrap_file_errors(source):
                if name in reserved or not re.fullmatch(r"\w[\w -]*", name):
                    raise InputError(f"give this modality another name than {name!r}")
                self.features[name] = source, read_features(source, columns, encoding)

    def read_catalogue(
        self,
        source: Source,
        known_ids: pa.Array | None,
        id_columns: Sequence[str | None],
    ) -> None:
        """`id_columns` are the preferred ID columns, in order."""
        columns, encoding = self.columns, self.encoding
        key = resolve_column_spec("id", columns)
        if "id" not in columns:
            key = key.prepend_names(*id_columns)._replace(multiple=True)
        requested = {"id": key, "title": resolve_column_spec("title", columns, False)}
        text = {f"text {i}": require_column(n) for i, n in enumerate(self.text_columns)}
        table = read_table(source, requested | text, encoding, allow_empty=True)
        choose_id_column(table, known_ids, id_columns)
        self.id_column = table.names["id"]
        table.drop_blank_ids("id")
        _drop_total_row(table, known_ids)
        ids = table.get_ids("id").combine_chunks()
        titles = (
            table.get_text("title") if "title" in table.columns else [""] * len(ids)
        )
        parts = zip(titles, *map(table.get_text, text), strict=True)
        rows = [(title, " ".join(" ".join(rest).split())) for title, *rest in parts]
        cells, first = np.array(rows, dtype=object).reshape(-1, 2), find_ids(ids, ids)
        agrees = (cells == cells[first]).all(1)
        table.check_cells(agrees, "id", "is listed before, with another title or text")
        if text and len(ids) and not any(cells[:, 1]):
            raise InputError(f"no item has text in {str(self.text_columns)[1:-1]}")
        distinct = np.unique(first)
        self.catalogue = ids.take(distinct)
        self.titles, self.texts = cells[distinct].T
        count = format_count(len(distinct), "item")
        self.notes = [f"{get_name(source)}: read {count} (id: {self.id_column})"]
        self.notes += [f"  {note}" for note in table.notes]
        if repeats := len(ids) - len(distinct):
            self.notes.append(f"  merged {format_count(repeats, 'repeated row')}")

    def list_ids(self) -> pa.Array:
        if self.items is not None:
            return sort_ids(self.catalogue)
        if not (self.features or self.image_paths):
            raise InputError("no items were given: set `items`, `images` or `features`")
        lists = [found.ids for _, found in self.features.values()]
        lists.append(pa.array(list(self.image_paths), pa.string()))
        return sort_ids(pa.concat_arrays(lists).unique())

    def build_items(
        self,
        ids: pa.Array,
        text_model: str | None,
        image_model: str | None,
        progress: bool,
        device: str,
    ) -> Items:
        """Puts everything in the order of `ids`, and encodes text and images."""
        titles, texts, pictures = np.full((3, len(ids)), "", dtype=object)
        items = Items(to_objects(ids), titles, pictures, summary=list(self.notes))
        if self.items is not None:
            rows = find_ids(ids, self.catalogue)
            listed = rows >= 0
            titles[listed] = self.titles[rows[listed]]
            texts[listed] = self.texts[rows[listed]]
        for name, (source, found) in self.features.items():
            with wrap_file_errors(source):
                rows = match_ids(found.ids, ids)
                x = _scatter_rows(found.x, rows, len(ids))
            items.add_modality(name, x, get_name(source), int((rows < 0).sum()))
            if found.trained_pairs is not None:
                items.trained_pairs[name] = found.trained_pairs
        if self.images is not None:
            with wrap_file_errors(self.images):
                match_ids(pa.array(list(self.image_paths)), ids)
        if self.text_columns:
            model = encoders.pin_model_revision(text_model or encoders.TEXT_MODEL, True)
            x = encoders.encode_text(texts.tolist(), model, progress, device)
            items.add_modality(
                "text", x, f"{', '.join(self.text_columns)} with {model}"
            )
            items.encoders["text"] = {"model": model, "columns": self.text_columns}
        if self.images is not None:
            model = image_model or encoders.IMAGE_MODEL
            self._add_images(items, model, progress, device)
        return items

    def _add_images(self, items: Items, name: str, progress: bool, device: str) -> None:
        model = encoders.pin_model_revision(name, is_text=False)
        paths = [self.image_paths.get(item) for item in items.ids]
        x = encoders.encode_images(paths, model, progress, device)
        unreadable, is_readable = [], has_features(x).tolist()
        for row, path in enumerate(paths):
            if is_readable[row]:
                items.pictures[row] = str(path)
            elif path:
                unreadable.append(path.name)
        unmatched = len(self.image_paths) - sum(map(bool, paths))
        items.add_modality("image", x, f"{self.images} with {model}", unmatched)
        items.encoders["image"] = {"model": model}
        if unreadable:
            items.summary.append(
                f"  {format_count(len(unreadable), 'unreadable image')}, taken as "
                f"missing ({format_examples(unreadable)})"
            )


def _drop_total_row(table: Table, known_ids: pa.Array | None) -> None:
    """Drops the row of sums with which a spreadsheet may end."""
    last = {role: to_text(c[-1].as_py()) for role, c in table.columns.items() if len(c)}
    item = last.pop("id", "")
    if not re.fullmatch(r"(grand )?totals?:?", item.lower()) or any(last.values()):
        return
    if known_ids is None or item not in known_ids.to_pylist():
        table.columns = {role: column[:-1] for role, column in table.columns.items()}
        table.notes.append(f"skipped the last row, {item!r}")


def _scatter_rows(x: Tensor, rows: np.ndarray, size: int) -> Tensor:
    """Row i goes to ``rows[i]``, or nowhere if that is -1."""
    if np.array_equal(rows, np.arange(size)):
        return x
    index = torch.from_numpy(rows % (size + 1))  # An extra row takes the others.
    x = x.new_zeros(size + 1, x.size(1)).index_copy_(0, index, x)[:size]
    if not x.any():
        raise InputError("the rows of all matching items are zero or NaN")
    return x


def _list_images(directory: Path) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for path in list_files(directory.absolute(), *_IMAGE_SUFFIXES.split()):
        if (other := paths.setdefault(path.stem, path)) != path:
            raise InputError(f"{other} and {path.name} have the same id")
    if not paths:
        raise InputError(f"{directory}: found no images with names such as ITEM_ID.jpg")
    return paths
