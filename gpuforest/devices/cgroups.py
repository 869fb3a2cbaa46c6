"""The memory limits of Linux's control groups, which containers, systemd and Slurm set."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path

_SELF = "/proc/self"
_NO_LIMIT = 1 << 62  # version 1 writes a number above this
# For each version's file system: the file with the limit, and the counts of memory that the kernel cannot drop.
_FILES = {
    "cgroup2": ("memory.max", ("anon", "shmem")),
    "cgroup": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def _read(folder: str, name: str) -> str:
    """Even a small fit comes here dozens of times, and `Path.read_text` takes several times as long."""
    with open(f"{folder}/{name}", "rb", buffering=0) as file:
        return os.fsdecode(file.readall())


@functools.lru_cache(maxsize=1)
def _groups(process: str, memberships: str) -> list[tuple[str, str, bool]]:
    """The file system and folder of each visible group that holds the process, and whether it is the innermost."""
    own, groups = {}, []
    for line in memberships.splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in _read(process, "mountinfo").splitlines():
        mount, is_cgroup, rest = line.partition(" - cgroup")
        system = "cgroup2" if rest.startswith("2") else "cgroup"
        if is_cgroup and system in own and (system == "cgroup2" or "memory" in rest.split()[-1].split(",")):
            root, folder = mount.split()[3:5]
            inside = own[system].relative_to(root) if own[system].is_relative_to(root) else Path()
            groups += [(system, str(folder / group), group == inside) for group in (inside, *inside.parents)]
    return groups


def _room(system: str, folder: str, is_innermost: bool) -> float:
    """In version 1, the innermost group's counts also give the limit of any group that is out of sight."""
    limit_file, held = _FILES[system]
    try:
        limit = int(_read(folder, limit_file))
        words = _read(folder, "memory.stat").split() if limit < _NO_LIMIT or is_innermost else []
    except (OSError, ValueError):  # the group does not control memory, or its limit is "max"
        return math.inf
    counts = dict(zip(words[::2], words[1::2], strict=True))
    limit = min(limit, int(counts.get("hierarchical_memory_limit", limit)))
    return math.inf if limit > _NO_LIMIT else max(limit - sum(int(counts.get(name, 0)) for name in held), 0)


def free_bytes() -> float:
    """What this process can take before one of its groups is full. Infinite if none has a limit."""
    with contextlib.suppress(OSError):  # a kernel without control groups
        return min((_room(*group) for group in _groups(_SELF, _read(_SELF, "cgroup"))), default=math.inf)
    return math.inf
