"""A long training's saved state: one safetensors file for each fit, with its metadata as JSON in the header."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from scipy.sparse import csr_array

from factorline.arrays import NamedArrays
from factorline.artifacts.disk import sync_to_disk

_SUFFIX = ".checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    arrays: NamedArrays
    metadata: dict[str, Any]

    def write_file(self, path: Path) -> None:
        """Replace `path` atomically, so that a crash leaves the previous checkpoint intact."""
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f"{_SUFFIX}-draft")
        save_file(self.arrays, temporary_path, {"metadata": json.dumps(self.metadata)})
        sync_to_disk(temporary_path)
        temporary_path.replace(path)

    @classmethod
    def read_file(cls, path: Path) -> "Checkpoint | None":
        """Return None if `path` is missing or unreadable, which costs only the time that it would have saved."""
        try:
            with safe_open(path, "numpy") as file:
                names = file.keys()
                return cls({name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["metadata"]))
        except (OSError, SafetensorError):
            return None


def compute_checkpoint_path(directory: Path, *inputs: Any) -> Path:
    """Return a path named by the hash of `inputs`, so that other data or settings never resume from it."""
    digest = hashlib.sha256()
    _update_digest(digest, inputs)
    return directory / f"{digest.hexdigest()}{_SUFFIX}"


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoint files in `directory`, incomplete ones included."""
    return list(directory.glob(f"{'[0-9a-f]' * 64}{_SUFFIX}*"))


def delete_checkpoints(directory: Path) -> None:
    """Delete the checkpoints, and `directory` if that empties it. It is the user's, so other files stay."""
    with suppress(OSError):
        for path in list_checkpoints(directory):
            path.unlink()
        directory.rmdir()


def _update_digest(digest: Any, value: Any) -> None:
    if isinstance(value, np.ndarray):
        digest.update(f"{value.dtype}{value.shape}".encode())
        digest.update(np.ascontiguousarray(value))
    elif isinstance(value, csr_array):
        _update_digest(digest, (value.shape, value.data, value.indices, value.indptr))
    elif is_dataclass(value):
        _update_digest(digest, {field.name: getattr(value, field.name) for field in fields(value)})
    elif isinstance(value, dict | list | tuple):
        digest.update(f"[{len(value)}".encode())
        for element in value.items() if isinstance(value, dict) else value:
            _update_digest(digest, element)
    else:
        digest.update(f"{value!r},".encode())
