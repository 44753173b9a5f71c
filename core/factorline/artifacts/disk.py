"""File primitives: checksums, durable writes and memory-mapped arrays."""

import fcntl
import hashlib
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import orjson

from factorline.arrays import NamedArrays

_DTYPE_KINDS = {"F": "f", "I": "i", "U": "u"}


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync_to_disk(path: Path) -> None:
    """Flush a file or directory to permanent storage. On macOS, fsync alone leaves it in the drive's cache."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):
            with suppress(OSError):  # Network file systems do not support it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def map_arrays(path: Path) -> NamedArrays:
    """Memory-map the arrays of a safetensors file, so that workers share them. The safetensors library copies."""
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data_start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in orjson.loads(content[8:data_start]).items():
        stored_dtype = entry["dtype"]
        dtype = "?" if stored_dtype == "BOOL" else f"<{_DTYPE_KINDS[stored_dtype[0]]}{int(stored_dtype[1:]) // 8}"
        arrays[name] = np.ndarray(entry["shape"], dtype, content, data_start + entry["data_offsets"][0])
    return arrays
