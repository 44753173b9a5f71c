"""Persistent files in a directory: the home itself, or a volume that several machines share."""

import errno
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from factorline.artifacts.disk import sync_to_disk


class VolumeStore:
    """Keys are paths below `root`. Every write is atomic, and durable when the call returns."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def get_file(self, key: str) -> Path:
        return self.root / key

    def get_directory(self, key: str) -> Path:
        return self.root / key

    def has_key(self, key: str) -> bool:
        return (self.root / key).exists()

    def put_file(self, key: str, source: Path) -> None:
        """Store `source`, which may be moved. An existing key stays, since a key always has the same content."""
        target = self.root / key
        if target.exists():
            return
        is_data_file = target.parent.parent.name == "data"
        duplicate = next(target.parent.glob("*"), None) if is_data_file else None
        if duplicate:
            with suppress(OSError):  # The same content under another name needs no additional space.
                target.hardlink_to(duplicate)
                sync_to_disk(target.parent)
                return
        self._rename_durably(self.root / self.stage_path(source), target)

    def stage_path(self, source: Path) -> str:
        """Move the file or directory `source` onto the volume and return its staging key. This is the slow step."""
        key = f"staged/{uuid.uuid4().hex}"
        target = self.root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            source.rename(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self._move_across_devices(source, key)
        for path in (*target.rglob("*"), target):
            sync_to_disk(path)
        os.utime(target)
        return key

    def commit_directory(self, key: str, staged_key: str) -> None:
        """Rename a staged directory to `key`, replacing any that a crash before the database commit left there."""
        self.remove_key(key)
        self._rename_durably(self.root / staged_key, self.root / key)

    def remove_key(self, key: str) -> None:
        """Remove the file or directory at `key`, and the parent directories that become empty."""
        path = self.root / key
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            for directory in Path(key).parents[:-2]:
                (self.root / directory).rmdir()

    def list_keys(self, prefix: str, depth: int) -> dict[str, float]:
        """Return the modification time of each key that is `depth` levels below `prefix`."""
        modification_times = {}
        for path in (self.root / prefix).glob("/".join("*" * depth)):
            with suppress(FileNotFoundError):
                modification_times[path.relative_to(self.root).as_posix()] = path.stat().st_mtime
        return modification_times

    def remove_stale_files(self, before: float) -> None:
        """Remove the files that were staged before the time `before` and never committed."""
        for key, modified_at in self.list_keys("staged", 1).items():
            if modified_at < before:
                self.remove_key(key)

    def _move_across_devices(self, source: Path, key: str) -> None:
        try:
            shutil.move(source, self.root / key)
        except OSError:
            self.remove_key(key)
            raise

    def _rename_durably(self, source: Path, target: Path) -> None:
        """Rename `source` and sync every parent directory of `target`, without which a rename is not durable."""
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
        for directory in target.relative_to(self.root).parents:
            sync_to_disk(self.root / directory)
