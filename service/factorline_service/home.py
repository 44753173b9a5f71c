"""The entry point to one deployment's database and storage."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from factorline.errors import InputError
from factorline_service.db.api_keys import ApiKeyRepository
from factorline_service.db.catalog_edits import CatalogEditRepository
from factorline_service.db.database import Database
from factorline_service.db.feedback import FeedbackRepository
from factorline_service.db.job_repository import JobRepository
from factorline_service.db.models import ModelRepository
from factorline_service.db.notifier import ChangeNotifier, connect_redis
from factorline_service.db.ownership import SQLITE_FILE, StorageOwnership
from factorline_service.db.schedules import ScheduleRepository
from factorline_service.db.storage_cleaner import StorageCleaner
from factorline_service.settings import ServiceSettings
from factorline_service.storage.disk_reserve import MIN_FREE_BYTES, DiskReserve
from factorline_service.storage.removal_log import RemovalLog
from factorline_service.storage.storage import Storage


class Home:
    """Opens the directory `root`, creating it if necessary. Any number of threads and processes may share it.

    FACTORLINE_DATABASE_URL, FACTORLINE_STORAGE and FACTORLINE_REDIS_URL move the database, the files and the change
    notifications out of the directory, so that other machines can share them too. A storage that another home owns is
    refused, unless `verify_owner` is false because the caller is about to take it over.
    """

    def __init__(self, root: Path, *, verify_owner: bool = True) -> None:
        self.root = root.expanduser().resolve()
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.token_file = self.root / "admin-token"
        self.reserve = DiskReserve(self.root)
        settings = ServiceSettings()
        try:
            self.database = Database(settings.database_url or self.root / SQLITE_FILE)
            self.storage = Storage(self.root, settings.storage, self._verify_owner)
            self.redis = connect_redis(settings.redis_url) if settings.redis_url else None
        except ModuleNotFoundError as error:
            raise InputError(f"This set-up needs {error.name}. Run: pip install 'factorline[fleet]'") from None
        self._notifier = ChangeNotifier(self.redis)
        self.ownership = StorageOwnership(self.root, self.database, self.storage)
        self.removal_log = RemovalLog(self.storage, lambda: self.home_id)
        self.models = ModelRepository(self.database)
        self.jobs = JobRepository(self.database)
        self.feedback = FeedbackRepository(self.database, self.removal_log)
        self.catalog = CatalogEditRepository(self.database)
        self.keys = ApiKeyRepository(self.database, self.removal_log)
        self.cleaner = StorageCleaner(self.database, self.storage, self.reserve)
        self.schedules = ScheduleRepository(self.database)
        try:
            with self.reserve.release_space(MIN_FREE_BYTES), self._lock_setup():
                self.database.prepare_schema()
                self.home_id: str = self.ownership.identity.home_id
                if verify_owner:
                    with suppress(ConnectionError):  # During a bucket's outage, the check before each write remains.
                        self._verify_owner()
        except DBAPIError as error:
            location = "FACTORLINE_DATABASE_URL" if self.database.is_shared else self.root
            raise InputError(f"The records in {location} cannot be opened: {error.orig}.") from None

    def notify_change(self) -> None:
        """Wake the callers of `wait_for_change` in this process, and with Redis in all processes."""
        self._notifier.notify_change()

    def wait_for_change(self, timeout: float) -> None:
        """Block until the database may have changed, for at most `timeout` seconds."""
        self._notifier.wait_for_change(timeout)

    def get_admin_token(self) -> str:
        """Return the home's token, which is generated on first use into a file that only its owner can read."""
        if self.database.is_shared:
            raise InputError(
                "Set FACTORLINE_ADMIN_TOKEN to the same long random text on every server that shares these records. "
                "`openssl rand -hex 32` makes one."
            )
        with self._lock_setup(), os.fdopen(os.open(self.token_file, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            token = file.read().strip()
            if not token:
                token = secrets.token_urlsafe(32)
                file.write(f"{token}\n")
            return token

    def _verify_owner(self) -> None:
        self.ownership.verify_owner()

    @contextmanager
    def _lock_setup(self) -> Iterator[None]:
        """Serialise the set-up of processes that start at the same time."""
        with (self.root / "setup.lock").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
