"""Errors name Python arguments, which the command line translates to flags."""

import re
import sys

import pytest

from pyg_mmrec import load_data
from pyg_mmrec.cli import main
from pyg_mmrec.errors import InputError

RATED = "user,item,rating\n"


@pytest.mark.parametrize(
    ("content", "options", "argument", "flag"),
    [
        (
            f"{RATED}é,x,1".encode("cp1252"),
            {},
            "`encoding='cp1252'`",
            "--encoding cp1252",
        ),
        ("a,x\n", {}, "`columns={'user': NAME}`", "--user-column NAME"),
        (f"{RATED}a,x,0", {}, "`min_rating=0`", "--min-rating 0"),
        ("user,item\na,x", {"min_rating": 1}, "{'rating': NAME}", "--rating-column"),
        (f"{RATED}a,x,1", {"text": "title"}, "`items`", "--items"),
        (f"{RATED}a,x,1", {"core": 0}, "`core`", "--core"),
        (RATED, {"split": "cold", "cutoff": 1}, "`split='time'`", "--split time"),
    ],
)
def test_errors_name_the_argument_or_the_flag(
    write, monkeypatch, content, options, argument, flag
):
    path = write(content)
    with pytest.raises(InputError, match=re.escape(argument)) as error:
        load_data(path, **options)
    assert " --" not in str(error.value)

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    monkeypatch.chdir(path.parent)
    monkeypatch.setattr(sys, "argv", ["pyg-mmrec", "train", str(path), *flags])
    with pytest.raises(SystemExit, match=f"^[^`]*{flag}[^`]*$"):
        main()
