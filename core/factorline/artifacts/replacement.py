"""Replace files of a version in place, which only a deletion does.

The version loads after every step: the manifest first omits the files, then each is replaced atomically, and then the
manifest lists them again. Calls for one version must not overlap, and a second call completes an interrupted one.
The version keeps its format and its components.
"""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import orjson

from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.disk import sync_to_disk
from factorline.artifacts.manifest import MANIFEST_FILE, FileEntry, describe_file


def replace_files(
    version: VersionDirectory, names: Sequence[str], is_outdated: bool, write_files: Callable[[VersionDirectory], None]
) -> bool:
    """Return whether the files were replaced.

    Args:
        version: The version to change.
        names: The files to replace, in order.
        is_outdated: Whether their content has to change. If not, only an interrupted replacement is completed.
        write_files: Writes the new files into the empty directory that it is given.
    """
    manifest = version.read_manifest(verify=False)
    staging_path = version.path.with_name(f".erasing-{version.path.name}")
    shutil.rmtree(staging_path, ignore_errors=True)
    if not is_outdated and manifest["files"].keys() >= set(names):
        return False
    version.read_manifest()  # New checksums must not hide earlier corruption.

    def replace_manifest(files: dict[str, FileEntry]) -> None:
        (staging_path / MANIFEST_FILE).write_bytes(orjson.dumps({**manifest, "files": files}))
        _move_file(staging_path / MANIFEST_FILE, version.path / MANIFEST_FILE)

    staging_path.mkdir()
    try:
        write_files(VersionDirectory(staging_path))
        other_files = {name: entry for name, entry in manifest["files"].items() if name not in names}
        new_files = {name: describe_file(staging_path / name) for name in names}
        replace_manifest(other_files)
        for name in names:
            _move_file(staging_path / name, version.path / name)
        replace_manifest(other_files | new_files)
    finally:
        shutil.rmtree(staging_path)
    return True


def _move_file(source: Path, target: Path) -> None:
    shutil.copymode(target, source)
    sync_to_disk(source)
    source.replace(target)
    sync_to_disk(target.parent)
