"""Read and write the components of a version directory."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import orjson
from safetensors import SafetensorError
from safetensors.numpy import save_file

from factorline.artifacts.disk import compute_checksum, map_arrays, sync_to_disk
from factorline.artifacts.manifest import FORMAT_VERSION, MANIFEST_FILE, Component, Manifest, describe_file
from factorline.artifacts.migration import list_stored_components
from factorline.artifacts.stored_keys import DEFAULT_KIND, from_stored, get_stored_kind, to_stored
from factorline.errors import InputError, VersionError

_COMPONENT_LOG_FILE = "components.jsonl"
"""Lists the components of a draft until it has a manifest. It is a file because the fitting process also writes."""

ComponentT = TypeVar("ComponentT")


class VersionDirectory:
    """A version, or a draft of one, as a set of named components.

    The arrays of a component are in NAME.safetensors, and its other values in NAME.json. It may have further files.

    Args:
        path: The directory.
        device: Where the loaded components compute. With `auto`, only an index is moved to a GPU.
    """

    def __init__(self, path: Path, device: str = "auto") -> None:
        self.path = path
        self.device = device
        self._manifest_components: dict[str, Component] | None = None

    def list_components(self, prefix: str = "") -> list[str]:
        """Return the sorted names of the components that start with `prefix`."""
        return sorted(name for name in self._get_components() if name.startswith(prefix))

    def has_component(self, name: str) -> bool:
        return name in self._get_components()

    def get_component_kind(self, name: str) -> str:
        component = self._get_components().get(name)
        if component is None:
            raise self._create_damage_error(f"{MANIFEST_FILE} lists no component {name!r}")
        return component.kind

    def get_file(self, name: str, suffix: str) -> Path:
        """Return the path of the file of the component `name` that ends in `suffix`, such as `-head.onnx`."""
        component = self._get_components().get(name)
        stem = component.file_stem if component and component.file_stem else name
        return self.path / f"{stem}{suffix}"

    def add_component(self, name: str, kind: str) -> None:
        """List a component in a draft. The `write_` methods call this; a component with only other files must."""
        self._append_to_component_log(name, kind)

    def remove_component(self, name: str) -> None:
        """Unlist a component of a draft. The caller deletes its files."""
        self._append_to_component_log(name, None)

    def write_json(self, name: str, value: Any) -> None:
        """Write a component that is one JSON value."""
        self.get_file(name, ".json").write_bytes(orjson.dumps(value))
        self.add_component(name, DEFAULT_KIND)

    def read_json(self, name: str) -> Any:
        value = orjson.loads(self.get_file(name, ".json").read_bytes())
        component = self._get_components().get(name)
        return component.convert_json(value) if component and component.convert_json else value

    def write_values(self, name: str, values: Mapping[str, Any], kind: str = DEFAULT_KIND) -> None:
        """Write a component from arrays and JSON values by stored key."""
        arrays = {key: np.ascontiguousarray(value) for key, value in values.items() if isinstance(value, np.ndarray)}
        json_values = {key: value for key, value in values.items() if key not in arrays}
        if arrays:
            try:
                save_file(arrays, self.get_file(name, ".safetensors"))
            except SafetensorError as error:  # The library reports a full disk with its own exception type.
                raise OSError(str(error)) from error
        if json_values:
            self.get_file(name, ".json").write_bytes(orjson.dumps(json_values))
        self.add_component(name, kind)

    def read_values(self, name: str) -> dict[str, Any]:
        """Return a component's values by stored key. Arrays are memory-mapped and read-only."""
        values = {}
        if self.get_file(name, ".json").exists():
            values.update(self.read_json(name))
        arrays_file = self.get_file(name, ".safetensors")
        if arrays_file.exists():
            values.update(map_arrays(arrays_file))
        component = self._get_components().get(name)
        if component is None or component.source_keys is None:
            return values
        return {key: values[source] for key, source in component.source_keys.items() if source in values}

    def write_component(self, name: str, instance: Any) -> None:
        """Write the fields of the dataclass `instance` under their stored keys."""
        self.write_values(name, to_stored(instance), get_stored_kind(instance))

    def read_component(self, name: str, cls: type[ComponentT]) -> ComponentT:
        """Read the component `name` as an instance of the dataclass `cls`."""
        return from_stored(cls, self.read_values(name))

    def read_manifest(self, verify: bool = True) -> Manifest:
        """Return the manifest after checking the format and each file's size, and with `verify` each checksum."""
        while True:
            modification_time = self._get_manifest_mtime()
            try:
                return self._read_verified_manifest(verify)
            except VersionError:
                # If the manifest has changed, a deletion replaced files during the check.
                if self._get_manifest_mtime() == modification_time:
                    raise

    def _get_manifest_mtime(self) -> int | None:
        try:
            return (self.path / MANIFEST_FILE).stat().st_mtime_ns
        except OSError:
            return None

    def _read_verified_manifest(self, verify: bool) -> Manifest:
        manifest = self._parse_manifest()
        for file_name, entry in manifest["files"].items():
            path = self.path / file_name
            if not path.is_file():
                raise self._create_damage_error(f"{path.name} is missing")
            size = path.stat().st_size
            if size != entry["bytes"]:
                raise self._create_damage_error(f"{path.name} has {size:,} bytes and should have {entry['bytes']:,}")
            if verify and compute_checksum(path) != entry["sha256"]:
                raise self._create_damage_error(f"{path.name} does not match its checksum")
        return manifest

    def _parse_manifest(self) -> Manifest:
        if not self.path.is_dir():
            raise VersionError(f"There is no version folder {self.path.name}.")
        try:
            manifest: Manifest = orjson.loads((self.path / MANIFEST_FILE).read_bytes())
            if manifest["format"] > FORMAT_VERSION:
                raise VersionError(
                    f"The version folder {self.path.name} has format {manifest['format']}, which is newer than this "
                    f"release reads ({FORMAT_VERSION}). Upgrade Factorline."
                )
            components = {component.name: component for component in list_stored_components(manifest, self.path)}
            has_file_names = all(Path(name).name == name for name in components)
            has_file_entries = all(
                isinstance(entry["bytes"], int) and isinstance(entry["sha256"], str)
                for entry in manifest["files"].values()
            )
            is_readable = has_file_names and has_file_entries
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            is_readable = False
        if not is_readable:
            raise self._create_damage_error(f"{MANIFEST_FILE} is missing or unreadable")
        self._manifest_components = components
        return manifest

    def _get_components(self) -> dict[str, Component]:
        if self._manifest_components is None and (self.path / MANIFEST_FILE).exists():
            self._parse_manifest()
        if self._manifest_components is not None:
            return self._manifest_components
        return _read_component_log(self.path)

    def _append_to_component_log(self, name: str, kind: str | None) -> None:
        with (self.path / _COMPONENT_LOG_FILE).open("ab") as log:
            log.write(orjson.dumps([name, kind], option=orjson.OPT_APPEND_NEWLINE))

    def _create_damage_error(self, reason: str) -> VersionError:
        return VersionError(f"The version folder {self.path.name} is damaged: {reason}. Restore it or train again.")


def require_new_path(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and a version is never overwritten. Choose a new folder.")


@contextmanager
def create_version(path: Path, metadata: Mapping[str, Any]) -> Iterator[VersionDirectory]:
    """Yield an empty draft, and on exit write its manifest, sync it and atomically rename it to `path`.

    Args:
        path: The version's directory, which must not exist.
        metadata: The manifest's fields other than `format`, `components` and `files`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(tempfile.mkdtemp(prefix=f".{path.name}-", dir=path.parent))
    try:
        draft_path = temporary_directory / "version"
        draft_path.mkdir()
        yield VersionDirectory(draft_path)
        _write_manifest(draft_path, metadata)
        for file in draft_path.iterdir():
            shutil.copymode(draft_path / MANIFEST_FILE, file)  # safetensors ignores the umask.
            sync_to_disk(file)
        sync_to_disk(draft_path)
        require_new_path(path)
        draft_path.rename(path)
        sync_to_disk(path.parent)
    finally:
        shutil.rmtree(temporary_directory)


def _write_manifest(draft_path: Path, metadata: Mapping[str, Any]) -> None:
    components = _read_component_log(draft_path)
    (draft_path / _COMPONENT_LOG_FILE).unlink(missing_ok=True)
    manifest = {
        "format": FORMAT_VERSION,
        **metadata,
        "components": [{"name": name, "kind": components[name].kind} for name in sorted(components)],
        "files": {file.name: describe_file(file) for file in sorted(draft_path.iterdir())},
    }
    (draft_path / MANIFEST_FILE).write_bytes(orjson.dumps(manifest))


def _read_component_log(draft_path: Path) -> dict[str, Component]:
    """The last line for a name applies. A kind of null removes the component."""
    try:
        lines = (draft_path / _COMPONENT_LOG_FILE).read_bytes().splitlines()
    except FileNotFoundError:
        return {}
    kinds = dict(map(orjson.loads, lines))
    return {name: Component(name, kind) for name, kind in kinds.items() if kind is not None}
