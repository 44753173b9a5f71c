"""Change a model's active version manually."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import factorline
from factorline.errors import FactorlineError, NotFoundError, VersionError
from factorline_service.db.models import set_active_version
from factorline_service.db.schedules import pause_schedule
from factorline_service.errors import ConflictError
from factorline_service.home import Home
from factorline_service.lifecycle.job_lease import cancel_and_clean_up


def promote_version(home: Home, name: str, number: int) -> None:
    """Activate version `number`, regardless of its gate result. Automatic retraining continues from it."""
    _verify_loadable(home, name, number)
    home.models.activate_version(name, number)
    home.notify_change()


def roll_back_model(home: Home, name: str, number: int | None = None) -> int:
    """Activate an earlier version, and pause automatic retraining, which would reintroduce the regression."""
    number = home.models.find_rollback_target(name, number)
    _verify_loadable(home, name, number)
    with home.database.begin_write() as connection:
        set_active_version(connection, name, number)
        scheduled_job_id = pause_schedule(connection, name)
    if scheduled_job_id:
        cancel_if_unfinished(home, scheduled_job_id)
    home.notify_change()
    return number


def cancel_if_unfinished(home: Home, job_id: str) -> None:
    with suppress(ConflictError, NotFoundError):
        cancel_and_clean_up(home, job_id)


def load_checked_version(directory: Path, subject: str) -> Any:
    try:
        return factorline.load(directory)
    except Exception as error:  # Files with valid checksums can still be unreadable for this release.
        cause = str(error) if isinstance(error, FactorlineError) else repr(error)
        raise VersionError(f"{subject} cannot be loaded. {cause}") from error


def _verify_loadable(home: Home, name: str, number: int) -> None:
    home.models.get_active_number(name)
    home.models.get_version(name, number)
    load_checked_version(home.storage.get_version_directory(name, number), f"Version {number} of {name!r}")
