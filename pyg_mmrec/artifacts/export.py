"""Writes results and vectors in the format that a file's name asks for."""

import csv
import re
import sys
import warnings
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from pyg_mmrec.artifacts.run import Run
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.ids import format_examples
from pyg_mmrec.io.pair_record import RECORD_FIELD, merge_keys, store_record
from pyg_mmrec.io.storage import write_atomically

TABLE_SUFFIXES = ".csv", ".tsv", ".parquet", ".json", ".jsonl"
VECTOR_SUFFIXES = ".npz", ".parquet", ".jsonl"
# A spreadsheet computes a cell that starts like this, unless it is a plain number.
# East Asian locales also accept the full-width characters.
_FORMULA = re.compile(
    r"(?![-+][0-9]+(\.[0-9]+)?\Z|[-+]\Z)\s*[-+=@\uff0b\uff0d\uff1d\uff20]"
)


def check_suffix(path: Path, known: tuple[str, ...]) -> str:
    """The file's suffix, which must be one of `known`."""
    if path.suffix.lower() not in known:
        raise InputError(f"{path}: end the name in one of {', '.join(known)}")
    return path.suffix.lower()


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    """Writes to `path` or, as CSV, to standard output."""
    if path is None:
        return _write_csv(table, sys.stdout, ",")
    suffix = check_suffix(path, TABLE_SUFFIXES)
    with write_atomically(path) as temporary_path:
        if suffix == ".parquet":
            table.to_parquet(temporary_path, index=False)
        elif suffix in (".json", ".jsonl"):
            lines = suffix == ".jsonl"
            table.to_json(
                temporary_path, orient="records", lines=lines, force_ascii=False
            )
        else:
            with temporary_path.open("w", encoding="utf-8", newline="") as file:
                _write_csv(table, file, "\t" if suffix == ".tsv" else ",")


def write_vectors(run: Run, side: str, path: Path) -> None:
    """Writes the vectors of ``"user"`` or ``"item"`` with their IDs.

    The fingerprint of the training pairs lets a later run refuse to test on them.
    """
    suffix = check_suffix(path, VECTOR_SUFFIXES)
    ids, vectors = (
        run.get_text(side),
        np.ascontiguousarray(run.scorer.get_vectors(side)),
    )
    keys = merge_keys(run.hash_trained_pairs(), run.arrays["pretrained_pairs"])
    fingerprint = store_record(keys, path)
    if suffix == ".npz":
        with (
            write_atomically(path) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            return np.savez(
                file, ids=ids.astype(str), features=vectors, trained_pairs=[fingerprint]
            )
    table = pd.DataFrame({"id": ids})
    if side == "item" and run.get_text("title").any():
        table["title"] = run.get_text("title")
    table["embedding"] = list(vectors)
    # A column survives filtering and conversion, which file metadata does not.
    table[RECORD_FIELD] = fingerprint
    write_table(table, path)


def _write_csv(table: pd.DataFrame, file: TextIO, separator: str) -> None:
    table, marked, quoting = table.copy(), [], csv.QUOTE_MINIMAL
    for name in table.select_dtypes(exclude="number"):
        values = table[name].dropna().unique().tolist()
        if formulas := list(filter(_FORMULA.match, values)):
            table.loc[table[name].isin(formulas), name] = "'" + table[name]
            marked += formulas
        if re.search("[;\t\r]", "".join(values)):  # Some programs split cells here.
            quoting = csv.QUOTE_NONNUMERIC
    if marked:
        warnings.warn(
            f"a leading ' keeps {format_examples(marked)} from running as a formula "
            f"in a spreadsheet; Parquet and JSON output is unchanged",
            stacklevel=2,
        )
    table.to_csv(file, sep=separator, index=False, quoting=quoting, lineterminator="\n")
