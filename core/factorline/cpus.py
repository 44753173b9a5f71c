"""Count the CPUs that this process may use. `os.cpu_count()` reports the host's, even in a container with a limit."""

import math
import os
from pathlib import Path, PurePosixPath

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_cpu_count() -> int:
    """The number of CPUs in the affinity mask, capped by the cgroup CPU quotas, rounded up."""
    return min([_get_affinity_count(), *_read_cgroup_quotas()])


def limit_native_threads() -> None:
    """Apply a cgroup quota to OpenMP and BLAS, here and in child processes. Call it before importing NumPy.

    Those libraries size their thread pools by the affinity mask alone. An existing OMP_NUM_THREADS is kept.
    """
    cpu_count = get_cpu_count()
    if cpu_count < _get_affinity_count():
        os.environ.setdefault("OMP_NUM_THREADS", str(cpu_count))


def _get_affinity_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _read_cgroup_quotas() -> list[int]:
    """The quotas, in CPUs, of this process's cgroups and their ancestors. A container sees its own at the root."""
    try:
        memberships = _CGROUP_MEMBERSHIP.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    except OSError:
        return []
    quotas = []
    for membership in memberships:
        _, controllers, cgroup_path = membership.split(":", 2)
        if not controllers:  # cgroup v2
            mount_point = _CGROUP_ROOT
            file_names = ["cpu.max"]
        elif "cpu" in controllers.split(","):  # cgroup v1
            mount_point = _CGROUP_ROOT / "cpu"
            file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        cgroup = PurePosixPath(cgroup_path.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            quota = _read_quota(mount_point / ancestor, file_names)
            if quota is not None:
                quotas.append(quota)
    return quotas


def _read_quota(directory: Path, file_names: list[str]) -> int | None:
    """The files hold a quota and a period in microseconds. Without a limit, the quota is `max` or -1."""
    try:
        content = " ".join((directory / name).read_text(encoding="ascii") for name in file_names)
    except OSError:
        return None
    quota, period = content.split()
    if not quota.isdigit():
        return None
    return math.ceil(int(quota) / int(period))
