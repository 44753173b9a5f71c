"""Copies of a version outside a home: a temporary one that lasts as long as its model, and a permanent one."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

from factorline.artifacts.directory import require_new_path
from factorline.artifacts.disk import sync_to_disk


class TemporaryVersion:
    """An unused `path` for a version, which is deleted when this object is garbage-collected or Python exits."""

    def __init__(self) -> None:
        parent_directory = Path(tempfile.mkdtemp(prefix="factorline-"))
        self.path = parent_directory / "version"
        weakref.finalize(self, _remove_directory, parent_directory, os.getpid())


def copy_version(source: Path, destination: Path) -> None:
    """Copy the version directory `source` to the new path `destination`, which appears complete or not at all."""
    require_new_path(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{destination.name}-", dir=destination.parent) as temporary_directory:
        draft_path = shutil.copytree(source, Path(temporary_directory, "version"))
        for path in (*draft_path.iterdir(), draft_path):
            sync_to_disk(path)
        draft_path.rename(destination)
    sync_to_disk(destination.parent)


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked child inherits the finalizer, and its parent still needs the files.
        shutil.rmtree(directory, ignore_errors=True)
