"""Back up a home while it is in use, and restore it into a local or a shared deployment.

The records are read in one snapshot, and then the files that they reference are copied. Writers are not blocked. If one
prunes or rewrites such a file first, the backup restarts from a newer snapshot.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Connection, select
from sqlalchemy.exc import StatementError

from factorline.artifacts.directory import VersionDirectory
from factorline.errors import VersionError
from factorline_service.db.models import validate_model_name
from factorline_service.db.ownership import MARKER_PREFIX
from factorline_service.db.tables import REVISION, discards, jobs, models, versions
from factorline_service.errors import ConflictError
from factorline_service.feedback.erasure import purge_deleted_data
from factorline_service.home import Home
from factorline_service.lifecycle import archive, table_dump
from factorline_service.lifecycle.replay import ReplaySummary, replay_removals, select_related_removals
from factorline_service.storage.inputs import StoredFile, TrainingInputs, TrainingRequest
from factorline_service.storage.removal_log import LOG_PREFIX, Removal, read_removal
from factorline_service.storage.storage import get_data_key, get_version_key

MAX_ATTEMPTS = 5


class BackupIndex(BaseModel):
    """A backup's index."""

    created_at: float
    revision: str
    rows: dict[str, int]
    lacking: list[str]
    """The keys of the versions and data files that were damaged or missing in the home."""
    admin_token: str | None
    home_id: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")
    storage_directory: Path | None = None
    """Where that home logs its later removals, unless it uses a bucket."""


class RestoreResult(BackupIndex):
    replay: ReplaySummary
    unrecorded_keys: list[str]
    """The versions in a storage that was taken over which the backup does not record."""


class _VersionRow(BaseModel):
    model: str
    number: int
    inputs: TrainingInputs


class _TrainingJobRow(BaseModel):
    id: str = Field(pattern=r"^[0-9a-f]{32}$")
    model: str
    request: TrainingRequest | None


class _StaleSnapshotError(Exception):
    """Files did not match the snapshot. If the same files fail in the next attempt, they are damaged."""


def create_backup(home: Home, path: Path) -> BackupIndex:
    previous_missing_keys: list[str] = []
    for _ in range(MAX_ATTEMPTS):
        with suppress(_StaleSnapshotError), archive.create_archive(path, compress=True) as writer:
            index = _write_snapshot(home, writer)
            if not set(index.lacking) <= set(previous_missing_keys):
                previous_missing_keys = index.lacking
                raise _StaleSnapshotError
            writer.add_index("backup", **index.model_dump(mode="json"))
            return index
    raise ConflictError(
        f"Files were removed during each of {MAX_ATTEMPTS} attempts. Pause the schedules and try again."
    )


def restore_backup(home: Home, path: Path, *, take_over_storage: bool = False) -> RestoreResult:
    """Extract and verify the backup at `path`, then add all its models in one transaction.

    With `take_over_storage`, the storage may be that of the home that made the backup, whose database is lost.
    """
    if not take_over_storage:
        home.storage.verify_owner()
    with home.database.connect_reader() as connection:
        _require_empty_home(connection)
    with (
        home.storage.create_temporary_directory() as temporary_directory,
        archive.open_archive(path, "backup", temporary_directory) as source,
    ):
        try:
            index = BackupIndex.model_validate(source.index)
            version_keys, files = _list_referenced_keys(table_dump.read_table_rows(source, versions))
            _check_names(source)
        except ValidationError:
            raise source.create_damage_error("its index or its records are incomplete") from None
        version_directories = {key: source.extract_version(key) for key in version_keys if key not in index.lacking}
        data_paths = {
            key: source.extract_data_file(key, file) for key, (_, file) in files.items() if key not in index.lacking
        }
        removals = _find_later_removals(home, index)
        with home.database.begin_write() as connection:  # A long transaction, but this home is empty.
            _require_empty_home(connection)
            _check_stored_versions(home, version_directories, allow_unrecorded=take_over_storage)
            try:
                table_dump.load_tables(connection, source, list(index.rows))
            except StatementError as error:
                raise ConflictError(f"The records in {path.name} cannot be stored: {error.orig}") from None
            _drop_transient_records(connection)
            replay = replay_removals(connection, removals)
            unrecorded_keys = home.ownership.take_over(connection) if take_over_storage else []
            for key, data_path in data_paths.items():
                home.storage.files.put_file(key, data_path)
            for key, directory in version_directories.items():
                home.storage.files.commit_directory(key, home.storage.files.stage_path(directory))
    home.removal_log.append_removal("restore", index.home_id or "", backup_created_at=index.created_at)
    if index.admin_token and not home.database.is_shared and not home.token_file.exists():
        home.token_file.touch(mode=0o600)
        home.token_file.write_text(f"{index.admin_token}\n", encoding="utf-8")
    home.notify_change()
    for name in replay.erased_models:
        with suppress(ConflictError):  # A damaged version, which `lacking` names. The tombstones are in force.
            purge_deleted_data(home, name)
    return RestoreResult(**dict(index), replay=replay, unrecorded_keys=unrecorded_keys)


def _find_later_removals(home: Home, index: BackupIndex) -> list[Removal]:
    """Read the log in this home's storage, and in that of the backup's home if this machine still has it."""
    removals = {path.name: read_removal(path) for path in home.removal_log.list_paths()}
    directory = index.storage_directory
    if directory and index.home_id:
        with suppress(PermissionError):
            is_same_owner = any(directory.glob(f"{MARKER_PREFIX}/{index.home_id}-*"))
            for path in directory.glob(f"{LOG_PREFIX}/*.json"):
                removal = read_removal(path)
                if removal.home_id or is_same_owner:  # The directory may now hold an unrelated home.
                    removals.setdefault(path.name, removal)
    later_removals = [removal for removal in removals.values() if removal.created_at >= index.created_at]
    return list(select_related_removals(later_removals, index.home_id))


def _write_snapshot(home: Home, writer: archive.ArchiveWriter) -> BackupIndex:
    created_at = time.time()  # Before the snapshot, so that every removal that it lacks is logged with a later time.
    with home.database.begin_snapshot() as connection:
        counts = table_dump.dump_tables(connection, writer)
        # Oldest first, because those are the next to be pruned.
        version_keys, files = _list_referenced_keys(
            connection.execute(select(versions).order_by(versions.c.created_at)).mappings()
        )
    missing_keys = []
    for key in (*version_keys, *files):
        try:
            if key in version_keys:
                writer.add_version(key, home.storage.get_version_directory(*version_keys[key]))
            else:
                writer.add_file(key, home.storage.get_data_path(*files[key]), files[key][1].sha256)
        except (VersionError, FileNotFoundError):
            missing_keys.append(key)
    token = home.get_admin_token() if home.token_file.exists() and not home.database.is_shared else None
    return BackupIndex(
        created_at=created_at,
        revision=REVISION,
        rows=counts,
        lacking=missing_keys,
        admin_token=token,
        home_id=home.home_id,
        storage_directory=home.storage.directory,
    )


def _list_referenced_keys(rows: Iterable[Any]) -> tuple[dict[str, tuple[str, int]], dict[str, tuple[str, StoredFile]]]:
    """Return the versions and the data files that `rows` of the `versions` table reference, by storage key."""
    version_rows = [_VersionRow.model_validate(dict(row)) for row in rows]
    return (
        {get_version_key(version.model, version.number): (version.model, version.number) for version in version_rows},
        {
            get_data_key(version.model, file): (version.model, file)
            for version in version_rows
            for file in version.inputs.files
        },
    )


def _check_names(source: archive.ArchiveReader) -> None:
    """Validate the model names and file names in the records, since they become path components."""
    version_rows = [_VersionRow.model_validate(row) for row in table_dump.read_table_rows(source, versions)]
    job_rows = [
        _TrainingJobRow.model_validate(row)
        for row in table_dump.read_table_rows(source, jobs)
        if row.get("kind") == "train"
    ]
    for name in {version.model for version in version_rows} | {job.model for job in job_rows}:
        validate_model_name(name)
    all_inputs = [version.inputs for version in version_rows] + [job.request.inputs for job in job_rows if job.request]
    for inputs in all_inputs:
        for file in inputs.files:
            source.check_file(file)


def _require_empty_home(connection: Connection) -> None:
    names = connection.scalars(select(models.c.name).order_by(models.c.name)).all()
    if names:
        raise ConflictError(
            f"This home has models ({', '.join(names)}), and a restore never overwrites any. Restore into a new home."
        )
    if connection.scalar(select(jobs.c.id).where(jobs.c.finished_at.is_(None))):
        raise ConflictError("This home has a job that has not finished. Cancel it, or restore into a new home.")


def _check_stored_versions(home: Home, version_directories: dict[str, Path], allow_unrecorded: bool) -> None:
    """A restore replaces a stored version only with the backup's copy of the same version."""
    for key in home.storage.files.list_keys("models", 3):
        if Path(key).parent.name != "versions" or (allow_unrecorded and key not in version_directories):
            continue
        is_from_backup = key in version_directories and (
            _identify_version(home.storage.files.get_directory(key)) == _identify_version(version_directories[key])
        )
        if not is_from_backup:
            raise ConflictError(
                f"This home's storage has {key}, which is not from this backup, and a restore never overwrites "
                "a model. Restore into a new home, or set FACTORLINE_STORAGE to an unused location."
            )


def _identify_version(directory: Path) -> dict[str, Any]:
    """Return the manifest without the checksums that a user's deletion can change."""
    manifest = VersionDirectory(directory).read_manifest(verify=False)
    return manifest | {"files": manifest["files"].get("report.json")}


def _drop_transient_records(connection: Connection) -> None:
    """A backup holds no discarded files, no uploads of unfinished trainings and no files of prediction jobs."""
    connection.execute(discards.delete())
    connection.execute(jobs.delete().where(jobs.c.kind != "train"))
    failed_values = {"state": "failed", "finished_at": time.time()}
    detail = "The job had not finished when the backup was taken. Start it again."
    connection.execute(jobs.update().where(jobs.c.finished_at.is_(None)).values(**failed_values, detail=detail))
