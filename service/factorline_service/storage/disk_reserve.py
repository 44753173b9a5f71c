"""Reserved disk space, so that the operations that free space can run on a full disk.

Deleting a record first appends to SQLite's write-ahead log, and even opening the database creates a file.
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import OperationalError

RESERVE_FILE = "disk-reserve"
RESERVE_BYTES = 8 << 20
MIN_FREE_BYTES = 256 << 10
"""Enough to open the database. The reserve never takes this space."""


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OperationalError):
        return any(message in str(error.orig) for message in ("disk is full", "No space left", "disk I/O error"))
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskReserve:
    """A file of up to RESERVE_BYTES in `directory`. Any number of threads and processes can share it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._path = directory / RESERVE_FILE

    def get_free_bytes(self) -> int:
        return shutil.disk_usage(self._directory).free

    @contextmanager
    def release_space(self, required_bytes: int = RESERVE_BYTES) -> Iterator[None]:
        """Free the reserve for the duration of the block, if less than `required_bytes` are available."""
        try:
            with self._lock_directory(fcntl.LOCK_SH):
                if self.get_free_bytes() < required_bytes:
                    self._path.unlink(missing_ok=True)
                yield
        finally:
            self.refill_space()

    def refill_space(self) -> None:
        """Grow the file as far as the free space allows, unless a `release_space` block is running."""
        with suppress(OSError), self._lock_directory(fcntl.LOCK_EX | fcntl.LOCK_NB), self._path.open("ab") as file:
            available_bytes = self.get_free_bytes() - MIN_FREE_BYTES
            byte_count = max(0, min(RESERVE_BYTES - file.tell(), available_bytes))
            file.write(os.urandom(byte_count))  # Zeros would take no space on a compressing file system.

    @contextmanager
    def _lock_directory(self, operation: int) -> Iterator[None]:
        descriptor = os.open(self._directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, operation)
            yield
        finally:
            os.close(descriptor)
