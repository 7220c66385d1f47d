"""Read the CPU and memory limits that Linux control groups (version 1 or 2) put on this process."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path


@cache
def read_cpu_quota(root: Path = Path("/")) -> float:
    """Return the lowest CPU quota of the process's cgroups in cores, or infinity if there is none.

    `root` is the directory that contains proc/ and sys/.
    """
    min_cores = math.inf
    for directory in _iter_cgroup_directories("cpu", root):
        quota_and_period = _read_text(directory / "cpu.max")
        if not quota_and_period:  # Version 1 has a file for each number.
            quota_text = _read_text(directory / "cpu.cfs_quota_us")
            period_text = _read_text(directory / "cpu.cfs_period_us")
            quota_and_period = f"{quota_text} {period_text}"
        try:
            quota, period = map(int, quota_and_period.split())
        except ValueError:  # The files are absent, or the quota is "max".
            continue
        if quota > 0:
            min_cores = min(min_cores, quota / period)
    return min_cores


@cache
def read_memory_quota(root: Path = Path("/")) -> float:
    """Return the lowest memory limit of the process's cgroups in bytes, or infinity if there is none.

    `root` is the directory that contains proc/ and sys/.
    """
    min_bytes = math.inf
    for directory in _iter_cgroup_directories("memory", root):
        for file_name in ("memory.max", "memory.limit_in_bytes"):
            limit_text = _read_text(directory / file_name)
            if limit_text.isdecimal():
                min_bytes = min(min_bytes, int(limit_text))
    return min_bytes


def _iter_cgroup_directories(controller: str, root: Path) -> Iterator[Path]:
    """Yield the directories of the process's cgroup for `controller` and of its ancestors, whose limits all apply."""
    cgroup_by_controller = {}
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controller_names, cgroup_path = line.split(":", 2)
        for name in controller_names.split(","):
            cgroup_by_controller[name] = Path(cgroup_path)

    yield root / "sys/fs/cgroup"
    for line in _read_text(root / "proc/self/mountinfo").splitlines():
        mount_fields, _, filesystem_fields = line.partition(" - ")
        if filesystem_fields.startswith("cgroup2 "):
            cgroup = cgroup_by_controller.get("")  # Version 2 has one hierarchy, listed without a controller.
        elif filesystem_fields.startswith("cgroup") and controller in filesystem_fields.split()[-1].split(","):
            cgroup = cgroup_by_controller.get(controller)
        else:
            continue
        if cgroup is None:
            continue
        mounted_subtree, mount_point = mount_fields.split()[3:5]  # A container may see only a subtree.
        relative_path = cgroup.relative_to(mounted_subtree) if cgroup.is_relative_to(mounted_subtree) else Path()
        for ancestor in (relative_path, *relative_path.parents):
            yield root / mount_point.lstrip("/") / ancestor


def _read_text(path: Path) -> str:
    """Return the stripped content of `path`, or an empty string if it cannot be read."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
