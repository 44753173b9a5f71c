"""What differs between SQLite and PostgreSQL: connections, the serialisation of writers, and process locks."""

import fcntl
import hashlib
import os
import sqlite3
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from factorline.errors import InputError

LOCK_TIMEOUT_SECONDS = 30
MIN_SQLITE_VERSION = (3, 35)
"""The first version that supports RETURNING."""

# Both ends close an unresponsive connection after about 25 seconds, which releases the locks of a failed machine.
_SERVER_OPTIONS = {
    "tcp_keepalives_idle": 10,
    "tcp_keepalives_interval": 5,
    "tcp_keepalives_count": 3,
    "tcp_user_timeout": "25s",
    "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
}
_CLIENT_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "application_name": "factorline",
    "client_encoding": "utf8",
}
_DISABLE_TRANSACTION_TIMEOUTS = (  # PostgreSQL has transaction_timeout from version 17.
    "SELECT set_config(name, '0', true) FROM pg_settings "
    "WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')"
)
_SQLITE_PRAGMAS = (
    "fullfsync = ON",  # On macOS, fsync leaves the data in the drive's cache. Other systems ignore this pragma.
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",
)


class SQLiteEngines:
    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
            raise InputError(
                f"This Python uses SQLite {sqlite3.sqlite_version}, and Factorline needs "
                f"{'.'.join(map(str, MIN_SQLITE_VERSION))} or newer. Use a Python with a newer SQLite, "
                "or set FACTORLINE_DATABASE_URL to a PostgreSQL database."
            )
        url = URL.create("sqlite", database=str(path))
        self.reader = create_engine(url, connect_args={"timeout": LOCK_TIMEOUT_SECONDS}, hide_parameters=True)
        event.listen(self.reader, "connect", _configure_sqlite)
        # This also runs at exit. The last connection to close checkpoints the write-ahead log.
        weakref.finalize(self, self.reader.dispose)
        self.writer = self.reader.execution_options()
        # Taking the write lock first makes read-then-write transactions wait for each other instead of failing.
        event.listen(self.writer, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        self.snapshots = self.reader.execution_options()
        event.listen(self.snapshots, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        self._lock_directory = path.with_name("work")

    def try_lock(self, name: str) -> Callable[[], None] | None:
        path = self._lock_directory / f"{name}.lock"
        self._lock_directory.mkdir(exist_ok=True)
        file = path.open("ab")

        def release_lock() -> None:
            with file:
                path.unlink(missing_ok=True)

        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink:  # Otherwise its last holder removed it after it was opened here.
                return release_lock
        file.close()
        return None


class PostgreSQLEngines:
    """Every lock belongs to a transaction, because a pooler such as PgBouncer may share a session among clients."""

    def __init__(self, address: str) -> None:
        url = _parse_database_url(address)
        options: dict[str, Any] = {name: value for name, value in _CLIENT_OPTIONS.items() if name not in url.query}
        options["prepare_threshold"] = None  # A prepared statement belongs to a session.
        # PgBouncer refuses the start-up parameter `options`, so the settings are statements. The URL overrides them.
        url_options = str(url.query.get("options", ""))
        settings = [f"{name} = '{value}'" for name, value in _SERVER_OPTIONS.items() if name not in url_options]
        self._session_settings = "".join(f"SET {setting}; " for setting in settings)
        self._transaction_settings = "".join(f"SET LOCAL {setting}; " for setting in settings)

        engine = create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
        event.listen(engine, "connect", self._configure_session)
        self.reader = engine.execution_options(isolation_level="AUTOCOMMIT")
        self.writer = engine.execution_options(isolation_level="READ COMMITTED")
        self.snapshots = engine.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        acquire_write_lock = f"{self._transaction_settings}SELECT pg_advisory_xact_lock({_compute_lock_id('write')})"
        event.listen(self.writer, "begin", lambda connection: connection.exec_driver_sql(acquire_write_lock))
        self._lock_engine = create_engine(
            url, connect_args=options, poolclass=NullPool, isolation_level="READ COMMITTED"
        )

    def try_lock(self, name: str) -> Callable[[], None] | None:
        """The transaction stays open while the lock is held. It keeps no snapshot, so it does not delay vacuuming."""
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(self._lock_engine.connect())
            connection.exec_driver_sql(self._transaction_settings + _DISABLE_TRANSACTION_TIMEOUTS)
            if not connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({_compute_lock_id(name)})").scalar():
                return None
            cleanup.pop_all()
        return connection.invalidate

    def _configure_session(self, connection: Any, _record: object) -> None:
        connection.execute(self._session_settings)
        connection.commit()


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _parse_database_url(address: str) -> URL:
    """Parse `address`. It may contain a password, so no error message includes it."""
    format_error = InputError("Write FACTORLINE_DATABASE_URL as postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise format_error from None
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise format_error
    return url.set(drivername="postgresql+psycopg")


def _compute_lock_id(name: str) -> int:
    """Return the integer by which PostgreSQL identifies the advisory lock `name`."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
