"""Install the locked version of torch's CPU build into the interpreter that runs this script.

On Linux, PyPI's torch depends on several GB of CUDA libraries. `make install` and the `trainer` image run this first,
so that the following `pip install` finds torch present. If no CPU build is available, that command takes PyPI's.

    python docker/install_torch.py [--ignore-gpu]

TORCH_INDEX replaces the URL of PyTorch's package index.
"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

LOCK_FILE = Path(__file__).parents[1] / "constraints.txt"
DEFAULT_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"


def read_locked_version() -> str:
    (version,) = re.findall(r"^torch==(\S+)", LOCK_FILE.read_text(encoding="utf-8"), re.MULTILINE)
    return version


def is_installed(version: str) -> bool:
    """Whether any build of torch `version` is installed. A build that the user chose is never replaced."""
    return any(installed.version.partition("+")[0] == version for installed in distributions(name="torch"))


def has_nvidia_gpu() -> bool:
    """The driver's tools can be installed without a GPU, so `nvidia-smi` must list one."""
    if not shutil.which("nvidia-smi"):
        return False
    result = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True)
    return result.returncode == 0 and result.stdout.startswith("GPU ")


def install_cpu_build(version: str) -> bool:
    """Try pip's configured sources, such as a mirror or a wheel directory, and then PyTorch's index."""
    command = [sys.executable, "-m", "pip", "install", "--no-deps", f"torch=={version}+cpu"]
    # PyPI has no local versions, so this attempt fails by default and its error is not shown.
    if subprocess.run(command, stderr=subprocess.DEVNULL).returncode == 0:
        return True
    index_url = os.environ.get("TORCH_INDEX") or DEFAULT_TORCH_INDEX
    return subprocess.run([*command, "--index-url", index_url, "--retries", "1", "--timeout", "20"]).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description="Install the locked version of torch's CPU build.")
    parser.add_argument("--ignore-gpu", action="store_true", help="install it even if this machine has an NVIDIA GPU")
    arguments = parser.parse_args()
    version = read_locked_version()
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        sys.exit(
            f"torch {version} has no wheel for macOS on x86_64. On Apple silicon, use an arm64 Python and not one "
            "that runs under Rosetta. On an Intel Mac, use the Docker image."
        )
    if sys.platform != "linux" or is_installed(version):
        return
    if not arguments.ignore_gpu and has_nvidia_gpu():
        return
    if not install_cpu_build(version):
        print(
            f"torch {version}+cpu is not available. Continuing with PyPI's build, which also runs on a CPU but "
            "downloads several GB of CUDA libraries. Set TORCH_INDEX to an index that has the CPU build to avoid that.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
