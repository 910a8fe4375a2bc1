"""Resource limits that make real system calls fail."""

from contextlib import contextmanager

import pytest


@contextmanager
def limit_file_size(byte_count):
    """Writes past `byte_count` fail as on a full disk, with "File too large"."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
