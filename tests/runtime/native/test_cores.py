"""Containers' quotas, on made-up trees of /proc and /sys."""

import pytest

from cldnnrt.native import system
from cldnnrt.native.cores import usable_cores

V2 = "30 25 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 25 0:27 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
32 25 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw shared:9 master:2 - cgroup cgroup rw,cpu,cpuacct"""


def v1(folder, quota, controller="cpu,cpuacct"):
    return {
        f"{controller}/{folder}/cpu.cfs_quota_us": f"{quota}\n",
        f"{controller}/{folder}/cpu.cfs_period_us": "100000\n",
    }


CASES = {
    "v2 in a namespace": (3, "0::/", V2, "/", {"cpu.max": "300000 100000\n"}),
    "a part of a core counts": (2, "0::/", V2, "/", {"cpu.max": "150000 100000\n"}),
    "less than a core": (1, "0::/", V2, "/", {"cpu.max": "1000 100000\n"}),
    "more than the affinity": (16, "0::/", V2, "/", {"cpu.max": "6400000 100000\n"}),
    "v2 without a quota": (16, "0::/", V2, "/", {"cpu.max": "max 100000\n"}),
    "a parent's": (4, "0::/a/b", V2, "/", {"a/cpu.max": "200000 50000", "a/b/cpu.max": "800000 100000"}),
    "not a sibling's": (16, "0::/a", V2, "/", {"b/cpu.max": "100000 100000"}),
    "a colon in the path": (2, "0::/a:b", V2, "/", {"a:b/cpu.max": "200000 100000"}),
    "v1": (5, "3:cpuset:/\n2:cpu,cpuacct:/a", V1, "/", v1("a", 500000) | v1(".", 100000, "cpuset")),
    "v1 without a quota": (16, "2:cpu,cpuacct:/a", V1, "/", v1("a", -1)),
    "v1 mounted at its own group": (2, "2:cpu,cpuacct:/docker/1f", V1, "/docker/1f", v1(".", 200000)),
    "both versions": (6, "2:cpu,cpuacct:/\n0::/", f"{V2}\n{V1}", "/", v1(".", 600000)),
    "nonsense in a quota": (16, "0::/", V2, "/", {"cpu.max": "100000 0"}),
    "nonsense in the mounts": (16, "0::/", "what", "/", {"cpu.max": "100000 100000"}),
}


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(system, "allowed_cores", lambda: 16)


@pytest.mark.parametrize("case", CASES)
def test_the_tightest_quota_counts(case, tmp_path):
    cores, groups, mounts, top, quotas = CASES[case]
    files = {"proc/self/cgroup": f"{groups}\n", "proc/self/mountinfo": mounts.format(top=top) + "\n"}
    for name, text in (files | {f"sys/fs/cgroup/{name}": text for name, text in quotas.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


def test_a_system_without_control_groups_goes_by_the_affinity(tmp_path):
    assert usable_cores(tmp_path) == 16
