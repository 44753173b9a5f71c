import io
import json
import stat
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from zipfile import ZipFile

import pytest
from sqlalchemy import select

import factorline
from deployment import Deployment, parametrize_deployments
from factorline.errors import FactorlineError
from factorline_service.db.feedback import FeedbackFilter
from factorline_service.errors import ConflictError
from factorline_service.home import Home
from factorline_service.jobs.submit import Upload, submit_training
from factorline_service.lifecycle import scheduling
from factorline_service.lifecycle.archive import ArchiveWriter
from factorline_service.lifecycle.backup import create_backup, restore_backup
from factorline_service.lifecycle.prune import prune_versions
from factorline_service.lifecycle.table_dump import list_copied_tables
from factorline_service.storage.inputs import TrainingInputs
from lifecycle.helpers import (
    BILL,
    add_feedback,
    add_fixture_version,
    list_data_file_names,
    list_version_numbers,
    repack_archive,
)
from support import ADMIN_HEADERS, wait_until


def read_all_records(home):
    with home.database.connect_reader() as connection:
        return {t.name: connection.execute(select(t).order_by(*t.primary_key)).all() for t in list_copied_tables()}


def assert_files_complete(home):
    for name, active in home.models.get_active_numbers().items():
        assert active in list_version_numbers(home, name)
        for version in home.models.list_versions(name):
            factorline.load(home.storage.get_version_directory(name, version.number))
            assert all(
                home.storage.get_data_path(name, file).is_file() for file in TrainingInputs(**version.inputs).files
            )


def populate_home(home):
    add_fixture_version(home, seeds=(0, 1), active=False)
    add_fixture_version(home, "topics", like="topics")
    add_feedback(home, 1500)
    home.feedback.withdraw_examples("bills", FeedbackFilter(key=add_feedback(home, 2)))
    home.catalog.put_edits("topics", [{"id": "Åsa", "name": 'Åsa\n\u2028"', "hidden": True}])
    home.keys.create_key("shop", "predict", None, None)
    scheduling.update_schedule(home, "bills", {"every_hours": 24})
    home.jobs.cancel_job(submit_training(home, "bills"))


def assert_sequences_continue(home):
    """New rows must not take the positions of restored or withdrawn ones."""
    add_feedback(home, 1)
    assert home.feedback.count_examples_after("bills", 1502) == 1
    assert submit_training(home, "bills") == home.jobs.list_jobs()[0].id
    assert add_fixture_version(home) == 3


def test_a_restored_home_has_the_same_records_files_and_token(store, tmp_path):
    populate_home(store)
    token = store.get_admin_token()
    archive = tmp_path / "backup.zip"
    create_backup(store, archive)
    restored = Home(tmp_path / "restored")
    restore_backup(restored, archive)
    assert read_all_records(restored) == read_all_records(store)
    assert restored.get_admin_token() == token
    assert [stat.S_IMODE(path.stat().st_mode) for path in (archive, restored.token_file)] == [0o600, 0o600]
    assert_files_complete(restored)
    assert_sequences_continue(restored)


def test_a_backup_has_the_stored_column_names(store, tmp_path):
    populate_home(store)
    create_backup(store, tmp_path / "backup.zip")
    expected_columns = {
        "jobs": {"held", "deaths"},
        "stamps": {"feedback", "withdrawals", "edits", "deletions", "compacted", "rewrites"},
        "feedback": {"mark", "second_mark"},
        "edits": {"edition"},
        "schedules": {"plan"},
    }
    with ZipFile(tmp_path / "backup.zip") as archive:
        for table_name, columns in expected_columns.items():
            first_line = archive.read(f"records/{table_name}.jsonl").splitlines()[0]
            assert columns <= json.loads(first_line).keys()


def test_a_home_moves_to_many_machines_and_back(store, shared_environment, tmp_path):
    populate_home(store)
    create_backup(store, tmp_path / "one.zip")
    with Deployment(tmp_path, shared_environment) as many:
        many.run_cli_command("restore", tmp_path / "one.zip")
        many.run_cli_command("backup", tmp_path / "many.zip")
        restored_home = Home(tmp_path / "back")
        restore_backup(restored_home, tmp_path / "many.zip")
        for home in (many.home, restored_home):
            assert read_all_records(home) == read_all_records(store)
            assert_files_complete(home)
            assert_sequences_continue(home)


@parametrize_deployments("one-machine")
def test_a_backup_is_consistent_while_feedback_arrives_and_a_training_runs(deployment, any_store, tmp_path):
    acknowledged = []
    stop = Event()

    def send_feedback(server):
        while not stop.is_set():
            key = str(len(acknowledged))
            body = {"examples": [BILL | {"total": 21}] * 3}
            headers = ADMIN_HEADERS | {"Idempotency-Key": key}
            server.post("/v1/models/bills/feedback", headers=headers, json=body).raise_for_status()
            acknowledged.append(key)
            stop.wait(0.05)

    def backed_up():
        due = list(acknowledged)
        archive = tmp_path / f"{len(backups)}.zip"
        assert not create_backup(any_store, archive).lacking
        backups.append((due, archive))
        stop.wait(0.3)  # Leaves the training most of the processor.

    backups = []
    server, _ = deployment.start_server_and_runner()
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send_feedback, server)
        try:
            job = server.post_retrain("bills")
            wait_until(lambda: (acknowledged or sending.done()) and server.get_job_record(job)["state"] != "queued")
            wait_until(lambda: backed_up() or server.get_job_record(job)["finished_at"])
            backed_up()
        finally:
            stop.set()
        sending.result()

    seen = set()
    for due, archive in (*backups[:-3][:: len(backups) // 4 + 1], *backups[-3:]):
        restored = Home(tmp_path / archive.stem)
        restore_backup(restored, archive)
        assert_files_complete(restored)
        feedback = list(restored.feedback.read_examples("bills", FeedbackFilter()))
        batches = Counter(example.key for example in feedback)
        assert set(due) <= batches.keys() and set(batches.values()) == {3}
        assert feedback[-1].position == restored.feedback.get_last_position("bills")
        outcome = restored.jobs.get_job(job)
        assert list_version_numbers(restored) == ([1] if outcome.state == "failed" else [1, 2])
        seen.add(outcome.version)
    assert seen == {None, 2}


def test_writes_between_two_tables_are_all_left_out(any_store, tmp_path, monkeypatch):
    add_feedback(any_store, 2)
    before = read_all_records(any_store)
    opened = ArchiveWriter.open_member
    tables = iter(list_copied_tables())

    def open_after_a_write(writer, member):
        if member.startswith("records/") and next(tables) is not list_copied_tables()[0]:
            add_feedback(any_store, 1)
            add_fixture_version(any_store)
        return opened(writer, member)

    monkeypatch.setattr(ArchiveWriter, "open_member", open_after_a_write)
    create_backup(any_store, tmp_path / "backup.zip")
    restored = Home(tmp_path / "restored")
    restore_backup(restored, tmp_path / "backup.zip")
    assert read_all_records(restored) == before


def test_a_prune_during_the_backup_restarts_it(store, tmp_path, monkeypatch):
    add_fixture_version(store, seeds=[1], active=False)
    locate = store.storage.get_version_directory
    monkeypatch.setattr(
        store.storage, "get_version_directory", lambda *version: prune_versions(store, "bills", 0) and locate(*version)
    )
    assert not create_backup(store, tmp_path / "backup.zip").lacking
    restored = Home(tmp_path / "restored")
    restore_backup(restored, tmp_path / "backup.zip")
    assert (list_version_numbers(restored), list_data_file_names(restored)) == ([1], ["bills-0.csv"])


def test_a_damaged_version_is_named_and_does_not_stop_the_backup(store, tmp_path):
    add_fixture_version(store)
    (store.storage.get_version_directory("bills", 1) / "target.json").unlink()
    assert create_backup(store, tmp_path / "backup.zip").lacking == ["models/bills/versions/1"]
    restored = Home(tmp_path / "restored")
    assert restore_backup(restored, tmp_path / "backup.zip").lacking
    assert factorline.load(restored.storage.get_version_directory("bills", 2)).score([BILL])["scores"]


def test_restore_never_overwrites_models_or_a_first_training(store, tmp_path):
    archive = tmp_path / "backup.zip"
    create_backup(store, archive)
    add_fixture_version(store)
    with pytest.raises(ConflictError, match=r"has models \(bills\)"):
        restore_backup(store, archive)
    assert list_version_numbers(store) == [1, 2]
    starting = Home(tmp_path / "starting")
    submit_training(starting, "first", data=[Upload("first.csv", io.BytesIO(b"a\n1\n"))])
    with pytest.raises(ConflictError, match="has a job"):
        restore_backup(starting, archive)


def override_row(table, **values):
    member = f"records/{table}.jsonl"
    return lambda members: members.update({member: json.dumps(json.loads(members[member]) | values)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda members: members.pop("records/feedback.jsonl"), "missing"),
        (lambda members: members.update({"records/jobs.jsonl": "{"}), "unreadable"),
        (lambda members: members.update({"models/bills/versions/1/target.json": "{}"}), "target.json"),
        (override_row("versions", model="../x"), "cannot name a model"),
        (override_row("jobs", id="../.."), "incomplete"),
        (
            override_row("jobs", request={"inputs": {"data": [{"sha256": "..", "name": "x"}]}}),
            "cannot name a data file",
        ),
        (override_row("models", colour="red"), "newer release"),
        (override_row("models", active=None), "cannot be stored"),
    ],
)
def test_a_bad_backup_leaves_the_home_empty(store, tmp_path, change, cause):
    store.jobs.cancel_job(submit_training(store, "bills"))
    archive = tmp_path / "backup.zip"
    create_backup(store, archive)
    restored = Home(tmp_path / "restored")
    with pytest.raises(FactorlineError, match=cause):
        restore_backup(restored, repack_archive(archive, change))
    assert not any(read_all_records(restored).values())
    assert not [path for path in restored.root.glob("*/*") if path.parent.name != "owner"]
