"""Compute a schedule's state: its next trigger, its backoff, and whether it is due."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import Field

from factorline.errors import NotFoundError
from factorline_service.db.models import VersionRecord, can_train
from factorline_service.db.schedules import Plan, ScheduleRecord
from factorline_service.errors import ConflictError
from factorline_service.home import Home
from factorline_service.storage.inputs import TrainingInputs

INITIAL_BACKOFF_SECONDS = 600
MAX_BACKOFF_SECONDS = 86_400


class ScheduleStatus(Plan):
    model: str = Field(examples=["jobs"])
    next_at: datetime | None = Field(description="When `every_hours` next starts a job.")
    new_examples: int = Field(description="Feedback that counts towards `after_examples`.")
    misses: int = Field(description="Automatic jobs in a row that have not made an active version.")
    not_before: datetime | None = Field(description="After a miss, neither trigger fires until then.")
    job: str | None = Field(description="The last job that the schedule started.")


@dataclass(frozen=True)
class ScheduleState:
    has_data: bool
    next_at: float | None
    new_examples: int
    misses: int
    not_before: float | None

    def is_due(self, config: Plan, now: float) -> bool:
        has_enough_examples = config.after_examples is not None and self.new_examples >= config.after_examples
        is_time_reached = self.next_at is not None and now >= self.next_at
        return self.has_data and (has_enough_examples or is_time_reached) and now >= (self.not_before or 0)


def compute_schedule_state(home: Home, schedule: ScheduleRecord) -> ScheduleState:
    config = schedule.config
    active = _get_active_version(home, schedule.model)
    inputs = TrainingInputs.model_validate(active.inputs)
    miss_count = 0 if (active.activated_at or 0) > schedule.fired_at else schedule.attempts
    ended_at = schedule.fired_at
    if miss_count and schedule.job:
        with suppress(NotFoundError):  # The records of old jobs are deleted.
            finished_at = home.jobs.get_job(schedule.job).finished_at
            if finished_at:
                ended_at = max(finished_at, ended_at)
            else:
                miss_count -= 1
    return ScheduleState(
        has_data=can_train(inputs),
        next_at=schedule.fired_at + config.every_hours * 3600 if config.every_hours else None,
        # Feedback that a scheduled job has used is not new, even if that job failed or was rejected.
        new_examples=home.feedback.count_examples_after(schedule.model, max(inputs.feedback, schedule.position)),
        misses=miss_count,
        not_before=ended_at + min(INITIAL_BACKOFF_SECONDS * 2 ** (miss_count - 1), MAX_BACKOFF_SECONDS)
        if miss_count
        else None,
    )


def get_schedule_status(home: Home, name: str) -> ScheduleStatus:
    schedule = home.schedules.get_schedule(name)
    state = compute_schedule_state(home, schedule)
    next_at = max(state.next_at, state.not_before or 0) if state.next_at and not schedule.config.paused else None
    return ScheduleStatus(
        **dict(schedule.config),
        model=name,
        next_at=next_at,
        new_examples=state.new_examples,
        misses=state.misses,
        not_before=state.not_before,
        job=schedule.job,
    )


def update_schedule(home: Home, name: str, changes: dict[str, Any]) -> ScheduleStatus:
    enables_trigger = changes.get("every_hours") or changes.get("after_examples")
    if enables_trigger and not can_train(TrainingInputs.model_validate(_get_active_version(home, name).inputs)):
        raise ConflictError(
            f"The active version of {name!r} was imported without its data, so there is nothing to retrain on. "
            "Train the model once with a data file first."
        )
    home.schedules.update_config(name, changes)
    return get_schedule_status(home, name)


def _get_active_version(home: Home, name: str) -> VersionRecord:
    return home.models.get_version(name, home.models.get_active_number(name))
