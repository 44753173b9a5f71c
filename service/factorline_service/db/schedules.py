"""Schedules of automatic retraining: their configuration, and when each last fired."""

import time
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from sqlalchemy import Connection, Row, select

from factorline.errors import InputError
from factorline_service.db.database import Database
from factorline_service.db.models import require_model
from factorline_service.db.tables import map_row, schedules

DEFAULT_KEEP_COUNT = 5
MAX_KEEP_COUNT = 10_000


# The class name and the docstring are part of the OpenAPI schema.
class Plan(BaseModel):
    """When a model retrains by itself. With both triggers, whichever comes first."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    every_hours: float | None = Field(None, ge=0.01, le=10_000, description="Retrain this often.", examples=[24])
    after_examples: int | None = Field(
        None, ge=1, le=10**9, description="Retrain once this much feedback is new.", examples=[1000]
    )
    keep: int = Field(
        DEFAULT_KEEP_COUNT,
        ge=0,
        le=MAX_KEEP_COUNT,
        description="How many formerly active versions stay, and how many rejected ones.",
    )
    paused: bool = Field(False, description="Neither retrain nor prune. A rollback sets this.")

    @property
    def has_trigger(self) -> bool:
        return bool(self.every_hours or self.after_examples)

    def apply_changes(self, changes: dict[str, Any]) -> "Plan":
        """Return a validated copy with the fields in `changes` replaced."""
        try:
            return Plan.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise InputError(f"Bad schedule. {first_error['loc'][0]}: {first_error['msg']}.") from None


@dataclass(frozen=True)
class ScheduleRecord:
    model: str
    config: Plan
    fired_at: float
    """The time of the last firing, or before the first, the time at which a trigger was set."""
    position: int = 0
    """The position of the latest feedback at the last firing."""
    attempts: int = 0
    """The number of firings since a version was last activated, as of the last firing."""
    job: str | None = None


class ScheduleRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_schedule(self, model: str) -> ScheduleRecord:
        with self._database.connect_reader() as connection:
            require_model(connection, model)
            return _read_schedule(connection, model)

    def list_enabled(self) -> list[ScheduleRecord]:
        """Return the schedules that have a trigger and are not paused."""
        with self._database.connect_reader() as connection:
            records = [_parse_row(row) for row in connection.execute(select(schedules))]
        return [record for record in records if record.config.has_trigger and not record.config.paused]

    def update_config(self, model: str, changes: dict[str, Any]) -> ScheduleRecord:
        """Replace the fields in `changes`. This resets the backoff, as the operator has now seen any failures."""
        with self._database.begin_write() as connection:
            require_model(connection, model)
            previous = _read_schedule(connection, model)
            config = previous.config.apply_changes(changes)
            fired_at = previous.fired_at if previous.config.has_trigger else time.time()
            connection.execute(schedules.delete().where(schedules.c.model == model))
            row = vars(previous) | {"config": config.model_dump(), "fired_at": fired_at, "attempts": 0}
            connection.execute(schedules.insert().values(row))
            return _read_schedule(connection, model)

    def compare_and_swap(self, expected: ScheduleRecord, replacement: ScheduleRecord) -> bool:
        """Store `replacement` only if the record equals `expected`, so that only one process fires a schedule."""
        with self._database.begin_write() as connection:
            if _read_schedule(connection, expected.model) != expected:
                return False
            row = vars(replacement) | {"config": replacement.config.model_dump()}
            connection.execute(schedules.update().where(schedules.c.model == replacement.model).values(row))
            return True

    def record_job(self, model: str, job_id: str) -> bool:
        """Return False if the schedule was paused, or its model deleted, while the job was being queued."""
        with self._database.begin_write() as connection:
            result = connection.execute(schedules.update().where(schedules.c.model == model).values(job=job_id))
            return result.rowcount == 1 and not _read_schedule(connection, model).config.paused


def pause_schedule(connection: Connection, model: str) -> str | None:
    """Pause the model's schedule, if it has one, and return the id of the last job that it started."""
    schedule = _read_schedule(connection, model)
    if schedule.config.has_trigger:
        config = schedule.config.model_dump() | {"paused": True}
        connection.execute(schedules.update().where(schedules.c.model == model).values(config=config))
    return schedule.job


def _read_schedule(connection: Connection, model: str) -> ScheduleRecord:
    row = connection.execute(select(schedules).where(schedules.c.model == model)).first()
    return _parse_row(row) if row else ScheduleRecord(model, Plan(), time.time())


def _parse_row(row: Row[Any]) -> ScheduleRecord:
    fields = map_row(schedules, row)
    fields["config"] = Plan.model_validate(fields["config"])
    return ScheduleRecord(**fields)
