"""The layout of a home's files.

In the home directory, on a shared volume or in a bucket:
    models/NAME/data/SHA256/FILE    the files of a version or of a queued training
    models/NAME/versions/NUMBER/    version directories, which only an erasure modifies
    jobs/JOB/PART/FILE              the input and the results of a prediction job
    owner/, removals/               the ownership marker and the removal log
Always in the home directory:
    work/JOB/                       files that a job needs only on the machine that runs it
    checkpoints/NAME/               the state of a long training, from which the next one on the same data resumes
    cache/                          local copies of a bucket's objects
"""

import hashlib
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, BinaryIO

from factorline.errors import InputError
from factorline_service.storage.inputs import StoredFile
from factorline_service.storage.volume import VolumeStore

if TYPE_CHECKING:
    from factorline_service.storage.bucket import BucketStore

_CHUNK_BYTES = 1 << 20
_MAX_NAME_BYTES = 200


def sanitize_file_name(name: str) -> str:
    """Return `name` without directories and without characters that are special in a shell or a glob."""
    base_name = re.sub(r"[^\w .,()+=@-]", "_", re.split(r"[/\\]", name)[-1])
    return base_name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").strip(". ") or "upload"


def receive_file(directory: Path, name: str, source: BinaryIO) -> tuple[StoredFile, Path]:
    """Copy `source` into `directory`, and return its description and the path of the copy."""
    path = directory / uuid.uuid4().hex
    with path.open("wb") as copy:
        return StoredFile(sha256=copy_and_hash(source, copy), name=sanitize_file_name(name)), path


def copy_and_hash(source: IO[bytes], target: IO[bytes]) -> str:
    """Return the SHA-256 of the bytes that were written, which is correct even if `source` changes during the copy."""
    digest = hashlib.sha256()
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
        target.write(chunk)
    return digest.hexdigest()


def get_version_key(model: str, number: int) -> str:
    return f"models/{model}/versions/{number}"


def get_data_key(model: str, file: StoredFile) -> str:
    return f"models/{model}/data/{file.sha256}/{file.name}"


class Storage:
    """Returned paths are local and must not be modified. A bucket's objects are downloaded on demand."""

    def __init__(self, root: Path, location: str | None, verify_owner: Callable[[], None]) -> None:
        self.work_directory = root / "work"
        self.checkpoint_directory = root / "checkpoints"
        self.files = _open_file_store(root, location)
        self.directory = self.files.root.resolve() if isinstance(self.files, VolumeStore) else None
        """None for a bucket."""
        self.verify_owner = verify_owner
        """Call it before replacing or removing files: another home may have taken over since this process started."""

    def get_version_directory(self, model: str, number: int) -> Path:
        return self.files.get_directory(get_version_key(model, number))

    def get_data_path(self, model: str, file: StoredFile) -> Path:
        return self.files.get_file(get_data_key(model, file))

    def list_data_files(self, model: str) -> set[StoredFile]:
        """Return the model's stored data files, whether or not the database references them."""
        keys = map(PurePosixPath, self.files.list_keys(f"models/{model}/data", 2))
        return {StoredFile(sha256=key.parent.name, name=key.name) for key in keys}

    def list_version_numbers(self, model: str) -> set[int]:
        """Return the numbers of the model's stored versions, whether or not the database records them."""
        names = (PurePosixPath(key).name for key in self.files.list_keys(f"models/{model}/versions", 1))
        return {int(name) for name in names if name.isdecimal()}

    def put_version(self, model: str, number: int, directory: Path) -> None:
        """Store a copy of `directory` as version `number`."""
        with self.create_temporary_directory() as temporary_directory:
            copy = shutil.copytree(directory, temporary_directory / "version")
            self.commit_version(model, number, self.files.stage_path(copy))

    def commit_version(self, model: str, number: int, staged_key: str) -> None:
        """Make a directory from `files.stage_path` version `number`. This is fast enough for use in a transaction."""
        self.verify_owner()
        self.files.commit_directory(get_version_key(model, number), staged_key)

    def put_data(self, model: str, path: Path) -> StoredFile:
        """Store a copy of the file at `path` under the same name."""
        with self.create_temporary_directory() as temporary_directory, path.open("rb") as source:
            file, copy = receive_file(temporary_directory, path.name, source)
            self.files.put_file(get_data_key(model, file), copy)
        return file

    def put_bytes(self, key: str, content: bytes) -> None:
        with self.create_temporary_directory() as temporary_directory:
            path = temporary_directory / "content"
            path.write_bytes(content)
            self.files.put_file(key, path)

    def remove_version(self, model: str, number: int) -> None:
        self.verify_owner()
        self.files.remove_key(get_version_key(model, number))

    def remove_data(self, model: str, file: StoredFile) -> None:
        self.verify_owner()
        self.files.remove_key(get_data_key(model, file))

    def remove_unused_data(self, model: str, files: Iterable[StoredFile], referenced_files: set[StoredFile]) -> None:
        """Remove those of `files` that are not in `referenced_files`.

        On a case-insensitive file system, names that differ only in case are one file, and only one of them is listed.
        """
        for file in set(files) - referenced_files:
            folded_key = get_data_key(model, file).casefold()
            case_variants = {other for other in referenced_files if get_data_key(model, other).casefold() == folded_key}
            if not case_variants or {file, *case_variants} <= self.list_data_files(model):
                self.remove_data(model, file)

    def get_job_directory(self, job_id: str) -> Path:
        return self.work_directory / job_id

    @contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        """Yield an empty directory on the home's disk, and remove it afterwards."""
        self.work_directory.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.work_directory) as directory:
            yield Path(directory)


def _open_file_store(root: Path, location: str | None) -> "VolumeStore | BucketStore":
    if not location:
        return VolumeStore(root)
    if location.startswith("s3://"):
        from factorline_service.storage.bucket import BucketStore

        return BucketStore(location, root / "cache")
    directory = Path(location.removeprefix("file://")).expanduser()
    if "://" in location.removeprefix("file://") or not directory.is_absolute():
        raise InputError("FACTORLINE_STORAGE must be the full path of a directory, or s3://BUCKET/PREFIX.")
    return VolumeStore(directory)
