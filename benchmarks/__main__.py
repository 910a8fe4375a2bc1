"""Measures tables of speed, accuracy, scale or a GPU. `docs` copies the recorded ones
into the documentation."""

import argparse
import importlib
import sys
import warnings
from pathlib import Path

from benchmarks import results


def parse_arguments(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suite", choices=["speed", "accuracy", "scale", "gpu", "docs"])
    add("data", nargs="?", type=Path, help="a data set, or a directory of public sets")
    add("--table", nargs="+", help="names, or 'all' (default: the suite's first)")
    add("--only", nargs="+", help="reruns the parts that match, and keeps the others")
    add("--model", action="append", help="adds FILE.py:Class to the table 'models'")
    add("--split", choices=["random", "time", "cold"], help="overrides the split")
    add("--seeds", type=int, help="the number of seeds")
    add(
        "--out", type=Path, default=Path("runs/benchmarks"), help="the output directory"
    )
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--quick", action="store_true", help="a smoke test with small sizes")
    mode("--record", action="store_true", help="overwrites benchmarks/results")
    args = parser.parse_intermixed_args(arguments)
    if args.model and (args.suite != "accuracy" or args.record):
        parser.error("--model requires the suite 'accuracy', without --record")
    return args


def main(arguments=None):
    args = parse_arguments(arguments)
    if args.suite == "docs":
        return results.update_docs()

    from benchmarks.bench import Bench
    from pyg_mmrec.errors import InputError

    tables = importlib.import_module(f"benchmarks.{args.suite}").TABLES
    names = list(tables) if args.table == ["all"] else args.table or list(tables)[:1]
    if unknown := set(names) - set(tables):
        sys.exit(f"unknown table '{min(unknown)}': choose from {', '.join(tables)}")
    for name in names:
        path = (
            results.RESULTS_DIRECTORY if args.record else args.out
        ) / f"{args.suite}-{name}"
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings(
                    "ignore", ".*[Ss]parse"
                )  # The CSR beta warning.
                result = Bench(args, name, path.with_suffix(".json")).run_table(
                    tables[name]
                )
        except InputError as error:
            sys.exit(f"error: {error}")
        print(results.format_markdown(result), end="\n\n")
        if not args.record:
            results.plot_result(result, path.with_suffix(".svg"))


if __name__ == "__main__":
    main()
