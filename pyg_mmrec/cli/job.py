"""A training command, alone or as one of the ranks that ``torchrun`` started."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from pyg_mmrec.cli.options import make_run_path


@contextmanager
def start_job(out: Path | None, name: str) -> Iterator[Path]:
    """Yields the run's directory. Only rank 0 prints, except for errors."""
    from pyg_mmrec.utils import shared_job

    with (
        shared_job() as group,
        redirect_stdout(io.StringIO()) if group.rank else nullcontext(),
    ):
        yield group.broadcast_from_rank_zero(out or make_run_path(name))
