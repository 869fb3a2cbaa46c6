"""The memory limits of Linux's control groups, which containers, systemd and Slurm set."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

_SELF = Path("/proc/self")
_NO_LIMIT = 1 << 62  # version 1 writes a number above this
# For each version's file system: the file with the limit, and the counts of memory that the kernel cannot drop.
_FILES = {
    "cgroup2": ("memory.max", ("anon", "shmem")),
    "cgroup": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def _groups() -> Iterator[tuple[str, Path]]:
    """The file system and folder of this process's group, and of each visible group above it."""
    own = {}
    for line in (_SELF / "cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in (_SELF / "mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, is_cgroup, rest = line.partition(" - cgroup")
        system = "cgroup2" if rest.startswith("2") else "cgroup"
        if is_cgroup and system in own and (system == "cgroup2" or "memory" in rest.split()[-1].split(",")):
            root, folder = mount.split()[3:5]
            inside = own[system].relative_to(root) if own[system].is_relative_to(root) else Path()
            yield from ((system, folder / group) for group in (inside, *inside.parents))


def _room(system: str, folder: Path) -> float:
    limit_file, held = _FILES[system]
    try:
        limit = int((folder / limit_file).read_text())
        words = (folder / "memory.stat").read_text().split()
    except (OSError, ValueError):  # the group does not control memory, or its limit is "max"
        return math.inf
    counts = dict(zip(words[::2], words[1::2], strict=True))
    limit = min(limit, int(counts.get("hierarchical_memory_limit", limit)))  # also of groups that are out of sight
    return math.inf if limit > _NO_LIMIT else max(limit - sum(int(counts.get(name, 0)) for name in held), 0)


def free_bytes() -> float:
    """What this process can take before one of its groups is full. Infinite if none has a limit."""
    with contextlib.suppress(OSError):  # a kernel without control groups
        return min((_room(*group) for group in _groups()), default=math.inf)
    return math.inf
