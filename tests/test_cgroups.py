"""The memory limit of a container or a Slurm job is seen, in either version of control groups."""

import math
import sys

import pytest

from gpuforest.devices import cgroups
from gpuforest.devices.cpu import host_free_bytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
UNLIMITED = 9223372036854771712


def version_1(limit, used=0, inherited=UNLIMITED):
    stat = f"cache 900\nrss 1\nhierarchical_memory_limit {inherited}\ntotal_rss {used}\ntotal_shmem 0\n"
    return {"memory.limit_in_bytes": f"{limit}\n", "memory.stat": stat}


def version_2(limit, used=0, shared=0):
    return {"memory.max": f"{limit}\n", "memory.stat": f"anon {used}\nfile 900\nshmem {shared}\n"}


@pytest.mark.parametrize(
    ("own", "root", "groups", "free"),
    [
        ("0::/", "/", {"v2": version_2(1000, 100, 50)}, 850),
        ("0::/", "/", {"v2": version_2(1000, 1100)}, 0),
        ("0::/job/step", "/", {"v2/job": version_2(1000, 700), "v2/job/step": version_2(500, 100)}, 300),
        ("0::/job/step", "/", {"v2/job/step": version_2("max"), "v2/other": version_2(5)}, math.inf),
        ("4:memory:/slurm/job\n0::/", "/", {"v1": version_1(UNLIMITED), "v1/slurm/job": version_1(1000, 100)}, 900),
        ("3:cpu:/other\n4:memory:/docker/a", "/docker/a", {"v1": version_1(1000), "cpu": version_1(5)}, 1000),
        ("4:memory:/docker/a/job", "/docker/a", {"v1": version_1(1000), "v1/job": version_1(400)}, 400),
        ("4:memory:/", "/", {"v1": version_1(UNLIMITED, 100, inherited=1000)}, 900),
        ("4:memory:/", "/", {"v1": version_1(UNLIMITED)}, math.inf),
        ("", "/", {}, math.inf),
    ],
)
def test_the_tightest_group_counts(own, root, groups, free, tmp_path, monkeypatch):
    kinds = {
        "cpu": "cgroup cgroup rw,cpu",
        "v1": "cgroup cgroup rw,memory",
        "v2": "cgroup2 cgroup2 rw",
        "": "ext4 a rw",
    }
    mounts = "".join(f"30 25 0:26 {root} {tmp_path / name} rw shared:4 - {kind}\n" for name, kind in kinds.items())
    for folder, files in {**groups, "self": {"cgroup": own, "mountinfo": mounts}}.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / folder / name).write_text(text)
    monkeypatch.setattr(cgroups, "_SELF", str(tmp_path / "self"))

    assert cgroups.free_bytes() == free
    assert host_free_bytes() == free or free == math.inf
