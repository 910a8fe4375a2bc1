import sys
import warnings

import pytest

from pyg_mmrec.cli import main


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Runs a command in this process, and returns its exit code or message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # Restores.

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["pyg-mmrec", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run
