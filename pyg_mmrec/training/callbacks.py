"""What is called with the :class:`History` after each epoch."""

import csv
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from pyg_mmrec.errors import InputError
from pyg_mmrec.io.storage import write_atomically
from pyg_mmrec.training.history import History

type Callback = Callable[[History], object]


class CSVLogger:
    """Replaces the file `path` with a table that has one row for each epoch so far."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def __call__(self, history: History) -> None:
        epochs = range(1, len(history.losses) + 1)
        rows = [{"epoch": epoch} | history.get_epoch_values(epoch) for epoch in epochs]
        with (
            write_atomically(self.path) as path,
            path.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.DictWriter(file, {name: None for row in rows for name in row})
            writer.writeheader()
            writer.writerows(rows)


class TensorBoardLogger:
    """Writes each epoch's values as scalars to `directory`. It needs TensorBoard."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise InputError(
                "TensorBoardLogger needs pyg_mmrec's extra 'tensorboard'"
            ) from error
        self.writer = SummaryWriter(str(Path(directory).expanduser()))

    def __call__(self, history: History) -> None:
        epoch = len(history.losses)
        for name, value in history.get_epoch_values(epoch).items():
            self.writer.add_scalar(name, value, epoch)
        self.writer.flush()


@contextmanager
def show_progress_bar(label: str, epochs: int) -> Iterator[Callback]:
    """Yields the callback that advances a bar on standard error."""
    columns = BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(label, *columns, "{task.description}", console=console) as bar:
        task = bar.add_task("", total=epochs)

        def update_bar(history: History) -> None:
            epoch = len(history.losses)
            values = history.get_epoch_values(epoch).items()
            parts = [f"{name} {x:.4f}" for name, x in values if name.startswith("loss")]
            if best := history.best_epoch:
                parts.append(
                    f"val {history.monitor} {history.scores[best]:.4f} at {best}"
                )
            bar.update(task, completed=epoch, description=escape(", ".join(parts)))

        yield update_bar
