"""Remove old versions or a whole model. Records are deleted before files, so none references a missing file."""

import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select
from sqlalchemy.exc import OperationalError

from factorline_service.db.jobs import find_oldest_job_time, list_referenced_files
from factorline_service.db.models import (
    VersionRecord,
    discard_unrecorded_versions,
    is_valid_model_name,
    mark_discarded,
    read_versions,
    require_model,
    reserve_version_number,
)
from factorline_service.db.tables import feedback, metadata, models, versions
from factorline_service.home import Home
from factorline_service.storage.disk_reserve import RESERVE_BYTES, is_disk_full
from factorline_service.storage.prediction_jobs import get_job_key

GRACE_SECONDS = 300
"""How long a replica is given to finish loading a version that is no longer the active one."""

_FEEDBACK_BATCH_SIZE = 200


@dataclass(frozen=True)
class PruneResult:
    removed: list[int]
    in_use: list[int]
    """Versions that would be removed, but that a replica or a job may still be reading."""


def prune_versions(home: Home, name: str, keep: int | None = None, *, dry_run: bool = False) -> PruneResult:
    """Remove all but `keep` formerly active and `keep` rejected versions. The default is the schedule's value."""
    keep = home.schedules.get_schedule(name).config.keep if keep is None else keep
    # Usually there is nothing to remove, so check without the write lock first.
    with home.database.connect_reader() as connection:
        result = _plan_pruning(connection, name, keep)
    if dry_run:
        return result
    if result.removed:
        with home.reserve.release_space():
            with home.database.begin_write() as connection:
                result = _plan_pruning(connection, name, keep)
                _delete_versions(connection, name, result.removed)
            home.cleaner.remove_discarded_files(name)
    else:
        home.cleaner.remove_discarded_files(name)  # A crash or a training may have left files of an earlier pruning.
    return result


def require_deletable(home: Home, name: str) -> None:
    """Raise NotFoundError unless the model has records, or versions that a takeover left in the storage."""
    if not is_valid_model_name(name) or not home.storage.list_version_numbers(name):
        home.models.get_active_number(name)
        return
    home.models.check_name(name)  # On a case-insensitive file system, the versions may be those of another model.


def delete_model(home: Home, name: str) -> None:
    """Delete the model's records and files. Its jobs are deleted too, and a job without a record cannot publish."""
    require_deletable(home, name)
    prediction_jobs = home.jobs.list_prediction_jobs(name)
    is_space_low = home.reserve.get_free_bytes() < RESERVE_BYTES
    with home.reserve.release_space():
        try:
            _delete_records(home, name)
        except OperationalError as error:
            if not is_disk_full(error):
                raise
            _delete_feedback_in_batches(home, name)
            _delete_records(home, name)
        home.notify_change()
        home.cleaner.remove_discarded_files(name)
        shutil.rmtree(home.storage.checkpoint_directory / name, ignore_errors=True)
        for job in prediction_jobs:
            home.storage.files.remove_key(get_job_key(job.id))
        if is_space_low:  # Otherwise SQLite reuses the freed pages, and other writers need not wait.
            home.database.compact_file()
        home.removal_log.append_removal("model_deletion", name)


def _delete_feedback_in_batches(home: Home, name: str) -> None:
    """SQLite logs every page that a transaction changes, so a single one needs as much space as the feedback has."""
    batch = select(feedback.c.position).where(feedback.c.model == name).limit(_FEEDBACK_BATCH_SIZE)
    while True:
        with home.database.begin_write() as connection:
            if not connection.execute(feedback.delete().where(feedback.c.position.in_(batch))).rowcount:
                return


def _delete_records(home: Home, name: str) -> None:
    stored_numbers = home.storage.list_version_numbers(name)
    with home.database.begin_write() as connection:
        discard_unrecorded_versions(connection, name, stored_numbers)
        _delete_versions(connection, name, [version.number for version in read_versions(connection, name)])
        mark_discarded(connection, name)
        for table in reversed(metadata.sorted_tables):
            if "model" in table.c:
                connection.execute(table.delete().where(table.c.model == name))
        connection.execute(models.delete().where(models.c.name == name))


def select_prunable_versions(
    history: Sequence[VersionRecord], active_number: int, keep: int, in_use_since: float
) -> PruneResult:
    """Formerly active and rejected versions are counted separately, so rejections cannot evict rollback targets."""
    inactive = [version for version in history if version.number != active_number]
    former = sorted(
        (version for version in inactive if version.activated_at), key=lambda version: -(version.activated_at or 0)
    )
    rejected = sorted(
        (version for version in inactive if not version.activated_at), key=lambda version: -version.number
    )
    activations = [version.activated_at for version in history if version.activated_at]

    def estimate_replacement_time(version: VersionRecord) -> float:
        """Return an upper bound, since only the last activation of each version is recorded."""
        return min(
            (activated_at for activated_at in activations if activated_at > (version.activated_at or 0)),
            default=max(activations),
        )

    in_use = {version.number for version in former[keep:] if estimate_replacement_time(version) >= in_use_since}
    surplus = {version.number for version in (*former[keep:], *rejected[keep:])}
    return PruneResult(sorted(surplus - in_use), sorted(in_use))


def _plan_pruning(connection: Connection, name: str, keep: int) -> PruneResult:
    """A job may be reading any version that has been active since the job was created."""
    since = min(time.time() - GRACE_SECONDS, find_oldest_job_time(connection, name) or math.inf)
    return select_prunable_versions(read_versions(connection, name), require_model(connection, name), keep, since)


def _delete_versions(connection: Connection, name: str, numbers: Sequence[int]) -> None:
    referenced_files = list_referenced_files(connection, name)
    for number in numbers:
        reserve_version_number(connection, name, number)
        connection.execute(versions.delete().where(versions.c.model == name, versions.c.number == number))
        mark_discarded(connection, name, version=number)
    for file in referenced_files - list_referenced_files(connection, name):
        mark_discarded(connection, name, file=file)
