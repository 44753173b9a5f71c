"""Load a trained Factorline version and query it, without torch or a web server."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

if TYPE_CHECKING:  # Importing the package stays cheap, and `load` imports only the modules of one task.
    from factorline.tasks.label.labeller import Labeller
    from factorline.tasks.predict.predictor import Predictor
    from factorline.tasks.recommend.recommender import Recommender


@overload
def load(folder: str | PathLike[str], verify: bool = ..., device: str = ..., *, task: Literal["label"]) -> Labeller: ...
@overload
def load(
    folder: str | PathLike[str], verify: bool = ..., device: str = ..., *, task: Literal["recommend"]
) -> Recommender: ...
@overload
def load(
    folder: str | PathLike[str], verify: bool = ..., device: str = ..., *, task: Literal["predict"]
) -> Predictor: ...
@overload
def load(
    folder: str | PathLike[str], verify: bool = ..., device: str = ..., *, task: str | None = ...
) -> Labeller | Recommender | Predictor: ...
def load(
    folder: str | PathLike[str], verify: bool = True, device: str = "auto", *, task: str | None = None
) -> Labeller | Recommender | Predictor:
    """Load a version as the model class of its task.

    Args:
        folder: The version's directory.
        verify: Whether to check each file's checksum, and not only its size.
        device: `cpu`, `cuda`, or `auto`, which searches on a GPU if FAISS has one and does the rest on the CPU.
        task: The expected task. It narrows the return type, and a version of another task raises `InputError`.
    """
    from factorline.artifacts.directory import VersionDirectory
    from factorline.errors import InputError, VersionError

    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"The device is auto, cpu or cuda, not {device!r}.")
    if device == "cuda":
        from factorline.retrieval.index import require_gpu

        require_gpu()
    version = VersionDirectory(Path(folder), device)
    manifest = version.read_manifest(verify)
    stored_task = manifest.get("task")
    if task is not None and stored_task != task:
        raise InputError(f"The version folder {version.path.name} is for the task {stored_task!r}, not {task!r}.")
    model_class = import_model_class(stored_task)
    if model_class is None:
        raise VersionError(f"The version folder {version.path.name} is for a task that this release lacks. Upgrade.")
    return model_class(version, manifest)


def import_model_class(task: str | None) -> type[Labeller | Recommender | Predictor] | None:
    if task == "label":
        from factorline.tasks.label.labeller import Labeller

        return Labeller
    if task == "recommend":
        from factorline.tasks.recommend.recommender import Recommender

        return Recommender
    if task == "predict":
        from factorline.tasks.predict.predictor import Predictor

        return Predictor
    return None
