import gzip

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a new file, gzipped if its name says so."""

    def write_file(content, name="a.csv"):
        content = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return path

    return write_file
