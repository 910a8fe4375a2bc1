"""The walk along paths of named graphs, for any kind of array."""

from collections.abc import Callable, Sequence


def walk_paths[T](
    start: T, paths: Sequence[Sequence[str]], apply_hop: Callable[[str, T], T]
) -> list[T]:
    """The signal at the end of each path. A common prefix is computed once."""
    signals: dict[tuple[str, ...], T] = {(): start}
    for path in map(tuple, paths):
        for index, name in enumerate(path):
            if path[: index + 1] not in signals:
                signals[path[: index + 1]] = apply_hop(name, signals[path[:index]])
    return [signals[tuple(path)] for path in paths]
