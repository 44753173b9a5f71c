"""Stored feedback. It belongs to the model and not to a version, so only a withdrawal or a deletion removes it."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, and_, func, select

from factorline.errors import InputError
from factorline_service.db.change_counters import get_or_create_counters, read_counters, update_counters
from factorline_service.db.database import Database
from factorline_service.db.jobs import record_concurrent_deletion
from factorline_service.db.models import read_versions, update_version_inputs
from factorline_service.db.tables import feedback, receipts, tombstones
from factorline_service.db.tombstones import filter_deleted_hashes, select_deleted_hashes
from factorline_service.errors import ConflictError
from factorline_service.storage.removal_log import RemovalLog

_PAGE_SIZE = 1000


class FeedbackExample(NamedTuple):
    """A validated row with the standard column names."""

    row: dict[str, Any]
    subject_hashes: Sequence[str]
    """The hashes of up to two subjects by which a deletion can match the row."""


class StoredFeedback(NamedTuple):
    position: int
    task: str
    key: str | None
    row: dict[str, Any]
    created_at: float


class FeedbackReceipt(NamedTuple):
    stored_count: int
    is_repeated: bool


@dataclass(frozen=True)
class FeedbackFilter:
    """Matches the feedback that meets every condition that is set."""

    key: str | None = None
    since: float | None = None
    until: float | None = None
    """The exclusive upper bound of the arrival time."""
    after_position: int = 0
    last_position: int | None = None

    def build_condition(self, model: str) -> ColumnElement[bool]:
        conditions = [feedback.c.model == model, feedback.c.position > self.after_position]
        if self.key is not None:
            conditions.append(feedback.c.key == self.key)
        if self.since is not None:
            conditions.append(feedback.c.created_at >= self.since)
        if self.until is not None:
            conditions.append(feedback.c.created_at < self.until)
        if self.last_position is not None:
            conditions.append(feedback.c.position <= self.last_position)
        return and_(*conditions)


class FeedbackRepository:
    def __init__(self, database: Database, removal_log: RemovalLog) -> None:
        self._database = database
        self._removal_log = removal_log

    def add_examples(
        self, model: str, task: str, examples: Sequence[FeedbackExample], key: str | None, digest: str
    ) -> FeedbackReceipt:
        """Store `examples` atomically, except those of deleted users and documents.

        `key` is the request's idempotency key and `digest` the hash of its rows.
        """
        with self._database.begin_write() as connection:
            counters = get_or_create_counters(connection, model)
            receipt = _find_receipt(connection, model, key, digest) if key else None
            if receipt:
                return receipt
            subject_hashes = (subject_hash for example in examples for subject_hash in example.subject_hashes)
            deleted_hashes = (
                filter_deleted_hashes(connection, model, subject_hashes) if counters.deletion_count else set()
            )
            shared_columns = {"model": model, "task": task, "key": key, "created_at": time.time()}
            rows = [
                shared_columns | _build_example_columns(example)
                for example in examples
                if deleted_hashes.isdisjoint(example.subject_hashes)
            ]
            if rows:
                connection.execute(feedback.insert(), rows)
                last_position = connection.execute(select(func.max(feedback.c.position))).scalar_one()
                update_counters(connection, model, feedback_position=last_position)
            if key:
                connection.execute(
                    receipts.insert().values(model=model, key=key, digest=digest, stored_count=len(rows))
                )
        return FeedbackReceipt(len(rows), is_repeated=False)

    def get_last_position(self, model: str) -> int:
        """Return the position of the model's latest feedback, or 0."""
        return read_counters(self._database, model).feedback_position

    def count_examples_after(self, model: str, position: int) -> int:
        query = select(func.count()).where(FeedbackFilter(after_position=position).build_condition(model))
        with self._database.connect_reader() as connection:
            return connection.execute(query).scalar_one()

    def read_examples(self, model: str, feedback_filter: FeedbackFilter) -> Iterator[StoredFeedback]:
        """Yield the matching feedback, oldest first. Each page is one query, so a slow consumer holds no connection."""
        columns = (feedback.c[name] for name in ("position", "task", "key", "example", "created_at"))
        query = select(*columns).where(feedback_filter.build_condition(model))
        query = query.order_by(feedback.c.position).limit(_PAGE_SIZE)
        last_position = feedback_filter.after_position
        while True:
            with self._database.connect_reader() as connection:
                page = connection.execute(query.where(feedback.c.position > last_position)).all()
            for position, task, key, example, created_at in page:
                yield StoredFeedback(position, task, key, orjson.loads(example), created_at)
            if len(page) < _PAGE_SIZE:
                return
            last_position = page[-1].position

    def withdraw_examples(self, model: str, feedback_filter: FeedbackFilter) -> int:
        """Delete the matching feedback, and return the number of examples."""
        if feedback_filter == FeedbackFilter():
            raise InputError("Say what to withdraw with key, since or until. For everything, give until as now.")
        with self._database.begin_write() as connection:
            counters = get_or_create_counters(connection, model)
            removed_count = connection.execute(feedback.delete().where(feedback_filter.build_condition(model))).rowcount
            if removed_count:
                update_counters(connection, model, withdrawal_count=counters.withdrawal_count + 1)
        if removed_count:
            self._removal_log.append_removal("withdrawal", model, **asdict(feedback_filter))
        return removed_count

    def create_tombstones(self, model: str, subject_hashes: Collection[str]) -> int:
        """Commit and log tombstones for `subject_hashes`. Return the number of examples that they delete."""
        with self._database.begin_write() as connection:
            removed_count = add_tombstones(connection, model, subject_hashes)
        self._removal_log.append_removal("tombstones", model, hashes=sorted(subject_hashes))
        return removed_count


def add_tombstones(connection: Connection, model: str, subject_hashes: Collection[str]) -> int:
    """Insert the tombstones that are new and delete the feedback that they cover. Return the number of examples."""
    counters = get_or_create_counters(connection, model)
    new_hashes = set(subject_hashes) - filter_deleted_hashes(connection, model, subject_hashes)
    if not new_hashes:
        return 0
    connection.execute(tombstones.insert(), [{"model": model, "subject_hash": digest} for digest in new_hashes])
    update_counters(connection, model, deletion_count=counters.deletion_count + 1)
    deleted_hashes = select_deleted_hashes(model)
    has_tombstone = feedback.c.subject_hash.in_(deleted_hashes) | feedback.c.second_subject_hash.in_(deleted_hashes)
    is_covered = (feedback.c.model == model) & has_tombstone
    first_position = connection.scalar(select(func.min(feedback.c.position)).where(is_covered))
    record_concurrent_deletion(connection, model, first_position)
    if first_position is None:
        return 0
    _flag_versions(connection, model, first_position)
    return connection.execute(feedback.delete().where(is_covered)).rowcount


def _find_receipt(connection: Connection, model: str, key: str, digest: str) -> FeedbackReceipt | None:
    """Return the receipt of an earlier request with `key`. Raise ConflictError if that request had other rows."""
    query = select(receipts.c.digest, receipts.c.stored_count).filter_by(model=model, key=key)
    row = connection.execute(query).first()
    if row is None:
        return None
    stored_digest, stored_count = row
    if stored_digest != digest:
        raise ConflictError(f"The idempotency key {key!r} was used for other examples. Use a new key.")
    return FeedbackReceipt(stored_count, is_repeated=True)


def _flag_versions(connection: Connection, model: str, position: int) -> None:
    """Set `trained_on_deleted` on the versions whose training read the feedback at `position`."""
    for version in read_versions(connection, model):
        if version.inputs.get("feedback", 0) >= position:
            update_version_inputs(connection, version, {"trained_on_deleted": True})


def _build_example_columns(example: FeedbackExample) -> dict[str, str | None]:
    subject_hashes = [*example.subject_hashes, None, None]
    return {
        "example": orjson.dumps(example.row).decode(),
        "subject_hash": subject_hashes[0],
        "second_subject_hash": subject_hashes[1],
    }
