"""CPU counts under the cgroup layouts of Docker, Kubernetes and systemd."""

import os
import subprocess
import sys

import pytest

from factorline import cpus

HOST_CPU_COUNT = 64
CGROUP_V1 = "4:memory:/docker/a\n3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a\n"


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _pid: set(range(HOST_CPU_COUNT)), raising=False)
    monkeypatch.setattr(cpus, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpus, "_CGROUP_MEMBERSHIP", tmp_path / "membership")

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    return write_files


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({}, HOST_CPU_COUNT),
        ({"membership": "0::/\n", "cpu.max": "max 100000\n"}, HOST_CPU_COUNT),
        ({"membership": "0::/\n", "cpu.max": "250000 100000\n"}, 3),
        ({"membership": "0::/\n", "cpu.max": "10000 100000\n"}, 1),
        ({"membership": "0::/\n", "cpu.max": "9900000 100000\n"}, HOST_CPU_COUNT),
        ({"membership": "0::/a/b\n", "a/cpu.max": "200000 100000\n", "a/b/cpu.max": "800000 100000\n"}, 2),
        ({"membership": CGROUP_V1, "cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 4),
        ({"membership": CGROUP_V1, "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "50000\n"}, HOST_CPU_COUNT),
    ],
)
def test_cpu_count_is_capped_by_the_quota(create_cgroups, files, expected_count):
    create_cgroups(files)
    assert cpus.get_cpu_count() == expected_count


@pytest.mark.parametrize(
    ("quota", "environment", "expected_value"),
    [("200000", {}, "2"), ("200000", {"OMP_NUM_THREADS": "5"}, "5"), ("max", {}, None)],
)
def test_native_threads_follow_the_quota(create_cgroups, monkeypatch, quota, environment, expected_value):
    create_cgroups({"membership": "0::/\n", "cpu.max": f"{quota} 100000\n"})
    monkeypatch.setattr(os, "environ", dict(environment))
    cpus.limit_native_threads()
    assert os.environ.get("OMP_NUM_THREADS") == expected_value


def test_the_command_line_limits_threads_before_numpy_is_imported():
    script = """
import os
from factorline import cpus
cpus._read_cgroup_quotas = lambda: [1]
os.environ.pop("OMP_NUM_THREADS", None)
os.environ.pop("OPENBLAS_NUM_THREADS", None)
from factorline_cli.main import app
app(["--help"], standalone_mode=False)
import faiss, threadpoolctl
print(max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "1"
