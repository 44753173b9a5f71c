"""The manifest of a version: what was trained, its components, and the size and checksum of each file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from factorline.artifacts.disk import compute_checksum

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"


class FileEntry(TypedDict):
    bytes: int
    sha256: str


class Manifest(TypedDict):
    """The content of `MANIFEST_FILE`, without its `components`: `VersionDirectory` answers for those."""

    format: int
    task: str
    created: str
    settings: dict[str, Any]
    data: list[dict[str, str]]
    """The name and checksum of each training file."""
    tables: dict[str, dict[str, str]]
    """The name and checksum of each side table, by role."""
    files: dict[str, FileEntry]


@dataclass(frozen=True)
class Component:
    """A named part of a version. A manifest stores `name` and `kind`; only a migration sets the other fields."""

    name: str
    kind: str
    """Identifies the class that reads the component."""
    file_stem: str | None = None
    """The stem of the component's files, if it is not `name`."""
    source_keys: Mapping[str, str] | None = None
    """For each of the component's keys, the key in its files. The files' other keys belong to other components."""
    convert_json: Callable[[Any], Any] | None = None
    """Converts the content of the JSON file to the current format."""


def describe_file(path: Path) -> FileEntry:
    return {"bytes": path.stat().st_size, "sha256": compute_checksum(path)}
