"""The operations that free space work on a file system that has none left: a small tmpfs in a mount namespace."""

import subprocess
import sys
from pathlib import Path

import pytest

MOUNT_COMMAND = 'mount -t tmpfs -o size=48m none "$0" && exec "$@"'


@pytest.mark.parametrize("scenario", ["commands", "routes"])
def test_prune_forget_and_delete_free_space(tmp_path, scenario):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    prefix = ["sh", "-c", 'exec unshare -rm sh -c "$@"', "sh", MOUNT_COMMAND, mount_point]
    if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("This system does not allow a tmpfs in a user namespace.")
    command = [*prefix, sys.executable, "-m", "lifecycle.full_disk", scenario, mount_point]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
