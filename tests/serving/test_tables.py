import csv
import json

import numpy as np
import pandas as pd
import pytest

from pyg_mmrec.artifacts.export import write_table

FORMULAS = [
    "=1+1",
    "+A1",
    "-2+3",
    "@SUM(1)",
    "\uff1d1",
    " =1",
    "\t=1",
    "\r=1",
    "-1\n+A1",
]
PLAIN = ["007", "NA", "1e5", "-5", "+1.5", "-", "a=b", "a;=1", 'é "x", y\nz', "", "'a"]
TABLE = pd.DataFrame({"item": FORMULAS + PLAIN, "score": np.float32(-0.25)})


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.TSV", "\t")])
def test_only_formulas_are_marked_as_text(tmp_path, name, separator):
    with pytest.warns(UserWarning, match="'=1\\+1'"):
        write_table(TABLE, tmp_path / name)
    with (tmp_path / name).open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file, delimiter=separator)
    expected = [f"'{text}" for text in FORMULAS] + PLAIN
    assert rows == [[text, "-0.25"] for text in expected]
    assert '"a;=1"' in (tmp_path / name).read_text(encoding="utf-8")


def test_other_formats_change_nothing(tmp_path):
    for name in "a.parquet", "a.json", "a.jsonl":
        write_table(TABLE, tmp_path / name)
    records = TABLE.to_dict("records")
    assert pd.read_parquet(tmp_path / "a.parquet").to_dict("records") == records
    assert json.loads((tmp_path / "a.json").read_bytes()) == records
    lines = (tmp_path / "a.jsonl").read_bytes().splitlines()
    assert list(map(json.loads, lines)) == records
