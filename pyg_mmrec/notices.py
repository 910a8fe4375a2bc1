"""What a job reports while it runs, such as an approximation.

The messages go to the logger ``pyg_mmrec``. The library installs no handler.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("pyg_mmrec")
_captures: ContextVar[tuple[list[str], ...]] = ContextVar("captures", default=())


def log_notice(message: str, level: int = logging.INFO) -> None:
    """Logs `message`, but only once within :func:`capture_notices`."""
    missing = [notices for notices in _captures.get() if message not in notices]
    if len(missing) == len(_captures.get()):
        logger.log(level, message)
    for notices in missing:
        notices.append(message)


@contextmanager
def capture_notices() -> Iterator[list[str]]:
    """Yields a list that receives the notices of the block."""
    notices: list[str] = []
    token = _captures.set((*_captures.get(), notices))
    try:
        yield notices
    finally:
        _captures.reset(token)
