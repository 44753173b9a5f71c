"""Bind a storage to one database, so that a second home cannot overwrite or delete the first one's files.

The database has a random id, which the replicas of a fleet share and a backup does not carry. The storage has a marker
with that id and the database's location. The location distinguishes a copy of the database from the original. Since a
bind mount or a container gives one SQLite file several paths, the marker also identifies that file by its inode.
"""

import hashlib
import os
import socket
import uuid
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import orjson
from sqlalchemy import Connection, select

from factorline_service.db.database import Database
from factorline_service.db.models import reserve_version_number
from factorline_service.db.tables import identity, jobs, versions
from factorline_service.errors import ConflictError
from factorline_service.storage.inputs import TrainingInputs
from factorline_service.storage.storage import Storage, get_data_key

MARKER_PREFIX = "owner"
SQLITE_FILE = "records.sqlite"
"""As a location, it means that the database is in the storage directory, and moves or is copied with it."""


@dataclass(frozen=True)
class StorageOwner:
    home_id: str
    location: str
    """SQLITE_FILE, the absolute path of a SQLite file, or a PostgreSQL database's name and OID."""
    hostname: str
    file_id: str | None = None
    """The file system id and inode number of the SQLite file, if `location` is its absolute path."""

    @property
    def marker_key(self) -> str:
        digest = hashlib.sha256(f"{self.location}{self.file_id or ''}".encode()).hexdigest()
        return f"{MARKER_PREFIX}/{self.home_id}-{digest[:16]}"


class StorageOwnership:
    def __init__(self, root: Path, database: Database, storage: Storage) -> None:
        self._sqlite_path = root / SQLITE_FILE
        self._database = database
        self._storage = storage

    @cached_property
    def identity(self) -> StorageOwner:
        """This home as an owner. The first access creates the id, so it must not be inside a write transaction."""
        with self._database.connect_reader() as connection:
            home_id = connection.scalar(select(identity.c.id))
            location = self._get_location(connection)
        has_path = not self._database.is_shared and location != SQLITE_FILE
        file_id = _get_file_id(self._sqlite_path) if has_path else None
        return StorageOwner(home_id or self._create_home_id(), location, socket.gethostname(), file_id)

    def verify_owner(self) -> None:
        """Raise ConflictError if another home owns the storage. Claim it if no home does, or if this one has moved."""
        marker_keys = self._list_marker_keys()
        if marker_keys == {self.identity.marker_key}:
            return
        for key in marker_keys - {self.identity.marker_key}:
            try:
                owner = StorageOwner(**orjson.loads(self._storage.files.get_file(key).read_bytes()))
            except FileNotFoundError:  # Another process of this home has just replaced it.
                continue
            if self._is_alias(owner):
                if len(marker_keys) == 1:
                    return
            elif not self._is_predecessor(owner):
                raise _create_ownership_error(f"another home, whose database is {owner.location} (on {owner.hostname})")
        if not marker_keys and not self._matches_records():
            raise _create_ownership_error("another home: it holds versions that this home's database does not record")
        self._write_marker(marker_keys)

    def take_over(self, connection: Connection) -> list[str]:
        """Become the owner. Return the keys of the stored versions that the database lacks, which are left in place."""
        recorded_versions = {(row.model, row.number) for row in connection.execute(select(versions))}
        unrecorded_keys = []
        for (model, number), key in self._list_stored_versions().items():
            if (model, number) not in recorded_versions:
                reserve_version_number(connection, model, number)  # So that no training overwrites it.
                unrecorded_keys.append(key)
        self._write_marker(self._list_marker_keys())
        return sorted(unrecorded_keys)

    def _get_location(self, connection: Connection) -> str:
        if self._database.is_shared:
            query = "SELECT datname, oid FROM pg_database WHERE datname = current_database()"
            name, oid = connection.exec_driver_sql(query).one()
            return f"{name} in PostgreSQL, OID {oid}"
        if self._storage.directory and self._is_database_file(self._storage.directory / SQLITE_FILE):
            return SQLITE_FILE
        return str(self._sqlite_path)

    def _is_database_file(self, path: Path) -> bool:
        return path.exists() and _get_file_id(path) == _get_file_id(self._sqlite_path)

    def _create_home_id(self) -> str:
        with self._database.begin_write() as connection:
            home_id: str | None = connection.scalar(select(identity.c.id))  # Another replica may have been first.
            if home_id is None:
                home_id = uuid.uuid4().hex
                connection.execute(identity.insert().values(id=home_id))
            return home_id

    def _is_alias(self, owner: StorageOwner) -> bool:
        """Return whether `owner` is this database at another path that remains valid, so that its marker can stay."""
        if owner.home_id != self.identity.home_id or not owner.file_id or owner.file_id != self.identity.file_id:
            return False
        return owner.hostname != self.identity.hostname or self._is_database_file(Path(owner.location))

    def _is_predecessor(self, owner: StorageOwner) -> bool:
        """Whether `owner` is this home before a move, or a database that this one replaced in the same directory."""
        if owner.location == self.identity.location == SQLITE_FILE:
            return True
        if owner.home_id != self.identity.home_id or self._database.is_shared:
            return False
        if owner.location == self.identity.location or (owner.file_id and owner.file_id == self.identity.file_id):
            return True
        if owner.location == SQLITE_FILE:
            directory = self._storage.directory
            return directory is None or not (directory / SQLITE_FILE).exists()
        if owner.hostname != self.identity.hostname:  # A path on another machine cannot be checked.
            return False
        previous_path = Path(owner.location)
        return not previous_path.exists() or self._is_database_file(previous_path)

    def _matches_records(self) -> bool:
        """Whether a storage without a marker, as earlier releases left it, is empty or was written by this database."""
        if self.identity.location == SQLITE_FILE:
            return True
        stored_versions = self._list_stored_versions()
        if not stored_versions:
            return True
        with self._database.connect_reader() as connection:
            recorded_versions = connection.execute(select(versions)).all()
            job_models = set(connection.scalars(select(jobs.c.model)))
        if not recorded_versions:  # A first training that crashed before its commit leaves a version directory.
            return {model for model, _ in stored_versions} <= job_models
        for version in recorded_versions:
            data_keys = [
                get_data_key(version.model, file) for file in TrainingInputs.model_validate(version.inputs).files
            ]
            if (version.model, version.number) in stored_versions and all(map(self._storage.files.has_key, data_keys)):
                return True
        return False

    def _list_stored_versions(self) -> dict[tuple[str, int], str]:
        stored_versions = {}
        for key in self._storage.files.list_keys("models", 3):
            path = PurePosixPath(key)
            if path.parent.name == "versions" and path.name.isdecimal():
                stored_versions[path.parts[1], int(path.name)] = key
        return stored_versions

    def _list_marker_keys(self) -> set[str]:
        keys = self._storage.files.list_keys(MARKER_PREFIX, 1)
        return {key for key in keys if not PurePosixPath(key).name.startswith(".")}

    def _write_marker(self, previous_keys: set[str]) -> None:
        """If two homes write at once, both markers remain and both homes are refused."""
        self._storage.put_bytes(self.identity.marker_key, orjson.dumps(asdict(self.identity)))
        for key in previous_keys - {self.identity.marker_key}:
            self._storage.files.remove_key(key)


def _get_file_id(path: Path) -> str:
    """Return an id that is the same at every mount point. Unlike `st_dev`, `f_fsid` usually survives a reboot."""
    return f"{os.statvfs(path).f_fsid:x}:{path.stat().st_ino}"


def _create_ownership_error(owner_description: str) -> ConflictError:
    return ConflictError(
        f"The storage belongs to {owner_description}. Set FACTORLINE_STORAGE to an unused directory or bucket prefix. "
        "If that home is lost or retired, use `factorline restore --take-over-storage` with its backup, or "
        "`factorline take-over-storage` with a copy of its database."
    )
