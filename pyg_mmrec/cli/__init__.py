"""The command line. Commands import torch only when they run, so help is quick."""

import sys
from typing import Annotated, Any

import typer

from pyg_mmrec.cli import serve
from pyg_mmrec.cli.help import Command, Group
from pyg_mmrec.cli.messages import print_messages, translate_arguments
from pyg_mmrec.cli.pretrain import pretrain
from pyg_mmrec.cli.train import train
from pyg_mmrec.cli.tune import tune
from pyg_mmrec.errors import DivergenceError, InputError
from pyg_mmrec.version import __version__

app = typer.Typer(
    cls=Group,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command(cls=Command)(train)
app.command(cls=Command)(pretrain)
app.command(cls=Command)(tune)
for command in serve.recommend, serve.similar:
    app.command(cls=serve.ManyIds)(command)
for other in serve.evaluate, serve.add, serve.export, serve.report:
    app.command(cls=Command)(other)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"pyg-mmrec {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Print the version and exit.",
        ),
    ] = False,
) -> None:
    """Multimodal recommendation on PyTorch Geometric."""


def main() -> None:
    command: Any = typer.main.get_command(app)
    subcommand = command.commands.get(sys.argv[1] if len(sys.argv) > 1 else "", command)
    flags = {flag for p in subcommand.params for flag in (*p.opts, *p.secondary_opts)}
    try:
        with print_messages(flags):
            command(prog_name="pyg-mmrec")
    except (InputError, DivergenceError, OSError) as error:
        sys.exit(f"error: {translate_arguments(str(error), flags)}")
