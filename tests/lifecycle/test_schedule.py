from concurrent.futures import ThreadPoolExecutor

import pytest

from factorline.errors import InputError
from factorline_service.jobs import scheduler
from factorline_service.jobs.scheduler import run_scheduler_cycle
from factorline_service.lifecycle.activation import promote_version, roll_back_model
from factorline_service.lifecycle.scheduling import get_schedule_status, update_schedule
from lifecycle.helpers import add_feedback, add_fixture_version, list_data_file_names, list_version_numbers


def run_scheduler_tick(home, ending="succeeded", **version):
    """Return whether a tick queues a job, and finish that job with the given state."""
    run_scheduler_cycle(home)
    waiting = home.jobs.list_unfinished()
    for job in waiting:
        home.jobs.end_job(job, ending, "")
        if ending != "failed":
            add_fixture_version(home, active=ending == "succeeded", **version)
    assert len(waiting) <= 1
    return bool(waiting)


def test_a_schedule_fires_on_time_and_does_not_make_up_for_downtime(store, wait):
    update_schedule(store, "bills", {"every_hours": 1})
    wait(59)
    assert not run_scheduler_tick(store)
    wait(2)
    assert run_scheduler_tick(store)
    assert not run_scheduler_tick(store)
    wait(6000)
    assert run_scheduler_tick(store)
    assert not run_scheduler_tick(store)


def test_many_replicas_fire_it_once(any_store, wait):
    update_schedule(any_store, "bills", {"every_hours": 1, "after_examples": 1})
    for round in range(1, 4):
        wait(24 * 60)
        add_feedback(any_store, 1)
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(run_scheduler_cycle, [any_store] * 12))
        assert len(any_store.jobs.list_jobs()) == round
        any_store.jobs.cancel_job(any_store.jobs.list_jobs()[0].id)


@pytest.mark.parametrize("ending", ["succeeded", "rejected", "failed"])
def test_the_same_examples_fire_it_only_once(store, wait, ending):
    update_schedule(store, "bills", {"after_examples": 5})
    add_feedback(store, 4)
    assert not run_scheduler_tick(store)
    add_feedback(store, 1)
    assert run_scheduler_tick(store, ending)
    wait(100_000)
    assert not run_scheduler_tick(store)
    add_feedback(store, 5)
    assert run_scheduler_tick(store)


def test_failures_double_the_backoff_until_a_version_is_activated(store, wait):
    update_schedule(store, "bills", {"after_examples": 1})
    fired = []
    for minute in range(0, 160, 5):
        add_feedback(store, 1)
        if run_scheduler_tick(store, "rejected"):
            fired.append(minute)
        wait(5.01)
    assert fired == [0, 10, 30, 70, 150]
    assert get_schedule_status(store, "bills").misses == 5
    promote_version(store, "bills", 6)
    assert run_scheduler_tick(store)


def test_it_waits_for_a_training_that_is_running(store, wait):
    update_schedule(store, "bills", {"every_hours": 1})
    for _ in range(3):
        wait(61)
        run_scheduler_cycle(store)
    assert len(store.jobs.list_jobs()) == 1
    assert get_schedule_status(store, "bills").misses == 0


def test_a_rollback_pauses_it_and_cancels_its_job_until_it_is_resumed(store, wait):
    add_fixture_version(store)
    update_schedule(store, "bills", {"every_hours": 1, "keep": 0})
    wait(61)
    update_schedule(store, "bills", {"keep": 1})
    run_scheduler_cycle(store)
    roll_back_model(store, "bills")
    assert [job.state for job in store.jobs.list_jobs()] == ["cancelled"]
    assert update_schedule(store, "bills", {"keep": 0}).paused
    wait(6000)
    assert not run_scheduler_tick(store)
    assert list_version_numbers(store) == [1, 2]
    assert update_schedule(store, "bills", {"paused": False}).every_hours == 1
    assert run_scheduler_tick(store)


def test_a_rollback_while_the_job_is_being_queued_wins(store, wait, monkeypatch):
    add_fixture_version(store)
    update_schedule(store, "bills", {"every_hours": 1})
    wait(61)
    submit = scheduler.submit_training
    monkeypatch.setattr(
        scheduler, "submit_training", lambda *arguments: roll_back_model(store, "bills") and submit(*arguments)
    )
    run_scheduler_cycle(store)
    assert [job.state for job in store.jobs.list_jobs()] == ["cancelled"]


def test_hourly_retraining_does_not_fill_the_disk(store, wait):
    update_schedule(store, "bills", {"every_hours": 1})
    for hour in range(1, 25):
        wait(61)
        assert run_scheduler_tick(store, "rejected" if hour % 3 == 0 else "succeeded", seeds=[hour])
    run_scheduler_cycle(store)
    assert len(list_version_numbers(store)) == len(list_data_file_names(store)) == 1 + 5 + 5


@pytest.mark.parametrize("bad", [{"every_hours": 0}, {"every_hours": float("nan")}, {"keep": -1}, {"keep": None}])
def test_a_bad_schedule_is_refused_by_name(store, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        update_schedule(store, "bills", bad)
    assert not store.schedules.list_enabled()


def test_a_model_made_from_a_label_file_alone_retrains_on_its_feedback(store):
    add_fixture_version(store, "topics", seeds=(), like="topics", labels=True)
    update_schedule(store, "topics", {"after_examples": 1})
    add_feedback(store, 1, "topics")
    run_scheduler_cycle(store)
    assert [job.model for job in store.jobs.list_unfinished()] == ["topics"]
