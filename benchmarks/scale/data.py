"""Synthetic data directories, each written once."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from pyg_mmrec.datasets import write_power_law

_CACHE_DIRECTORY = Path("runs/benchmarks/synthetic")


def get_data_shape(num_items):
    return 2 * num_items, num_items, 20 * num_items


@contextmanager
def prepare_directories(bench, shape, widths=(128, 128)):
    """Yields the data's directory, which may be the user's, and a temporary one."""
    _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_CACHE_DIRECTORY) as temporary:
        directory = bench.user_data_path or _CACHE_DIRECTORY / "-".join(
            map(str, (*shape, *widths))
        )
        if not directory.exists():
            named = dict(zip(("image", "text"), widths, strict=True))
            write_power_law(Path(temporary, "partial"), *shape, named).rename(directory)
        yield directory, Path(temporary)
