"""Models, their versions, and the pointer to each model's active version."""

import re
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from factorline.errors import InputError, NotFoundError
from factorline_service.db.database import Database
from factorline_service.db.tables import discards, map_row, models, version_numbers, versions
from factorline_service.errors import ConflictError
from factorline_service.storage.inputs import StoredFile, TrainingInputs

_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


@dataclass(frozen=True)
class VersionRecord:
    model: str
    number: int
    inputs: dict[str, Any]
    """A serialised `TrainingInputs`."""
    created_at: float
    activated_at: float | None
    """The time of the last activation. None if the version has never been active."""


class ModelRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_active_numbers(self) -> dict[str, int]:
        """Return the number of every model's active version, by name."""
        with self._database.connect_reader() as connection:
            return {row.name: row.active for row in connection.execute(select(models).order_by(models.c.name))}

    def check_name(self, name: str) -> None:
        """Raise InputError unless `name` is safe in a URL and as a directory on a case-insensitive file system."""
        validate_model_name(name)
        for existing_name in self.get_active_numbers():
            if existing_name != name and existing_name.lower() == name.lower():
                raise InputError(
                    f"{name!r} differs from the model {existing_name!r} only in case. Use that name or another."
                )

    def get_active_number(self, name: str) -> int:
        with self._database.connect_reader() as connection:
            return require_model(connection, name)

    def list_versions(self, name: str) -> list[VersionRecord]:
        """Return the model's versions, newest first."""
        with self._database.connect_reader() as connection:
            return read_versions(connection, name)

    def get_version(self, name: str, number: int) -> VersionRecord:
        with self._database.connect_reader() as connection:
            return require_version(connection, name, number)

    def list_predecessors(self, name: str, number: int) -> list[int]:
        """Return the versions below `number` that have been active, most recently activated first.

        This order puts a version that was rolled back after the one that replaced it.
        """
        activations = [
            (version.activated_at, version.number)
            for version in self.list_versions(name)
            if version.activated_at and version.number < number
        ]
        return [predecessor for _, predecessor in sorted(activations, reverse=True)]

    def find_rollback_target(self, name: str, number: int | None) -> int:
        """Return `number` if that version exists, or for None the version that was active before the current one."""
        active_number = self.get_active_number(name)
        if number is not None:
            return self.get_version(name, number).number
        predecessors = self.list_predecessors(name, active_number)
        if not predecessors:
            raise ConflictError(f"{name!r} has no active version before {active_number}. Name a `version` to activate.")
        return predecessors[0]

    def activate_version(self, name: str, number: int) -> None:
        with self._database.begin_write() as connection:
            set_active_version(connection, name, number)


def is_valid_model_name(name: str) -> bool:
    return bool(_NAME_PATTERN.fullmatch(name))


def validate_model_name(name: str) -> None:
    if not is_valid_model_name(name):
        raise InputError(
            f"{name!r} cannot name a model. Use up to 64 letters, digits, '.', '_' and '-', "
            "and start with a letter or digit."
        )


def can_train(inputs: TrainingInputs) -> bool:
    """Return whether `inputs` has examples or a label file. Only a version imported without its data has neither."""
    return bool(inputs.data) or "labels" in inputs.tables


def find_active_number(connection: Connection, name: str) -> int | None:
    number: int | None = connection.scalar(select(models.c.active).where(models.c.name == name))
    return number


def require_model(connection: Connection, name: str) -> int:
    """Return the number of the model's active version, or raise NotFoundError."""
    number = find_active_number(connection, name) if is_valid_model_name(name) else None
    if number is not None:
        return number
    names = connection.scalars(select(models.c.name).order_by(models.c.name)).all()
    advice = f"The models are: {', '.join(names)}." if names else "Train one with `factorline train`."
    raise NotFoundError(f"There is no model named {name!r}. {advice}")


def read_versions(connection: Connection, name: str) -> list[VersionRecord]:
    query = select(versions).where(versions.c.model == name).order_by(versions.c.number.desc())
    return [VersionRecord(**map_row(versions, row)) for row in connection.execute(query)]


def require_version(connection: Connection, name: str, number: int) -> VersionRecord:
    row = connection.execute(select(versions).filter_by(model=name, number=number)).first()
    if row:
        return VersionRecord(**map_row(versions, row))
    existing_numbers = ", ".join(str(version.number) for version in read_versions(connection, name))
    raise NotFoundError(f"{name!r} has no version {number}. Its versions are: {existing_numbers}.")


def reserve_version_number(connection: Connection, name: str, number: int) -> None:
    """Keep `number`, whose version is being removed or has no record, from being assigned again."""
    last_number = max(_get_last_reserved_number(connection, name), number)
    connection.execute(version_numbers.delete().where(version_numbers.c.name == name))
    connection.execute(version_numbers.insert().values(name=name, last_number=last_number))


def add_version(connection: Connection, name: str, inputs: dict[str, Any]) -> int:
    """Record a version under a number that `name` has never had, and return it. The first one creates the model."""
    newest_number = connection.scalar(select(func.max(versions.c.number)).where(versions.c.model == name))
    number: int = max(newest_number or 0, _get_last_reserved_number(connection, name)) + 1
    if find_active_number(connection, name) is None:
        connection.execute(models.insert().values(name=name, active=number))
    connection.execute(versions.insert().values(model=name, number=number, inputs=inputs, created_at=time.time()))
    return number


def set_active_version(connection: Connection, name: str, number: int) -> None:
    require_version(connection, name, number)  # It may have been pruned since the caller read it.
    connection.execute(models.update().where(models.c.name == name).values(active=number))
    connection.execute(versions.update().filter_by(model=name, number=number).values(activated_at=time.time()))


def update_version_inputs(connection: Connection, version: VersionRecord, changes: dict[str, Any]) -> None:
    """Merge `changes` into the stored inputs, which another deletion may have changed since `version` was read."""
    is_version = (versions.c.model == version.model) & (versions.c.number == version.number)
    stored_inputs = connection.scalar(select(versions.c.inputs).where(is_version))
    if stored_inputs is not None:
        connection.execute(versions.update().where(is_version).values(inputs=stored_inputs | changes))


def mark_discarded(
    connection: Connection, name: str, *, version: int | None = None, file: StoredFile | None = None
) -> None:
    """Queue `version`, `file` or, with neither, the model's directory for `StorageCleaner.remove_discarded_files`."""
    connection.execute(discards.insert().values(name=name, version=version, file=file and file.model_dump()))


def discard_unrecorded_versions(connection: Connection, name: str, stored_numbers: set[int]) -> None:
    """Mark the versions in `stored_numbers` that have no record as discarded. A takeover or a crash leaves these."""
    recorded_numbers = {version.number for version in read_versions(connection, name)}
    for number in stored_numbers - recorded_numbers:
        reserve_version_number(connection, name, number)  # Otherwise a new version could take the discarded number.
        mark_discarded(connection, name, version=number)


def _get_last_reserved_number(connection: Connection, name: str) -> int:
    return connection.scalar(select(version_numbers.c.last_number).where(version_numbers.c.name == name)) or 0
