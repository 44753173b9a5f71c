"""Remove the stored files that `mark_discarded` has queued. Records are deleted first, so none names a missing file."""

from typing import Any

from sqlalchemy import Row, exists, select

from factorline_service.db.database import Database
from factorline_service.db.jobs import find_oldest_job_time, list_referenced_files
from factorline_service.db.models import find_active_number
from factorline_service.db.tables import discards, jobs
from factorline_service.storage.disk_reserve import DiskReserve
from factorline_service.storage.inputs import StoredFile
from factorline_service.storage.storage import Storage

# A running training may use data files that no record names yet.
_has_running_training = exists().where(
    jobs.c.model == discards.c.name, jobs.c.kind == "train", jobs.c.state == "running"
)
_is_removable = discards.c.version.is_not(None) | ~_has_running_training


class StorageCleaner:
    def __init__(self, database: Database, storage: Storage, reserve: DiskReserve) -> None:
        self._database = database
        self._storage = storage
        self._reserve = reserve

    def has_discarded_files(self, model: str) -> bool:
        with self._database.connect_reader() as connection:
            return connection.scalar(select(discards.c.position).filter_by(name=model).limit(1)) is not None

    def remove_discarded_files(self, model: str | None = None) -> None:
        """Remove the discarded files of `model` or of all models.

        A data file that is referenced again stays. What a crash or a running training delays is left for the next call.
        """
        query = select(discards).where(_is_removable).order_by(discards.c.position)
        with self._database.connect_reader() as connection:
            rows = connection.execute(query.filter_by(name=model) if model else query).all()
        if not rows:
            return
        with self._reserve.release_space():
            self._storage.verify_owner()
            for row in rows:
                self._process_discard(row)

    def _process_discard(self, row: Row[Any]) -> None:
        if row.version:
            self._storage.remove_version(row.name, row.version)
        # A job may upload the same bytes or the same name again. While the write lock is held, none can start.
        with self._database.begin_write() as connection:
            statement = discards.delete().where(discards.c.position == row.position, _is_removable)
            is_claimed = connection.execute(statement).rowcount > 0
            if not is_claimed or row.version:
                return
            if row.file:
                referenced_files = list_referenced_files(connection, row.name)
                self._storage.remove_unused_data(row.name, [StoredFile(**row.file)], referenced_files)
            elif not find_active_number(connection, row.name) and not find_oldest_job_time(connection, row.name):
                self._storage.files.remove_key(f"models/{row.name}")
