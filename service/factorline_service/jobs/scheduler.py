"""Retrain on a schedule or after enough feedback, and prune the versions that this leaves behind."""

import logging
import time
from dataclasses import replace

from factorline.errors import NotFoundError
from factorline_service.db.schedules import ScheduleRecord
from factorline_service.errors import BusyError
from factorline_service.home import Home
from factorline_service.jobs.submit import submit_training
from factorline_service.lifecycle.activation import cancel_if_unfinished
from factorline_service.lifecycle.prune import prune_versions
from factorline_service.lifecycle.scheduling import compute_schedule_state

log = logging.getLogger(__name__)


def run_scheduler_cycle(home: Home) -> None:
    """Queue the retrainings that are due. Any number of processes may call this at once."""
    try:
        home.cleaner.remove_discarded_files()  # First, since data files can be removed only between trainings.
    finally:
        _run_schedules(home)


def _run_schedules(home: Home) -> None:
    for schedule in home.schedules.list_enabled():
        try:
            prune_versions(home, schedule.model, schedule.config.keep)
            _submit_if_due(home, schedule)
        except NotFoundError:
            continue  # The model was deleted meanwhile.
        except Exception:  # One model's error must not stop the other schedules.
            log.exception("The schedule of %s failed.", schedule.model)


def _submit_if_due(home: Home, schedule: ScheduleRecord) -> None:
    now = time.time()
    state = compute_schedule_state(home, schedule)
    if not state.is_due(schedule.config, now) or home.jobs.has_unfinished_training(schedule.model):
        return
    position = home.feedback.get_last_position(schedule.model)
    updated_schedule = replace(schedule, fired_at=now, position=position, attempts=state.misses + 1, job=None)
    if not home.schedules.compare_and_swap(schedule, updated_schedule):
        return
    try:
        job_id = submit_training(home, schedule.model)
    except BusyError:
        home.schedules.compare_and_swap(updated_schedule, schedule)
        return
    if not home.schedules.record_job(schedule.model, job_id):
        cancel_if_unfinished(home, job_id)
