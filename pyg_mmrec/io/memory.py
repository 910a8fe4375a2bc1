"""The memory that this process may use, and has used."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller, which is "" in cgroup v2. It also names the hierarchy's directory.
_CGROUP_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def get_memory_limit() -> int:
    """The machine's memory in bytes, or the lowest cgroup limit on this process."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limits()])


def _read_cgroup_limits() -> Iterator[int]:
    """The limits of this process's cgroups and of their ancestors."""
    groups = dict.fromkeys(_CGROUP_LIMITS, "/")
    with suppress(OSError, ValueError):
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), group)
    for controller, name in _CGROUP_LIMITS.items():
        path = Path(groups[controller].lstrip("/"))
        for ancestor in path, *path.parents:
            with suppress(OSError, ValueError):  # Not mounted here, or "max".
                yield int((_CGROUP_ROOT / controller / ancestor / name).read_text())


def get_peak_memory_mb() -> int:
    """The most main memory that this process has held."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset >> 20
    # Preferred, since on Linux `ru_maxrss` includes the parent's peak. Other systems
    # and some sandboxes lack the file or its VmHWM line.
    with suppress(OSError, IndexError, ValueError):
        status = Path("/proc/self/status").read_bytes()
        return int(status.partition(b"VmHWM:")[2].split()[0]) >> 10
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)  # Bytes, or KiB.
