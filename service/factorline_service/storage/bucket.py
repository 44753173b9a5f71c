"""Persistent files in an S3-compatible bucket, read through a cache on the local disk.

A bucket has no rename. So a directory's files are stored under `folders/ID/`, and the object at the directory's key is
a pointer to that prefix: writing the pointer commits the directory atomically.
"""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from factorline.artifacts.disk import sync_to_disk
from factorline.errors import InputError, VersionError

CACHE_MB = 10_000
IN_USE_SECONDS = 3600
"""A caller that was given a path is assumed to have opened its files within this time."""

_STAGING_PREFIX = "folders"


class BucketStore:
    """The interface of `VolumeStore`. Credentials, region and endpoint come from the standard AWS_ variables."""

    def __init__(self, url: str, cache_directory: Path, cache_mb: int = CACHE_MB) -> None:
        self._cache_directory = cache_directory
        self._max_cache_bytes = cache_mb * 1_000_000
        try:
            # Small requests are made inside transactions, where an unresponsive bucket would block every write.
            self._store = _create_store(url, timedelta(seconds=10))
            self._transfer_store = _create_store(url, timedelta(hours=1))
        except (BaseError, ValueError) as error:
            raise InputError(f"FACTORLINE_STORAGE cannot be used: {_get_first_line(error)}") from None

    def get_file(self, key: str) -> Path:
        name = Path(key).name
        with _translate_errors():
            return self._fetch_cache_entry(key, {key: name}) / name

    def get_directory(self, key: str) -> Path:
        name = Path(key).name
        with _translate_errors():
            staged_key = self._read_staged_key(key)
            object_keys = self._list_objects(staged_key) if staged_key else {}
            if not staged_key or not object_keys:
                raise VersionError(f"The bucket has no {key}. Restore it or train again.")
            relative_paths = {object_key: name + object_key.removeprefix(staged_key) for object_key in object_keys}
            return self._fetch_cache_entry(staged_key, relative_paths) / name

    def has_key(self, key: str) -> bool:
        with _translate_errors():
            return key in self._list_objects(key.rpartition("/")[0])

    def put_file(self, key: str, source: Path) -> None:
        with _translate_errors():
            self._transfer_store.put(key, source)
        source.unlink()

    def stage_path(self, source: Path) -> str:
        staged_key = f"{_STAGING_PREFIX}/{uuid.uuid4().hex}"
        with _translate_errors():
            for path in filter(Path.is_file, source.rglob("*")):
                self._transfer_store.put(f"{staged_key}/{path.relative_to(source).as_posix()}", path)
        shutil.rmtree(source)
        return staged_key

    def commit_directory(self, key: str, staged_key: str) -> None:
        with _translate_errors():
            replaced_key = self._read_staged_key(key)
            self._store.put(key, staged_key.encode())
        if replaced_key:
            self.remove_key(replaced_key)

    def remove_key(self, key: str) -> None:
        with _translate_errors():
            staged_key = self._read_staged_key(key) if _is_version_key(key) else None
            self._store.delete([key, *self._list_objects(staged_key or key)])
        self._evict_cache_entry(self._get_cache_entry(staged_key or key))

    def list_keys(self, prefix: str, depth: int) -> dict[str, float]:
        segment_count = prefix.count("/") + 1 + depth
        with _translate_errors():
            objects = self._list_objects(prefix)
        return {"/".join(key.split("/")[:segment_count]): modified_at for key, modified_at in objects.items()}

    def remove_stale_files(self, before: float) -> None:
        """Remove what was staged before the time `before` and never committed, and cached copies of removed keys."""
        # The cache is listed first, because an entry that is fetched after the bucket's listing may be missing from it.
        cache_entries = list(self._cache_directory.glob("*"))
        with _translate_errors():
            staged_directories = self.list_keys(_STAGING_PREFIX, 1)
            old_keys = {key for key, modified_at in staged_directories.items() if modified_at < before}
            existing_keys = staged_directories | self._list_objects("models") | self._list_objects("jobs")
            committed_keys = {self._read_staged_key(key) for key in existing_keys if _is_version_key(key)}
            for key in old_keys - committed_keys:
                self.remove_key(key)
        for entry in cache_entries:
            with suppress(FileNotFoundError):
                if entry.name.startswith("."):
                    if entry.stat().st_mtime < before:
                        shutil.rmtree(entry, ignore_errors=True)
                elif (entry / ".key").read_text(encoding="utf-8") not in existing_keys:
                    self._evict_cache_entry(entry)
        self._trim_cache()

    def _read_staged_key(self, key: str) -> str | None:
        try:
            return bytes(self._store.get(key).bytes()).decode()
        except FileNotFoundError:
            return None

    def _list_objects(self, prefix: str) -> dict[str, float]:
        pages = self._store.list(prefix)
        return {metadata["path"]: metadata["last_modified"].timestamp() for page in pages for metadata in page}

    def _get_cache_entry(self, key: str) -> Path:
        return self._cache_directory / uuid.uuid5(uuid.NAMESPACE_URL, key).hex

    def _fetch_cache_entry(self, key: str, relative_paths: dict[str, str]) -> Path:
        """Return the cache entry for `key`, first downloading each object in `relative_paths` if it is absent.

        The entry appears atomically, whichever process completes it first.
        """
        entry = self._get_cache_entry(key)
        if not entry.exists():
            self._cache_directory.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self._cache_directory) as partial_entry:
                for object_key, relative_path in relative_paths.items():
                    self._download_object(object_key, Path(partial_entry, relative_path))
                Path(partial_entry, ".key").write_text(key, encoding="utf-8")
                try:
                    Path(partial_entry).rename(entry)
                except OSError:
                    if not entry.exists():
                        raise
            self._trim_cache()
        os.utime(entry)
        return entry

    def _download_object(self, key: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            file.writelines(self._transfer_store.get(key).stream())
        sync_to_disk(target)

    def _trim_cache(self) -> None:
        """Evict the least recently used entries. A loaded version remains usable through its memory map."""
        entries = []
        for entry in self._cache_directory.glob("[!.]*"):
            with suppress(FileNotFoundError):
                byte_count = sum(path.stat().st_size for path in entry.rglob("*"))
                entries.append((entry.stat().st_mtime, byte_count, entry))
        total_bytes = 0
        for last_used_at, byte_count, entry in sorted(entries, reverse=True):
            total_bytes += byte_count
            if total_bytes > self._max_cache_bytes and last_used_at < time.time() - IN_USE_SECONDS:
                self._evict_cache_entry(entry)

    def _evict_cache_entry(self, entry: Path) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(entry.rename(entry.with_name(f".{uuid.uuid4().hex}")), ignore_errors=True)


def _is_version_key(key: str) -> bool:
    return Path(key).parent.name == "versions"


def _create_store(url: str, timeout: timedelta) -> S3Store:
    """obstore counts `retry_timeout` from the first request, so it must cover a request that lasts for `timeout`."""
    return S3Store.from_url(
        url,
        client_options={"allow_http": True, "timeout": timeout},
        retry_config={"max_retries": 4, "retry_timeout": timeout},
    )


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert obstore's errors to OSError subclasses with one-line messages."""
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(_get_first_line(error)) from None
    except BaseError as error:
        raise ConnectionError(f"The bucket cannot be used: {_get_first_line(error)}") from None


def _get_first_line(error: Exception) -> str:
    """Return the message without the lines of debugging output that obstore appends."""
    return str(error).partition("\n")[0]
