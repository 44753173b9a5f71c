"""The ZIP file of an export or a backup. Its index, `factorline.json`, records which kind it is.

An archive is untrusted input, so member names are never used as paths: the reader opens the members that it expects,
and writes them as regular files under validated names.
"""

import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.disk import compute_checksum, sync_to_disk
from factorline.artifacts.manifest import MANIFEST_FILE
from factorline.errors import InputError, VersionError
from factorline_service.storage.inputs import StoredFile
from factorline_service.storage.storage import copy_and_hash, sanitize_file_name

ArchiveKind = Literal["version", "backup"]

FORMAT = 1
INDEX_MEMBER = "factorline.json"

_CHUNK_BYTES = 1 << 20
_MAX_JSON_BYTES = 16_000_000
_WEIGHT_SUFFIXES = (".safetensors", ".faiss", ".onnx")
"""These are never compressed: that would take most of a backup's time and save little."""
_COMMANDS = {"version": "import", "backup": "restore"}
# An export is written uncompressed. A backup is compressed, and Deflate's maximum ratio is 1,032.
_MAX_EXPANSION_RATIO = {"version": 100, "backup": 1032}


class ArchiveWriter:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive

    def open_member(self, member: str) -> IO[bytes]:
        return self._archive.open(
            ZipInfo(member) if member.endswith(_WEIGHT_SUFFIXES) else member, "w", force_zip64=True
        )

    def add_json(self, member: str, value: Any) -> None:
        with self.open_member(member) as target:
            target.write(json.dumps(value, indent=1).encode())

    def add_index(self, kind: ArchiveKind, **fields: Any) -> None:
        self.add_json(INDEX_MEMBER, {"kind": kind, "format": FORMAT, **fields})

    def add_file(self, member: str, path: Path, sha256: str) -> None:
        with path.open("rb") as source, self.open_member(member) as target:
            actual_sha256 = copy_and_hash(source, target)
        if actual_sha256 != sha256:
            raise VersionError(f"{member} does not match its checksum.")

    def add_version(self, prefix: str, directory: Path) -> None:
        manifest = VersionDirectory(directory).read_manifest(verify=False)
        for name, file in manifest["files"].items():
            self.add_file(f"{prefix}/{name}", directory / name, file["sha256"])
        self.add_json(f"{prefix}/{MANIFEST_FILE}", manifest)


@contextmanager
def create_archive(path: Path, compress: bool = False) -> Iterator[ArchiveWriter]:
    """Write an archive atomically at `path`, readable only by its owner."""
    if path.exists():
        raise InputError(f"{path} exists, and an archive is never overwritten. Choose another name.")
    if not path.parent.is_dir():
        raise InputError(f"There is no directory {path.parent} to write {path.name} in.")
    descriptor, partial_name = tempfile.mkstemp(prefix=".factorline-", suffix=".partial", dir=path.parent)
    try:
        method = ZIP_DEFLATED if compress else ZIP_STORED
        with os.fdopen(descriptor, "wb") as file, ZipFile(file, "w", method, compresslevel=1) as archive:
            yield ArchiveWriter(archive)
        sync_to_disk(Path(partial_name))
        Path(partial_name).replace(path)
        sync_to_disk(path.parent)
    finally:
        Path(partial_name).unlink(missing_ok=True)


class ArchiveReader:
    def __init__(self, archive: ZipFile, path: Path, kind: ArchiveKind, temporary_directory: Path) -> None:
        self._archive = archive
        self._temporary_directory = temporary_directory
        self.name = path.name
        # With other compression methods, a single read can decompress without bound.
        if any(
            member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or member.flag_bits & 1
            for member in archive.filelist
        ):
            raise InputError(f"{self.name} is encrypted or packed by a method other than Deflate. Use the original.")
        if any(member.header_offset < 0 for member in archive.filelist):
            raise self.create_damage_error("its table of contents points outside it")
        if INDEX_MEMBER not in archive.namelist():
            raise InputError(f"{self.name} was not written by `factorline export` or `factorline backup`.")
        self.index = self._read_json(INDEX_MEMBER)
        actual_kind = self.index.get("kind")
        if actual_kind != kind:
            advice = f" Use `factorline {_COMMANDS[actual_kind]}`." if actual_kind in tuple(_COMMANDS) else ""
            raise InputError(f"{self.name} does not hold a {kind}.{advice}")
        if self.index.get("format") != FORMAT:
            raise InputError(f"{self.name} has a newer format than this release reads ({FORMAT}). Upgrade Factorline.")
        self._check_size(path.stat().st_size * _MAX_EXPANSION_RATIO[kind])

    def create_damage_error(self, cause: str) -> InputError:
        return InputError(f"{self.name} is damaged: {cause}. Get another copy.")

    def open_member(self, member: str) -> IO[bytes]:
        """zipfile stops at the size that the archive declares, and compares the CRC there."""
        try:
            return self._archive.open(member)
        except KeyError:
            raise self.create_damage_error(f"{member!r:.200} is missing") from None

    def check_file(self, file: StoredFile) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", file.sha256) or sanitize_file_name(file.name) != file.name:
            raise self.create_damage_error(f"{file.name!r:.200} cannot name a data file")

    def extract_data_file(self, member: str, file: StoredFile) -> Path:
        self.check_file(file)
        path = self._create_directory() / file.name
        self._extract_member(member, path)
        if compute_checksum(path) != file.sha256:
            raise self.create_damage_error(f"{member} does not match its checksum")
        return path

    def extract_version(self, prefix: str) -> Path:
        """Extract the version under `prefix`, verify its checksums, and return its directory."""
        directory = self._create_directory() / Path(prefix).name
        directory.mkdir()
        names = self._read_json(f"{prefix}/{MANIFEST_FILE}").get("files")
        if not isinstance(names, dict):
            raise self.create_damage_error(f"{prefix}/{MANIFEST_FILE} lists no files")
        for name in (MANIFEST_FILE, *names):
            if sanitize_file_name(name) != name:
                raise self.create_damage_error(f"{name!r:.200} cannot name a file of a version")
            self._extract_member(f"{prefix}/{name}", directory / name)
        try:
            VersionDirectory(directory).read_manifest()
        except VersionError as error:
            raise InputError(f"{self.name} cannot be used. {error}") from None
        return directory

    def _check_size(self, max_bytes: int) -> None:
        size = sum(member.file_size for member in self._archive.filelist)
        free_bytes = shutil.disk_usage(self._temporary_directory).free
        if size > max_bytes:
            raise InputError(f"{self.name} would unpack to {size:,} bytes, far more than any real archive of its size.")
        if size > free_bytes:
            raise InputError(f"{self.name} unpacks to {size:,} bytes, and the home's disk has {free_bytes:,} free.")

    def _read_json(self, member: str) -> dict[str, Any]:
        with self.open_member(member) as source:
            try:
                value = json.loads(source.read(_MAX_JSON_BYTES))
            except (ValueError, RecursionError):
                value = None
        if not isinstance(value, dict):
            raise self.create_damage_error(f"{member} is unreadable")
        return value

    def _create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._temporary_directory))

    def _extract_member(self, member: str, path: Path) -> None:
        with self.open_member(member) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target, _CHUNK_BYTES)


@contextmanager
def open_archive(path: Path, kind: ArchiveKind, temporary_directory: Path) -> Iterator[ArchiveReader]:
    """Open the archive at `path`, which must be of `kind`. Members are extracted into `temporary_directory`."""
    try:
        with ZipFile(path) as archive:
            yield ArchiveReader(archive, path, kind, temporary_directory)
    except (BadZipFile, EOFError, NotImplementedError, UnicodeDecodeError, zlib.error) as error:
        raise InputError(f"{path.name} is not a ZIP file, or is damaged or cut short: {error}") from None
