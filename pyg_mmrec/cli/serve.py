"""The commands that use a saved run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, echo

from pyg_mmrec.cli.display import print_metrics
from pyg_mmrec.cli.help import Command
from pyg_mmrec.cli.options import (
    Device,
    Encoding,
    ItemOptions,
    Overwrite,
    PairOptions,
    collect_columns,
    expand_option_groups,
)
from pyg_mmrec.errors import InputError

if TYPE_CHECKING:
    from pyg_mmrec import Recommender

Run = Annotated[Path, Argument(help="The directory of a saved run.")]
K = Annotated[int, Option("-k", help="The length of each list.")]
Candidates = Annotated[
    Path | None, Option(help="A file of the only items that may be listed.")
]
Block = Annotated[Path | None, Option(help="A file of items that may not.")]
Titles = Annotated[bool, Option("--titles", help="Add the items' titles.")]
Table = Annotated[
    Path | None,
    Option(help="A .csv, .tsv, .parquet, .json or .jsonl file. Default: print CSV."),
]


def _make_id_option(help: str) -> Any:
    return Option(help=help, metavar="ID...")


class ManyIds(Command):
    """Reads ``--users 1 2`` as ``--users 1 --users 2``."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {name: p for p in self.get_params(ctx) for name in p.opts}
        expanded: list[str] = []
        repeated = None
        for arg in args:
            name = arg.partition("=")[0]
            if arg.startswith(("--", "-k")):  # Any other may be an ID, such as -5.
                repeated = name if name in options and options[name].multiple else None
            elif repeated and expanded[-1] != repeated:
                expanded.append(repeated)
            expanded.append(arg)
        return super().parse_args(ctx, expanded)


def recommend(
    run: Run,
    users: Annotated[list[str] | None, _make_id_option("Default: all users.")] = None,
    history: Annotated[
        list[str] | None, _make_id_option("In place of --users: a new user's items.")
    ] = None,
    k: K = 10,
    candidates: Candidates = None,
    block: Block = None,
    explain: Annotated[
        bool, Option("--explain", help="Add the item and the modality behind each.")
    ] = False,
    titles: Titles = False,
    encoding: Encoding = None,
    out: Table = None,
) -> None:
    """List the best items that each user does not have yet."""
    from pyg_mmrec.artifacts.export import write_table

    recommender = _load_for_lists(run, out)
    options = _read_item_filters(
        recommender, encoding, candidates=candidates, block=block
    )
    if history is not None:
        options["history"] = history
    found = recommender.recommend(users, k, explain=explain, titles=titles, **options)
    write_table(found, out)


def similar(
    run: Run,
    items: Annotated[list[str] | None, _make_id_option("Default: all items.")] = None,
    k: K = 10,
    candidates: Candidates = None,
    block: Block = None,
    titles: Titles = False,
    encoding: Encoding = None,
    out: Table = None,
) -> None:
    """List each item's nearest items."""
    from pyg_mmrec.artifacts.export import write_table

    recommender = _load_for_lists(run, out)
    options = _read_item_filters(
        recommender, encoding, candidates=candidates, block=block
    )
    write_table(recommender.similar(items, k, titles=titles, **options), out)


@expand_option_groups
def evaluate(
    run: Run,
    pairs: PairOptions,
    data: Annotated[
        Path | None, Argument(help="New interactions. Default: the stored metrics.")
    ] = None,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Leave out pairs with an unknown ID.")
    ] = False,
) -> None:
    """Show a run's metrics, or score it on new interactions."""
    recommender = _load_recommender(run)
    if data is None:
        return print_metrics(recommender.metrics)
    metrics = recommender.evaluate(
        data,
        skip_unknown=skip_unknown,
        columns=collect_columns(pairs),
        min_rating=pairs.min_rating,
        encoding=pairs.encoding,
    )
    scored, skipped = metrics.protocol["pairs"], metrics.protocol["skipped"]
    echo(f"{data}: scored {scored:,} pairs; left out {skipped:,} with an unknown ID")
    print_metrics({"new": metrics, "protocol": metrics.protocol})


@expand_option_groups
def add(
    run: Run,
    source: ItemOptions,
    out: Annotated[
        Path | None, Option(help="The new run. Default: RUN, with --overwrite.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Add new items to a run from their content, with no training."""
    from pyg_mmrec.artifacts.run_directory import (
        RECOMMENDER_FILES,
        check_output_directory,
    )
    from pyg_mmrec.io.storage import lock_run_directory

    _load_recommender(run)  # Fails before the lock creates a directory.
    if out is None and not overwrite:
        raise InputError(f"name a new run with --out, or change {run} with --overwrite")
    output_directory = out or run
    # Loaded under the lock, so that no other writer's change is overwritten.
    with lock_run_directory(output_directory):
        check_output_directory(output_directory, RECOMMENDER_FILES, overwrite)
        recommender = _load_recommender(run)
        item_count = len(recommender.items)
        recommender.add_items(
            **source.get_item_arguments(), encoding=source.encoding, device=device
        )
        added_count = len(recommender.items) - item_count
        if added_count == 0 and output_directory.samefile(run):
            return echo(f"No item is new, so {run} is unchanged")
        recommender.save(output_directory, overwrite)
    echo(
        f"Added {added_count:,} items to the {item_count:,} of {run}, and saved "
        f"{output_directory}"
    )


def export(
    run: Run,
    out: Annotated[Path, Option(help="A .parquet, .jsonl or .npz file.")],
    side: Annotated[str, Option(help="item or user.")] = "item",
) -> None:
    """Write the embeddings with their ids, for a vector database."""
    _load_recommender(run).export(out, side)
    echo(f"Wrote {out}")


def report(
    run: Run,
    out: Annotated[Path | None, Option(help="Default: RUN/report.html.")] = None,
) -> None:
    """Write a run's HTML report."""
    from pyg_mmrec.artifacts.run_directory import REPORT

    _load_recommender(run).report(out := out or run / REPORT)
    echo(f"Wrote {out}")


def _load_recommender(run: Path) -> "Recommender":
    from pyg_mmrec import Recommender

    return Recommender.load(run)


def _load_for_lists(run: Path, out: Path | None) -> "Recommender":
    from pyg_mmrec.artifacts.export import TABLE_SUFFIXES, check_suffix

    if out is not None:
        check_suffix(out, TABLE_SUFFIXES)
    return _load_recommender(run)


def _read_item_filters(
    recommender: "Recommender", encoding: str | None, **paths: Path | None
) -> dict[str, Any]:
    """Reads files of item IDs, and reports the unknown IDs on standard error."""
    from pyg_mmrec.io.ids import format_examples

    options: dict[str, Any] = {}
    for name, path in paths.items():
        if path is not None:
            from pyg_mmrec.io.lists import read_ids

            known_ids = recommender.items
            ids = read_ids(path, "item", encoding=encoding, known_ids=known_ids)
            if unknown := ids[known_ids.get_indexer(ids) < 0].tolist():
                echo(
                    f"{path}: ignored {len(unknown):,} of {len(ids):,} IDs that the "
                    f"run lacks ({format_examples(unknown)})",
                    err=True,
                )
            options[name] = ids
    return options
