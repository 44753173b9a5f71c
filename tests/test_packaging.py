"""The lock file, the images' requirement lists, and the choice of torch's build."""

import os
import runpy
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pip
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
list_requirements = runpy.run_path(str(ROOT / "docker/requirements.py"))["list_requirements"]


def read_locked_versions():
    """The versions for this platform, by package name."""
    versions = {}
    for line in (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            continue
        requirement = Requirement(line)
        (specifier,) = requirement.specifier
        assert specifier.operator == "==" and "+" not in specifier.version, f"Not a pin that PyPI can satisfy: {line}"
        if not requirement.marker or requirement.marker.evaluate():
            versions[canonicalize_name(requirement.name)] = specifier.version
    return versions


def test_lock_file_satisfies_every_declared_requirement():
    locked_versions = read_locked_versions()
    lines = [*PROJECT["dependencies"], *list_requirements("build"), *list_requirements("gpu")]
    for extra in PROJECT["optional-dependencies"].values():
        lines += extra
    for requirement in map(Requirement, lines):
        if requirement.name == PROJECT["name"] or (requirement.marker and not requirement.marker.evaluate()):
            continue
        version = locked_versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"constraints.txt lacks {requirement}. Run `make lock`."


@pytest.mark.parametrize(
    ("image", "expected_names"),
    [("serving", ["onnxruntime"]), ("trainer", ["onnxruntime"]), ("gpu", ["onnxruntime-gpu"])],
)
def test_each_image_gets_one_build_of_onnxruntime(image, expected_names):
    names = [Requirement(line).name for line in list_requirements(image)]
    assert [name for name in names if name.startswith("onnxruntime")] == expected_names


def test_serving_requirements_exclude_tokenizers_1():
    requirements = {requirement.name: requirement for requirement in map(Requirement, list_requirements("serving"))}
    assert "1.0.0" not in requirements["tokenizers"].specifier


def write_torch_index(index_directory, version):
    """Write a package index whose only file is an empty wheel of torch `version`."""
    wheel_name = f"torch-{version}-py3-none-any.whl"
    (index_directory / "torch").mkdir(parents=True)
    (index_directory / "torch/index.html").write_text(f'<!DOCTYPE html><a href="{wheel_name}">{wheel_name}</a>')
    with zipfile.ZipFile(index_directory / "torch" / wheel_name, "w") as wheel:
        wheel.writestr(
            f"torch-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
        )
        wheel.writestr(f"torch-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"torch-{version}.dist-info/RECORD", "")


@pytest.mark.skipif(sys.platform != "linux", reason="PyPI's torch depends on CUDA only on Linux.")
@pytest.mark.parametrize(
    ("nvidia_smi", "options", "has_torch_index", "expects_cpu_build"),
    [
        pytest.param(None, [], True, True, id="no-driver"),
        pytest.param("echo No devices found.; exit 6", [], True, True, id="driver-without-gpu"),
        pytest.param("echo GPU 0: NVIDIA H100", [], True, False, id="gpu"),
        pytest.param("echo GPU 0: NVIDIA H100", ["--ignore-gpu"], True, True, id="trainer-image"),
        pytest.param(None, [], False, False, id="only-pypi"),
    ],
)
def test_cpu_build_of_torch_is_installed_without_a_gpu(
    nvidia_smi, options, has_torch_index, expects_cpu_build, tmp_path
):
    version = read_locked_versions()["torch"]
    write_torch_index(tmp_path / "pypi", version)
    if has_torch_index:
        write_torch_index(tmp_path / "pytorch", f"{version}+cpu")
    venv.create(tmp_path / "venv", symlinks=True)
    (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (site_packages / "pip").symlink_to(Path(pip.__file__).parent)  # Quicker than ensurepip.
    if nvidia_smi:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {
        "PATH": str(tmp_path),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_INDEX_URL": (tmp_path / "pypi").as_uri(),
        "TORCH_INDEX": (tmp_path / "pytorch").as_uri(),
    }

    command = [tmp_path / "venv/bin/python", ROOT / "docker/install_torch.py", *options]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    expected_packages = [f"torch-{version}+cpu.dist-info"] if expects_cpu_build else []
    assert [path.name for path in site_packages.glob("torch-*")] == expected_packages
    assert ("Continuing with PyPI's build" in result.stderr) == (not has_torch_index)
