"""Connect to the database, and create or upgrade its schema."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select
from sqlalchemy.exc import OperationalError

from factorline_service.db.engines import PostgreSQLEngines, SQLiteEngines
from factorline_service.db.tables import REVISION, metadata
from factorline_service.errors import ConflictError
from factorline_service.storage.disk_reserve import is_disk_full

_alembic_version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


class Database:
    """A SQLite file or a PostgreSQL URL. Many processes can share it, and committed writes survive a power failure."""

    def __init__(self, location: Path | str) -> None:
        self._engines = SQLiteEngines(location) if isinstance(location, Path) else PostgreSQLEngines(location)
        self.is_shared = isinstance(self._engines, PostgreSQLEngines)
        """Whether other machines can use this database."""

    def try_lock(self, name: str) -> Callable[[], None] | None:
        """Acquire a lock that the end of this process releases. Return its release function, or None if it is held."""
        return self._engines.try_lock(name)

    def connect_reader(self) -> Connection:
        """Return a connection for single queries, which never waits for a writer."""
        return self._engines.reader.connect()

    def begin_write(self) -> AbstractContextManager[Connection]:
        """Begin a transaction that excludes all other writers."""
        return self._engines.writer.begin()

    def begin_snapshot(self) -> AbstractContextManager[Connection]:
        """Begin a read-only transaction on a consistent snapshot. It does not block writers."""
        return self._engines.snapshots.begin()

    def get_revision(self) -> str | None:
        """Return the schema's revision, or None for an empty database."""
        with self.connect_reader() as connection:
            if not inspect(connection).has_table(_alembic_version.name):
                return None
            return connection.scalar(select(_alembic_version))

    def prepare_schema(self) -> None:
        """Create or upgrade the schema. Alembic is slow to import, so only an upgrade uses it."""
        revision = self.get_revision()
        if revision is None:
            with self.begin_write() as connection:
                if not inspect(connection).has_table(_alembic_version.name):  # Another machine may have been first.
                    metadata.create_all(connection)
                    _alembic_version.create(connection)
                    connection.execute(_alembic_version.insert().values(version_num=REVISION))
        elif revision != REVISION:
            self.run_migrations()

    def run_migrations(self) -> None:
        """Run the migrations that this database lacks."""
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        with self.begin_write() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "factorline_service.db:migrations")
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise ConflictError(f"This home comes from a newer release; upgrade Factorline. {error}") from None

    def compact_file(self) -> bool:
        """Rebuild SQLite's file and empty its log. Return False if a full disk or a backup's snapshot prevents it."""
        if self.is_shared:
            return True
        with self.connect_reader() as connection:
            try:
                connection.exec_driver_sql("VACUUM")
                is_vacuumed = True
            except OperationalError as error:
                if not is_disk_full(error):
                    raise
                is_vacuumed = False
            is_log_in_use = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        return is_vacuumed and not is_log_in_use
