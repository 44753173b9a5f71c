import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

from factorline.errors import NotFoundError
from factorline_service.db.models import VersionRecord
from factorline_service.db.tables import metadata
from factorline_service.jobs.scheduler import run_scheduler_cycle
from factorline_service.jobs.submit import Upload, submit_training
from factorline_service.lifecycle import scheduling
from factorline_service.lifecycle.activation import promote_version, roll_back_model
from factorline_service.lifecycle.prune import delete_model, prune_versions, select_prunable_versions
from lifecycle.helpers import add_feedback, add_fixture_version, list_data_file_names, list_version_numbers


def test_old_versions_are_removed_with_the_files_that_only_they_reference(any_store, wait):
    for seeds in ((1, 2), (2, 3), (3, 4)):
        add_fixture_version(any_store, seeds=seeds)
    wait(10)
    assert prune_versions(any_store, "bills", 1, dry_run=True).removed == [1, 2]
    assert list_version_numbers(any_store) == [1, 2, 3, 4]
    assert prune_versions(any_store, "bills", 1).removed == [1, 2]
    assert list_version_numbers(any_store) == [3, 4]
    assert list_data_file_names(any_store) == ["bills-2.csv", "bills-3.csv", "bills-4.csv"]
    with pytest.raises(NotFoundError, match="no version 1"):
        promote_version(any_store, "bills", 1)


def test_rejected_versions_do_not_evict_rollback_targets(store, wait):
    add_fixture_version(store)
    for _ in range(4):
        add_fixture_version(store, active=False)
    wait(10)
    prune_versions(store, "bills", 1)
    assert list_version_numbers(store) == [1, 2, 6]
    assert roll_back_model(store, "bills") == 1


def test_a_version_that_a_replica_or_a_job_may_be_reading_stays(store, wait):
    job = submit_training(store, "bills")
    add_fixture_version(store)
    assert prune_versions(store, "bills", 0).in_use == [1]
    wait(600)
    assert prune_versions(store, "bills", 0).in_use == [1]
    store.jobs.cancel_job(job)
    assert prune_versions(store, "bills", 0).removed == [1]


def test_a_file_that_a_queued_job_uploaded_again_stays(store, wait):
    content = next(store.root.glob("models/bills/data/*/*")).read_bytes()
    add_fixture_version(store, seeds=[1])
    wait(10)
    submit_training(store, "bills", data=[Upload("bills-0.csv", io.BytesIO(content))])
    assert prune_versions(store, "bills", 0).removed == [1]
    assert list_data_file_names(store) == ["bills-0.csv", "bills-1.csv"]


def test_files_wait_for_a_running_training(store):
    add_fixture_version(store, seeds=[1], active=False)
    job = store.jobs.start_job(submit_training(store, "bills"))
    prune_versions(store, "bills", 0)
    assert (list_version_numbers(store), len(list_data_file_names(store))) == ([1], 2)
    store.jobs.end_job(job, "failed", "")
    run_scheduler_cycle(store)
    assert list_data_file_names(store) == ["bills-0.csv"]


def test_a_number_is_never_used_twice(store):
    add_fixture_version(store, active=False)
    assert prune_versions(store, "bills", 0).removed == [2]
    assert add_fixture_version(store) == 3
    delete_model(store, "bills")
    assert add_fixture_version(store) == store.models.get_active_number("bills") == 4


def test_files_that_a_crash_left_are_removed_at_the_next_tick(store, monkeypatch):
    add_fixture_version(store, seeds=[1], active=False)
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(store.storage, "remove_version", lambda *_: 1 / 0)
        prune_versions(store, "bills", 0)
    assert len(list_data_file_names(store)) == 2
    run_scheduler_cycle(store)
    assert (list_version_numbers(store), list_data_file_names(store)) == ([1], ["bills-0.csv"])


def test_deleting_a_model_leaves_nothing_of_it_and_all_of_another(any_store):
    add_fixture_version(any_store, "other")
    for name in ("bills", "other"):
        add_feedback(any_store, 3, name)
        any_store.catalog.put_edits(name, [{"id": "a", "hidden": True}])
        scheduling.update_schedule(any_store, name, {"every_hours": 1})
        submit_training(any_store, name, data=[Upload("waiting.csv", io.BytesIO(b"total\n1\n"))])

    def count_rows(name):
        tables = [table for table in metadata.sorted_tables if "model" in table.c]
        with any_store.database.connect_reader() as connection:
            return sum(connection.scalar(select(func.count()).where(table.c.model == name)) for table in tables)

    before = count_rows("other")
    delete_model(any_store, "bills")
    assert (count_rows("bills"), count_rows("other")) == (0, before)
    assert list(any_store.models.get_active_numbers()) == ["other"]
    assert list(any_store.storage.files.list_keys("models", 1)) == ["models/other"]
    assert len(any_store.storage.files.list_keys("folders", 1)) == any_store.database.is_shared
    assert list_data_file_names(any_store, "other") == ["bills-0.csv", "waiting.csv"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 8), min_size=1, max_size=20), st.integers(0, 3), st.integers(1, 22))
def test_no_version_is_removed_that_was_active_since_a_given_time(activations, keep, since):
    last = {number: activated_at for activated_at, number in enumerate(activations, 1)}
    history = [VersionRecord("bills", number, {}, 0, last.get(number)) for number in range(1, 9)]
    pruning = select_prunable_versions(history, activations[-1], keep, since)
    assert {activations[-1], *activations[max(since - 2, 0) :]}.isdisjoint(pruning.removed)
    assert len(history) - len(pruning.removed) - len(pruning.in_use) <= 1 + 2 * keep


def test_deleting_a_model_removes_its_checkpoints_and_prediction_files_without_a_server(store):
    job_id = "a" * 32
    store.jobs.add_job(job_id, "bills", "predict")
    store.storage.put_bytes(f"jobs/{job_id}/result/result.jsonl", b"{}")
    (store.storage.checkpoint_directory / "bills").mkdir(parents=True)
    delete_model(store, "bills")
    assert not store.storage.files.list_keys("jobs", 1)
    assert not list(store.storage.checkpoint_directory.iterdir())
