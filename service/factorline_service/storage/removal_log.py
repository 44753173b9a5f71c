"""A log, in the storage, of the removals that a restore of an earlier backup must repeat or report.

The log outlives the database and deleted models. It holds hashes of ids, and never ids, texts or tokens.
"""

import logging
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from factorline_service.storage.storage import Storage

LOG_PREFIX = "removals"
RemovalKind = Literal["tombstones", "withdrawal", "key_expiry", "key_revocation", "model_deletion", "restore"]
"""A `restore` entry records that a home replaced its records with those of a backup."""

log = logging.getLogger(__name__)


class Removal(BaseModel):
    kind: RemovalKind
    target: str
    """The name of a model, the id of an API key, or for `restore` the id of the home that wrote the backup."""
    details: dict[str, Any]
    created_at: float
    home_id: str | None = None
    """The home that wrote the entry. None in entries of earlier releases."""


class RemovalLog:
    def __init__(self, storage: Storage, get_home_id: Callable[[], str]) -> None:
        self._storage = storage
        self._get_home_id = get_home_id

    def append_removal(self, kind: RemovalKind, target: str, **details: Any) -> None:
        """Write an entry. Call this after the commit: a storage outage must not fail the removal itself."""
        removal = Removal(
            kind=kind, target=target, details=details, created_at=time.time(), home_id=self._get_home_id()
        )
        try:
            self._storage.put_bytes(f"{LOG_PREFIX}/{uuid.uuid4().hex}.json", removal.model_dump_json().encode())
        except OSError as error:
            log.warning("The removal is in force, but restoring an earlier backup would undo it: %s", error)

    def list_paths(self) -> list[Path]:
        files = self._storage.files
        return [files.get_file(key) for key in files.list_keys(LOG_PREFIX, 1) if key.endswith(".json")]


def read_removal(path: Path) -> Removal:
    return Removal.model_validate_json(path.read_bytes())
