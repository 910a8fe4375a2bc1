"""Arguments that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, echo

from pyg_mmrec.cli.display import describe_data
from pyg_mmrec.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Model = Annotated[
    str | None,
    Option(
        help="hybrid (default), filter, lattice, lightgcn, ngcf, mf, ncf, dcn "
        "or popular, or your own as path/to/file.py:Class or package.module:Class."
    ),
]
Init = Annotated[
    Path | None, Option(help="Pre-training run that initializes the item embeddings.")
]
Seed = Annotated[int | None, Option(help="Seed of the model, not of the split.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Set any other setting. Repeatable."),
]
Device = Annotated[str | None, Option(help="Torch device (default: a GPU if any).")]
Out = Annotated[
    Path | None, Option(help="Output directory (default: a new one in runs/).")
]
Resume = Annotated[
    bool, Option("--resume", help="Resume the run in --out, with the same arguments.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing run.")]
Encoding = Annotated[
    str | None,
    Option(help="Text encoding of the input files, such as cp1252 (default: UTF-8)."),
]


def _make_option(panel: str, help: str, **options: Any) -> Any:
    return Option(help=help, rich_help_panel=panel, **options)


_pair_option = functools.partial(_make_option, "Interactions")
_item_option = functools.partial(_make_option, "Items")
_split_option = functools.partial(_make_option, "Split")
_COLUMN = "column: a name, or a position from 0 (default: detected from the header)."


@dataclass(frozen=True)
class FileOptions:
    """How text files are decoded."""

    encoding: Encoding = None


@dataclass(frozen=True)
class PairOptions(FileOptions):
    """How a table of interactions is read."""

    user_column: Annotated[str | None, _pair_option(f"User ID {_COLUMN}")] = None
    item_column: Annotated[str | None, _pair_option(f"Item ID {_COLUMN}")] = None
    rating_column: Annotated[str | None, _pair_option(f"Rating {_COLUMN}")] = None
    min_rating: Annotated[
        float | None,
        _pair_option(
            "Lowest positive rating (default: any above 0). Other rows are only hidden."
        ),
    ] = None


@dataclass(frozen=True)
class ItemOptions(FileOptions):
    """The sources of item content."""

    items: Annotated[Path | None, _item_option("Catalogue, one row per item.")] = None
    id_column: Annotated[str | None, _item_option(f"Catalogue ID {_COLUMN}")] = None
    title_column: Annotated[str | None, _item_option(f"Title {_COLUMN}")] = None
    images: Annotated[Path | None, _item_option("Directory of ID.jpg images.")] = None
    features: Annotated[
        list[str] | None,
        _item_option(
            "Vectors by ID, in .npz, Parquet or .jsonl. Repeatable.",
            metavar="NAME=FILE",
        ),
    ] = None

    def get_item_arguments(self) -> dict[str, Any]:
        """The arguments that ``load_data`` and ``add_items`` share."""
        features = _parse_assignments("--features", "NAME=FILE", self.features)
        return {
            "items": self.items,
            "images": self.images,
            "features": {name: Path(f).expanduser() for name, f in features.items()},
            "columns": collect_columns(self),
        }


@dataclass(frozen=True)
class DataOptions(ItemOptions, PairOptions):
    """What a model is trained on, and how it is split."""

    data: Annotated[
        Path | None,
        Argument(
            help="A table of interactions or a data directory "
            "(default: a synthetic catalogue)."
        ),
    ] = None
    time_column: Annotated[str | None, _pair_option(f"Time {_COLUMN}")] = None
    core: Annotated[
        int | None,
        _pair_option("Keep the users and items with at least this many pairs."),
    ] = None
    text: Annotated[
        list[str] | None,
        _item_option("A column of --items to encode. Repeatable.", metavar="COLUMN"),
    ] = None
    text_model: Annotated[
        str | None, _item_option("Text encoder (default: all-MiniLM-L6-v2).")
    ] = None
    image_model: Annotated[
        str | None, _item_option("Image encoder (default: dinov2-small).")
    ] = None
    split: Annotated[
        str | None,
        _split_option("random, time or cold (default: the data's own, or random)."),
    ] = None
    split_seed: Annotated[int, _split_option("Seed of the split.")] = 0
    cutoff: Annotated[
        str | None,
        _split_option("Split all users at this date (YYYY-MM-DD) or timestamp."),
    ] = None

    @property
    def name(self) -> str:
        return str(self.data or "synthetic catalogue")

    def load_data(self, device: str = "auto") -> "HeteroData":
        """Reads and splits the data, and prints what it holds."""
        from pyg_mmrec.datasets import load_data, synthetic_catalogue
        from pyg_mmrec.transforms import RandomSplit
        from pyg_mmrec.transforms.split import resolve_split

        split = resolve_split(self.split, self.split_seed, self.cutoff)
        names = "text", "text_model", "image_model", "min_rating", "core", "encoding"
        inputs = {name: getattr(self, name) for name in names}
        inputs |= self.get_item_arguments()
        inputs = {name: v for name, v in inputs.items() if v not in (None, [], {})}
        if self.data is not None:
            data = load_data(self.data, split, self.split_seed, device=device, **inputs)
        elif inputs:
            raise InputError("give the interactions as the first argument")
        else:
            data = (split or RandomSplit(self.split_seed))(synthetic_catalogue())
        echo(describe_data(self.name, data))
        return data


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each dataclass parameter instead of that parameter."""
    flat: dict[str, inspect.Parameter] = {}
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flat |= inspect.signature(groups[name]).parameters
        else:
            flat[name] = parameter

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f: values.pop(f) for f in group.__match_args__})
        command(**values)

    run_command.__annotations__ = {name: p.annotation for name, p in flat.items()}
    run_command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [p.replace(kind=p.KEYWORD_ONLY) for p in flat.values()]
    )
    return run_command


def collect_columns(options: object) -> dict[str, str]:
    """The columns that flags name, by role."""
    return {
        flag.removesuffix("_column"): name
        for flag, name in vars(options).items()
        if flag.endswith("_column") and name is not None
    }


def collect_settings(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """The flags that were given, with the settings of ``--set`` on top."""
    given = {name: value for name, value in flags.items() if value is not None}
    values = _parse_assignments("--set", "NAME=VALUE", assignments)
    return given | {name.replace("-", "_"): value for name, value in values.items()}


def make_run_path(prefix: str) -> Path:
    """The default directory of a run."""
    return Path("runs", f"{prefix}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}")


def _parse_assignments(
    flag: str, form: str, assignments: list[str] | None
) -> dict[str, str]:
    values = {}
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{flag} takes {form} (got '{assignment}')")
        if name.strip() in values:
            raise InputError(f"{flag} names '{name}' twice")
        values[name.strip()] = value
    return values
