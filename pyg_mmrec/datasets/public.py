"""Public data sets, downloaded from their publishers."""

import copy
import shutil
import sys
from collections.abc import Callable, Mapping
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.request import urlopen
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from torch_geometric.data import Dataset, HeteroData

from pyg_mmrec.datasets.load import load_data
from pyg_mmrec.datasets.published_counts import AMAZON_2018_COUNTS, MOVIELENS_COUNTS
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.columns import Column, resolve_column_spec
from pyg_mmrec.io.files import PathLike, to_path, wrap_file_errors
from pyg_mmrec.io.formats import read_table
from pyg_mmrec.io.storage import write_atomically
from pyg_mmrec.io.table import Table

_TEXT_COLUMNS = "genres description brand store feature features category categories"
_ADVICE = "Replace it, remove it to have it downloaded, or read it with load_data"
_AMAZON = {
    2014: (
        "amazon/categoryFiles/reviews_{}_5.json.gz",
        "amazon/categoryFiles/meta_{}.json.gz",
    ),
    2018: (
        "amazon_v2/categoryFilesSmall/{}_5.json.gz",
        "amazon_v2/metaFiles2/meta_{}.json.gz",
    ),
    2023: (
        "amazon_2023/benchmark/5core/rating_only/{}.csv.gz",
        "amazon_2023/raw/meta_categories/meta_{}.jsonl.gz",
    ),
}
_MOVIELENS = {
    "100k": ["u.data", "u.item"],
    **{name: ["ratings.dat", "movies.dat"] for name in ("1m", "10m")},
    **{
        name: ["ratings.csv", "movies.csv"]
        for name in ("20m", "25m", "32m", "latest-small", "latest")
    },
}


class _PublicDataset(Dataset):
    """Two raw files, the interactions and the catalogue, as one :class:`HeteroData`.

    The cache holds the parsed tables and not the result, so it serves any options.
    """

    def __init__(
        self,
        root: Path,
        raw_dir: PathLike | None,
        transform: Callable[[HeteroData], Any] | None,
        force_reload: bool,
        options: dict[str, Any],
    ) -> None:
        self._raw_dir = root / "raw" if raw_dir is None else to_path(raw_dir)
        self._downloaded_paths: set[Path] = set()  # These are known to be complete.
        log = options.get("progress", True)
        super().__init__(str(root), transform, log=log, force_reload=force_reload)
        interactions, items = self.processed_paths
        self._data = load_data(interactions, **{"items": items} | options)

    @property
    def raw_dir(self) -> str:
        return str(self._raw_dir)

    @property
    def processed_file_names(self) -> list[str]:
        return ["interactions.parquet", "items.parquet"]

    def process(self) -> None:
        roles = "user", "item", "rating", "time"
        pairs = {role: resolve_column_spec(role, {}) for role in roles}
        items = {role: resolve_column_spec(role, {}) for role in ("id", "title")}
        items |= {name: Column((name,)) for name in _TEXT_COLUMNS.split()}
        pairs_path, items_path = map(Path, self.raw_paths)
        with wrap_file_errors(pairs_path):
            interactions = read_table(pairs_path, pairs)
            if pairs_path not in self._downloaded_paths:
                self._check_interactions(interactions)
        with wrap_file_errors(items_path):
            catalogue = read_table(items_path, items)
        tables = interactions, catalogue
        for table, path in zip(tables, self.processed_paths, strict=True):
            with write_atomically(Path(path)) as temporary_path:
                pq.write_table(pa.table(table.columns), temporary_path)

    def _check_interactions(self, table: Table) -> None:
        """Raises if `table` contradicts what the publisher states about it."""
        raise NotImplementedError

    def _download_file(self, url: str) -> Path:
        """PyG's `download_url` checks no certificate, and keeps a partial file."""
        path = self._raw_dir / PurePosixPath(url).name
        if path.exists():
            return path
        if self.log:
            print(f"Downloading {url}", file=sys.stderr)
        try:
            with urlopen(url, timeout=60) as response, write_atomically(path) as target:
                with target.open("wb") as file:
                    shutil.copyfileobj(response, file, 1 << 20)
                if response.length:
                    raise HTTPException("the download is incomplete")
        except (OSError, HTTPException) as error:
            raise InputError(
                f"{url}: {error}; try again, or put the file into {path.parent}"
            ) from error
        self._downloaded_paths.add(path)
        return path

    def len(self) -> int:
        return 1

    def get(self, idx: int) -> HeteroData:
        return copy.copy(self._data)


class AmazonReviews(_PublicDataset):
    """One category of the Amazon reviews of the McAuley Lab at UCSD, with metadata.

    The interactions are the publishers' 5-core subset. Products that it lacks are left
    out, unless ``core=None`` is given.

    Args:
        root: The directory under which the data set is kept.
        name: The category as in the publishers' file names, such as ``"Baby"``.
        year: The edition: 2014, which LATTICE and MMRec use, 2018 or 2023.
        raw_dir: A directory that already holds the two files, under their own names.
        transform: Applied to the data on each access.
        force_reload: Whether to parse the raw files again.
        **options: For :func:`load_data`, such as ``text=["title", "description"]``.
    """

    url = "https://mcauleylab.ucsd.edu/public_datasets/data"

    def __init__(
        self,
        root: PathLike,
        name: str,
        year: int = 2014,
        raw_dir: PathLike | None = None,
        transform: Callable[[HeteroData], Any] | None = None,
        force_reload: bool = False,
        **options: Any,
    ) -> None:
        self._files = [
            path.format(name) for path in _get_edition(_AMAZON, year, "year")
        ]
        self._row_count = AMAZON_2018_COUNTS.get(name) if year == 2018 else None
        root = to_path(root) / f"amazon-{year}-{name}"
        super().__init__(root, raw_dir, transform, force_reload, {"core": 1} | options)

    @property
    def raw_file_names(self) -> list[str]:
        return [PurePosixPath(path).name for path in self._files]

    def download(self) -> None:
        for path in self._files:
            self._download_file(f"{self.url}/{path}")

    def _check_interactions(self, table: Table) -> None:
        if self._row_count is not None:  # The files of 2018 are not exactly 5-core.
            _check_row_count(table, self._row_count)
            return
        for role in "user", "item":
            counts = pc.value_counts(table.columns[role]).field("counts").to_numpy()
            if sparse_count := int((counts < 5).sum()):
                raise InputError(
                    f"{sparse_count:,} of its {len(counts):,} {role}s have fewer than "
                    f"5 reviews, but the published file is 5-core. {_ADVICE}"
                )


class MovieLens(_PublicDataset):
    """One of GroupLens's MovieLens data sets, with titles and (except 100K) genres.

    Args:
        root: The directory under which the data set is kept.
        name: ``"100k"``, ``"1m"``, ``"10m"``, ``"20m"``, ``"25m"``, ``"32m"``,
            ``"latest-small"`` or ``"latest"``.
        raw_dir: A directory that holds the archive, or its ratings and movies.
        transform: Applied to the data on each access.
        force_reload: Whether to parse the raw files again.
        **options: For :func:`load_data`, such as ``text=["title", "genres"]``.
    """

    url = "https://files.grouplens.org/datasets/movielens"

    def __init__(
        self,
        root: PathLike,
        name: str = "latest-small",
        raw_dir: PathLike | None = None,
        transform: Callable[[HeteroData], Any] | None = None,
        force_reload: bool = False,
        **options: Any,
    ) -> None:
        self.name, self._files = name, _get_edition(_MOVIELENS, name, "name")
        root = to_path(root) / f"ml-{name}"
        super().__init__(root, raw_dir, transform, force_reload, options)

    @property
    def raw_file_names(self) -> list[str]:
        return self._files

    def download(self) -> None:
        path = self._download_file(f"{self.url}/ml-{self.name}.zip")
        with wrap_file_errors(path), ZipFile(path) as archive:
            members = {PurePosixPath(name).name: name for name in archive.namelist()}
            for name in self._files:
                if name not in members:
                    raise InputError(f"there is no {name} in it")
                with (
                    archive.open(members[name]) as member,
                    write_atomically(self._raw_dir / name) as target,
                    target.open("wb") as file,
                ):
                    shutil.copyfileobj(member, file, 1 << 20)
                if path in self._downloaded_paths:
                    self._downloaded_paths.add(self._raw_dir / name)

    def _check_interactions(self, table: Table) -> None:
        expected = MOVIELENS_COUNTS[self.name]
        # GroupLens replaces the "latest" editions from time to time.
        if len(table) < expected or not self.name.startswith("latest"):
            _check_row_count(table, expected)


def _check_row_count(table: Table, expected: int) -> None:
    if len(table) != expected:
        raise InputError(
            f"it has {len(table):,} rows, but the published file has {expected:,}. "
            f"{_ADVICE}"
        )


def _get_edition(editions: Mapping[Any, Any], key: object, noun: str) -> Any:
    if key not in editions:
        raise InputError(f"unknown {noun} {key!r}: choose from {list(editions)}")
    return editions[key]
