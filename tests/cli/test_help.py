import pytest
from typer.testing import CliRunner

from pyg_mmrec import __version__
from pyg_mmrec.cli import app

COMMANDS = [[], *([command.callback.__name__] for command in app.registered_commands)]


def test_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"pyg-mmrec {__version__}\n")


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_switches_have_no_value_type(command):
    output = CliRunner().invoke(app, [*command, "--help"]).output
    assert "Show this message" in output
    assert "<bool>" not in output
