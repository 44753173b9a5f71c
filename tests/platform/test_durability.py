"""What depends on the operating system and its SQLite. macOS is simulated by its constant F_FULLFSYNC."""

import errno
import fcntl
import os
import sqlite3
from unittest.mock import ANY, Mock

import pytest

from factorline.artifacts.disk import sync_to_disk
from factorline.errors import InputError
from factorline_service.home import Home

MACOS_F_FULLFSYNC = 51


def test_sqlite_without_returning_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(InputError, match=r"SQLite 3\.34\.1, and Factorline needs 3\.35"):
        Home(tmp_path)
    assert not (tmp_path / "records.sqlite").exists()


def test_sqlite_connections_use_fullfsync(tmp_path):
    with Home(tmp_path).database.begin_write() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


@pytest.mark.parametrize(("error", "expected_fsync_count"), [(None, 0), (OSError(errno.ENOTSUP, "unsupported"), 1)])
def test_sync_uses_fullfsync_where_it_is_supported(tmp_path, monkeypatch, error, expected_fsync_count):
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", MACOS_F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", Mock(side_effect=error))
    monkeypatch.setattr(os, "fsync", Mock())
    sync_to_disk(tmp_path)
    fcntl.fcntl.assert_called_once_with(ANY, MACOS_F_FULLFSYNC)
    assert os.fsync.call_count == expected_fsync_count
