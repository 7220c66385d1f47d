"""Reading CPU and memory quotas from simulated cgroup files."""

import math

import pytest

from ibl_cli.runtime.cgroups import read_cpu_quota, read_memory_quota

VERSION_2_MOUNTS = "1 0 0:1 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw"
VERSION_1_MOUNTS = """1 0 0:1 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct
2 0 0:2 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory"""


@pytest.mark.parametrize(
    ("mounts", "memberships", "files", "expected"),
    [
        ("", "", {}, (math.inf, math.inf)),
        (VERSION_2_MOUNTS, "0::/", {"cpu.max": "200000 100000", "memory.max": "max"}, (2, math.inf)),
        (
            VERSION_2_MOUNTS,
            "0::/a/b",
            {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/memory.max": "9", "a/b/memory.max": "7"},
            (0.5, 7),
        ),
        (
            VERSION_1_MOUNTS,
            "3:cpu,cpuacct:/docker/a/job\n2:memory:/docker/a/job",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "5",
                "memory/job/memory.limit_in_bytes": "9223372036854771712",
            },
            (1.5, 5),
        ),
    ],
)
def test_lowest_quota_applies(tmp_path, mounts, memberships, files, expected):
    text_by_path = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    text_by_path |= {"proc/self/mountinfo": mounts, "proc/self/cgroup": memberships}
    for path, text in text_by_path.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert (read_cpu_quota(tmp_path), read_memory_quota(tmp_path)) == expected
