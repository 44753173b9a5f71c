"""Delete the stored data of users and documents.

A deletion takes effect when its tombstones are committed: no route then knows the subject, and no training reads its
rows. `purge_deleted_data` then removes the data from the disk. It derives the remaining work from the database, so any
process can finish after a crash, and a version that is added later is purged like the others.
"""

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from factorline.artifacts.directory import VersionDirectory
from factorline.errors import FactorlineError, InputError
from factorline.subjects import SubjectHasher, SubjectKind, shorten_hashes
from factorline_service.db.change_counters import get_or_create_counters, read_counters, update_counters
from factorline_service.db.jobs import list_referenced_files
from factorline_service.db.models import (
    VersionRecord,
    can_train,
    discard_unrecorded_versions,
    mark_discarded,
    update_version_inputs,
)
from factorline_service.db.tombstones import read_deleted_hashes
from factorline_service.errors import ConflictError
from factorline_service.feedback.result_erasure import list_unpurged_jobs, purge_results
from factorline_service.feedback.task_behaviors import TASK_BEHAVIORS
from factorline_service.home import Home
from factorline_service.storage.disk_reserve import is_disk_full
from factorline_service.storage.inputs import TrainingInputs
from factorline_service.storage.storage import get_data_key
from factorline_service.storage.volume import VolumeStore

MAX_SUBJECTS = 10_000


class PurgeResult(NamedTuple):
    row_count: int
    """The number of rows that this call removed from stored files."""
    is_pending: bool
    """A job, a database reader or another call still holds some of the data, or the disk is full."""


def create_tombstones(home: Home, name: str, task: str, subjects: Mapping[SubjectKind, Sequence[str]]) -> int:
    """Commit tombstones for `subjects`, and return the number of feedback examples that this deleted."""
    _validate_subjects(name, task, subjects)
    versions = home.models.list_versions(name)
    hashers = {SubjectHasher.from_settings(version.inputs.get("settings", {})) for version in versions}
    subject_hashes: set[str] = set()
    for hasher in hashers:
        for kind, values in subjects.items():
            for value in values:
                subject_hashes.update(hasher.compute_hashes(kind, value))
    with home.reserve.release_space():
        removed_count = home.feedback.create_tombstones(name, subject_hashes)
        home.notify_change()
        _discard_unreferenced_files(home, name)
    return removed_count


def _validate_subjects(name: str, task: str, subjects: Mapping[SubjectKind, Sequence[str]]) -> None:
    allowed_kinds = TASK_BEHAVIORS[task].subject_kinds
    fields = " or ".join(f"`{kind}s`" for kind in allowed_kinds)
    for kind, values in subjects.items():
        if values and kind not in allowed_kinds:
            raise InputError(f"The model {name!r} is for the {task} task and stores no {kind}s. Name {fields}.")
    all_values = [value for values in subjects.values() for value in values]
    if not 1 <= len(all_values) <= MAX_SUBJECTS or not all(value.strip() for value in all_values):
        raise InputError(f"Name from 1 to {MAX_SUBJECTS:,} {fields} to delete, none of them blank.")


def _discard_unreferenced_files(home: Home, name: str) -> None:
    """Discard the data files and versions without a record, since neither a purge nor a pruning would reach them."""
    stored_files = home.storage.list_data_files(name)
    stored_numbers = home.storage.list_version_numbers(name)
    with home.database.begin_write() as connection:
        discard_unrecorded_versions(connection, name, stored_numbers)
        for file in stored_files - list_referenced_files(connection, name):
            mark_discarded(connection, name, file=file)


def purge_deleted_data(home: Home, name: str, *, wait: bool = True) -> PurgeResult:
    """Remove the data that has tombstones from the disk. This is cheap if there is none left.

    If another process is purging the model, block until it finishes, or with `wait` false report the purge as pending.
    """
    counters = read_counters(home.database, name)
    deletion_count = counters.deletion_count
    if not deletion_count:
        return PurgeResult(0, is_pending=False)
    row_count = 0
    is_compacted = True
    if counters.compacted_deletion_count < deletion_count or _has_unpurged_data(home, name, deletion_count):
        with home.reserve.release_space(), _lock_purge(home, name, wait) as is_locked:
            if not is_locked:
                return PurgeResult(0, is_pending=True)
            try:
                purge_results(home, name, deletion_count)
                row_count = _purge_versions(home, name)
                home.cleaner.remove_discarded_files(name)  # Before the compaction, which needs the space.
            finally:
                is_compacted = _compact_after_deletion(home, name)
    home.cleaner.remove_discarded_files(name)
    is_pending = (
        not is_compacted
        or home.cleaner.has_discarded_files(name)
        or home.jobs.has_unfinished_training(name)
        or _has_unpurged_data(home, name, deletion_count)
    )
    return PurgeResult(row_count, is_pending)


@contextmanager
def _lock_purge(home: Home, name: str, wait: bool) -> Iterator[bool]:
    release_lock = home.database.try_lock(f"forget-{name}")
    while wait and not release_lock:
        time.sleep(0.1)
        release_lock = home.database.try_lock(f"forget-{name}")
    try:
        yield release_lock is not None
    finally:
        if release_lock:
            release_lock()


def _has_unpurged_data(home: Home, name: str, deletion_count: int) -> bool:
    return bool(_list_unpurged_versions(home, name, deletion_count) or list_unpurged_jobs(home, name, deletion_count))


def _list_unpurged_versions(home: Home, name: str, deletion_count: int) -> list[VersionRecord]:
    versions = home.models.list_versions(name)
    return [version for version in versions if version.inputs.get("deletions", 0) < deletion_count]


def _purge_versions(home: Home, name: str) -> int:
    """Return the number of rows removed. An error in one version is raised after the others have been purged."""
    from factorline_service.feedback.file_erasure import DataFileRewriter

    home.storage.verify_owner()
    deletion_count = read_counters(home.database, name).deletion_count
    deleted_hashes = read_deleted_hashes(home.database, name)
    rewriter = DataFileRewriter(home, name, deleted_hashes)
    error_messages = []
    removed_row_count = 0
    for version in _list_unpurged_versions(home, name, deletion_count):
        old_inputs = TrainingInputs.model_validate(version.inputs)
        try:
            has_deleted_subjects = _purge_version_directory(home, version, deleted_hashes)
            # A version that was imported without its files may have been trained on any subject.
            if has_deleted_subjects or not can_train(old_inputs):
                _flag_version(home, version)
            new_inputs = rewriter.rewrite_inputs(old_inputs).model_copy(update={"deletions": deletion_count})
        except (FactorlineError, OSError) as error:
            if is_disk_full(error):  # The version's files were not checked, and it stays unpurged.
                _flag_version(home, version)
            else:
                error_messages.append(f"Version {version.number}: {error}")
            continue
        if set(old_inputs.files) != set(new_inputs.files):
            _flag_version(home, version)
        removed_row_count = rewriter.removed_row_count
        _replace_inputs(home, version, old_inputs, new_inputs)
    if error_messages:
        raise ConflictError(
            f"The deletion is in force, but not all of its data could be removed from the disk. {error_messages[0]} "
            "Repair or prune that version, and the removal resumes automatically."
        )
    return removed_row_count


def _replace_inputs(home: Home, version: VersionRecord, old_inputs: TrainingInputs, new_inputs: TrainingInputs) -> None:
    """Point `version` at the rewritten files and discard the originals, unless a rewritten file is missing."""
    old_files = set(old_inputs.files)
    new_files = set(new_inputs.files)
    with home.database.begin_write() as connection:
        # A pruning or a failed job may have discarded an identical copy. The write lock keeps any more from removal.
        if not all(home.storage.files.has_key(get_data_key(version.model, file)) for file in new_files - old_files):
            return
        update_version_inputs(connection, version, new_inputs.model_dump(mode="json", exclude={"trained_on_deleted"}))
        for file in old_files ^ new_files:  # The copies too, in case the version has been pruned.
            mark_discarded(connection, version.model, file=file)


def _flag_version(home: Home, version: VersionRecord) -> None:
    with home.database.begin_write() as connection:
        update_version_inputs(connection, version, {"trained_on_deleted": True})


def _purge_version_directory(home: Home, version: VersionRecord, deleted_hashes: frozenset[str]) -> bool:
    """Erase the deleted users and documents from the version's directory. Return whether it had any."""
    from factorline.scored_rows import erase_scored_rows

    directory = home.storage.get_version_directory(version.model, version.number)
    hasher = SubjectHasher.from_settings(version.inputs.get("settings", {}))
    is_deleted = partial(hasher.is_deleted, deleted_hashes, "user")
    is_local_storage = isinstance(home.storage.files, VolumeStore)
    with home.storage.create_temporary_directory() as temporary_directory:
        if not is_local_storage:
            directory = shutil.copytree(directory, temporary_directory / "version")
        is_changed = erase_scored_rows(VersionDirectory(directory), shorten_hashes(deleted_hashes))
        # Each task checks for its own components, so that this also works on a version whose other files are damaged.
        for behavior in TASK_BEHAVIORS.values():
            is_changed |= behavior.erase_users(VersionDirectory(directory), is_deleted)
        if not is_changed:
            return False
        if not is_local_storage:
            home.storage.put_version(version.model, version.number, directory)
    with home.database.begin_write() as connection:  # This makes workers unmap the old files.
        counters = get_or_create_counters(connection, version.model)
        update_counters(connection, version.model, rewrite_count=counters.rewrite_count + 1)
    home.notify_change()
    return True


def _compact_after_deletion(home: Home, name: str) -> bool:
    """Remove the deleted rows that SQLite retains in its log and free pages. PostgreSQL relies on autovacuum."""
    counters = read_counters(home.database, name)
    if counters.compacted_deletion_count >= counters.deletion_count:
        return True
    if not home.database.compact_file():
        return False
    with home.database.begin_write() as connection:
        update_counters(connection, name, compacted_deletion_count=counters.deletion_count)
    return True
