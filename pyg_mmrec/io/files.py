"""Finding and opening files, and naming them in errors."""

import bz2
import csv
import gzip
import io
import lzma
import mmap
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

import pandas as pd
import pyarrow as pa

from pyg_mmrec.errors import InputError

type PathLike = str | os.PathLike[str]
type Source = PathLike | pd.DataFrame
type Text = bytes | mmap.mmap
MAX_TEXT_BYTES = 2 << 30
NOT_UTF8 = "not UTF-8 text: name its encoding, as in `encoding='cp1252'`"


def to_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def get_cache_directory() -> Path:
    """``PYG_MMREC_CACHE``, or ``pyg_mmrec`` in the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pyg_mmrec")
    return to_path(os.environ.get("PYG_MMREC_CACHE") or default)


def get_name(source: Source) -> str:
    return "the frame" if isinstance(source, pd.DataFrame) else str(source)


def get_suffix(source: Source) -> str:
    """The format's suffix, also of a compressed file. A frame has none."""
    if isinstance(source, pd.DataFrame):
        return ""
    path = to_path(source)
    if path.suffix.lower() == ".zip":
        with ZipFile(path) as archive:
            path = Path(_find_only_member(archive))
    elif is_compressed(path):
        path = path.with_suffix("")
    return path.suffix.lower()


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in DECOMPRESSORS


def open_bytes(path: Path) -> BinaryIO:
    opener = DECOMPRESSORS.get(path.suffix.lower())
    return opener(path) if opener else path.open("rb")


def open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    """Opens `path` with `encoding`, by default UTF-8, and keeps its line ends."""
    file = open_bytes(path)
    try:
        return io.TextIOWrapper(file, encoding or "utf-8", newline="")
    except LookupError:
        file.close()
        raise InputError(f"`encoding={encoding!r}` is not a text encoding") from None


def read_text(path: Path, encoding: str | None) -> Text:
    """The content as UTF-8. A plain file that needs no decoding is memory-mapped."""
    text: Text
    if encoding is not None:
        with open_text(path, encoding) as decoded:
            text = decoded.read(MAX_TEXT_BYTES + 1).encode()
    else:
        with open_bytes(path) as file:
            if path.stat().st_size and not is_compressed(path):
                text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            else:
                text = file.read(MAX_TEXT_BYTES + 1)
    if len(text) > MAX_TEXT_BYTES:
        limit = MAX_TEXT_BYTES >> 30
        raise InputError(f"more than {limit} GiB of text: save it as Parquet")
    return text


def _find_only_member(archive: ZipFile) -> str:
    names = [member.filename for member in archive.infolist() if not member.is_dir()]
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(names) != 1:
        raise InputError(f"expected one file in the archive, found {names[:5]}")
    return names[0]


def _open_zip(path: Path) -> Any:
    with ZipFile(path) as archive:  # The open member keeps the file open.
        try:
            return archive.open(_find_only_member(archive))
        except RuntimeError as error:  # A password, or an unsupported method.
            raise InputError(str(error)) from error


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, "zstd")),
    ".zip": _open_zip,
}


def list_files(directory: Path, *endings: str) -> list[Path]:
    """Matches in any letter case, except hidden files such as macOS's ``._NAME``."""
    with wrap_file_errors(directory):
        found = (p for p in directory.iterdir() if p.name.lower().endswith(endings))
        return sorted(p for p in found if not p.name.startswith("."))


@contextmanager
def wrap_file_errors(source: Source) -> Iterator[None]:
    """Converts a read or parse error to a one-line error that names `source`."""
    name = get_name(source)
    try:
        yield
    except UnicodeDecodeError as error:
        cause = f"not {error.encoding} text ({error.reason}): check `encoding`"
        cause = NOT_UTF8 if error.encoding == "utf-8" else cause
        raise InputError(f"{name}: {cause}") from error
    except JSONDecodeError as error:
        raise InputError(f"{name}: not valid JSON ({error})") from error
    except FileNotFoundError as error:
        raise InputError(f"{name}: no such file or directory") from error
    except OSError as error:
        cause = to_single_line(error.strerror or error)
        raise InputError(f"{name}: {cause}") from error
    except (
        ValueError,
        EOFError,
        BadZipFile,
        csv.Error,
        lzma.LZMAError,
        zlib.error,
        pa.ArrowException,
    ) as error:
        raise InputError(f"{name}: {to_single_line(error)}") from error


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def to_single_line(error: object) -> str:
    return " ".join(str(error).split())
