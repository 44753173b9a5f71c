"""Print a requirements list derived from pyproject.toml: `python docker/requirements.py NAME`.

serving, trainer, gpu   What that image installs, before Factorline itself with --no-deps. An extra can only add to
                        the default dependencies, and the images need fewer, or another build of one.
build                   What building the wheel needs.
floors                  Every runtime dependency, pinned to the lowest version that pyproject.toml allows.
"""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
GPU_PLATFORM = "sys_platform == 'linux' and platform_machine == 'x86_64'"

EXTRAS = {"serving": ["fleet"], "trainer": ["fleet", "accurate"], "gpu": ["fleet", "accurate"]}
EXCLUDED_PACKAGES = {
    "serving": {"torch", "numba", "onnx", "onnxscript"},
    "trainer": set(),
    "gpu": {"faiss-cpu", "onnxruntime"},
}
# Each GPU build installs the same directory as its CPU build, so an image must have only one of the two.
ADDED_REQUIREMENTS = {
    "serving": [],
    "trainer": [],
    "gpu": [f"faiss-gpu>=1.15; {GPU_PLATFORM}", f"onnxruntime-gpu[cuda,cudnn]>=1.32; {GPU_PLATFORM}"],
}


def parse_package_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def list_image_requirements(image: str) -> list[str]:
    requirements = list(PYPROJECT["project"]["dependencies"])
    for extra in EXTRAS[image]:
        requirements += PYPROJECT["project"]["optional-dependencies"][extra]
    included = [line for line in requirements if parse_package_name(line) not in EXCLUDED_PACKAGES[image]]
    return included + ADDED_REQUIREMENTS[image]


def pin_to_floor(requirement: str) -> str:
    if ">=" not in requirement.partition(";")[0]:
        raise ValueError(f"The requirement {requirement!r} in pyproject.toml needs a lower bound (>=).")
    return requirement.replace(">=", "==", 1)


def list_requirements(name: str) -> list[str]:
    if name == "build":
        return PYPROJECT["build-system"]["requires"]
    if name == "floors":
        return [pin_to_floor(requirement) for requirement in list_image_requirements("trainer")]
    return list_image_requirements(name)


if __name__ == "__main__":
    print(*list_requirements(sys.argv[1]), sep="\n")
