"""Prints the library's messages, with flags in place of Python's argument names."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pyg_mmrec.notices import logger

# The library writes an argument as `name`, `name=value` or `columns={'role': value}`.
_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]*))?`")
_COLUMN = re.compile(r"""['"](\w+)['"]: *([^,}]+)""")


def translate_arguments(message: str, flags: Collection[str]) -> str:
    """Replaces each Python argument in `message` that is one of `flags`."""

    def replace_argument(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2]
        if name == "columns" and (columns := _COLUMN.findall(value or "")):
            return " ".join(f"--{role}-column {x.strip('\'"')}" for role, x in columns)
        flag = f"--no-{name}" if value == "False" else f"--{name}"
        if flag not in flags:
            return match[0]
        return (
            flag if value in (None, "True", "False") else f"{flag} {value.strip('\'"')}"
        )

    return _ARGUMENT.sub(replace_argument, message)


class _NoticeHandler(logging.Handler):
    def __init__(self, flags: Collection[str]) -> None:
        super().__init__()
        self.flags = flags

    def emit(self, record: logging.LogRecord) -> None:
        if os.environ.get("RANK", "0") == "0":  # Log only on rank 0.
            # A progress bar replaces `sys.stderr`, to keep lines above itself.
            print(translate_arguments(self.format(record), self.flags), file=sys.stderr)


@contextmanager
def print_messages(flags: Collection[str]) -> Iterator[None]:
    """Prints notices and warnings as single lines on standard error."""
    handler, level, format_warning = (
        _NoticeHandler(flags),
        logger.level,
        warnings.formatwarning,
    )
    warnings.formatwarning = lambda message, *_, **__: (
        f"warning: {translate_arguments(str(message), flags)}\n"
    )
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        warnings.formatwarning = format_warning
        logger.removeHandler(handler)
        logger.setLevel(level)
