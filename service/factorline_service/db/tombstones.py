"""Queries on tombstones, which are the hashes of deleted users and documents."""

from collections.abc import Iterable

from sqlalchemy import Connection, Select, select

from factorline_service.db.database import Database
from factorline_service.db.tables import tombstones

_BATCH_SIZE = 500


def select_deleted_hashes(model: str) -> Select[str]:
    return select(tombstones.c.subject_hash).where(tombstones.c.model == model)


def filter_deleted_hashes(connection: Connection, model: str, subject_hashes: Iterable[str]) -> set[str]:
    """Return those of `subject_hashes` that have a tombstone."""
    distinct_hashes = list(set(subject_hashes))
    deleted_hashes: set[str] = set()
    for start in range(0, len(distinct_hashes), _BATCH_SIZE):
        is_in_batch = tombstones.c.subject_hash.in_(distinct_hashes[start : start + _BATCH_SIZE])
        deleted_hashes.update(connection.scalars(select_deleted_hashes(model).where(is_in_batch)))
    return deleted_hashes


def read_deleted_hashes(database: Database, model: str) -> frozenset[str]:
    with database.connect_reader() as connection:
        return frozenset(connection.scalars(select_deleted_hashes(model)))
