import io
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from factorline.errors import InputError, ProcessKilledError, TrainingError
from factorline.settings import SPELLING
from factorline_service.db.database import Database
from factorline_service.db.job_repository import MAX_UNFINISHED_JOBS
from factorline_service.db.tables import REVISION, jobs, metadata
from factorline_service.errors import BusyError, ConflictError
from factorline_service.home import Home
from factorline_service.jobs import attempt
from factorline_service.jobs.attempt import JobAttempt
from factorline_service.jobs.foreground import train_in_foreground
from factorline_service.jobs.publish import publish_version
from factorline_service.jobs.run import run_job
from factorline_service.jobs.submit import Upload, submit_training
from factorline_service.lifecycle.job_lease import recover_jobs
from factorline_service.storage.inputs import StoredFile, TrainingInputs
from factorline_service.storage.storage import sanitize_file_name


def submit_example_job(home, model="m"):
    return submit_training(home, model, data=[Upload("a.csv", io.BytesIO(b"a"))], tables={}, settings={})


def test_the_migrations_build_the_schema_that_a_new_home_gets(deployment, tmp_path):
    database = Database(deployment.variables.get("FACTORLINE_DATABASE_URL") or tmp_path / "records.sqlite")
    database.run_migrations()
    assert database.get_revision() == REVISION == Home(tmp_path / "new").database.get_revision()
    with database.connect_reader() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_records_of_the_first_schema_are_upgraded_with_their_rows(deployment):
    directory = deployment.get_machine_home("tests")
    directory.mkdir()
    database = Database(deployment.variables.get("FACTORLINE_DATABASE_URL") or directory / "records.sqlite")
    with database.begin_write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "factorline_service.db:migrations")
        command.upgrade(config, "0001")
        connection.exec_driver_sql(
            "INSERT INTO jobs (id, model, state, progress, notices, created_at) VALUES ('a', 'm', 'queued', 0, '[]', 1)"
        )
    recover_jobs(deployment.home)
    job = deployment.home.jobs.get_job("a")
    assert (database.get_revision(), job.kind, job.state, job.curve) == (REVISION, "train", "failed", [])


def test_records_that_are_newer_or_damaged_get_a_plain_message(tmp_path):
    with Home(tmp_path).database.begin_write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ConflictError, match="newer release"):
        Home(tmp_path)
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "records.sqlite").write_text("not a database, whatever its name says")
    with pytest.raises(InputError, match="cannot be opened"):
        Home(tmp_path / "damaged")


def test_of_many_simultaneous_jobs_only_each_models_oldest_starts_and_only_once(deployment):
    home = deployment.home
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: submit_example_job(home, f"m{n % 2}"), range(MAX_UNFINISHED_JOBS)))
        started = [
            job.id for job in pool.map(home.jobs.start_job, [job.id for job in home.jobs.list_jobs()] * 2) if job
        ]
    assert sorted(started) == sorted({job.model: job.id for job in home.jobs.list_jobs()}.values())
    with pytest.raises(BusyError):
        submit_example_job(home)


def test_writers_are_serialised_and_a_snapshot_is_isolated(deployment):
    database = deployment.home.database
    job = submit_example_job(deployment.home)
    read = select(jobs.c.crash_count).where(jobs.c.id == job)

    def add_one(_):
        with database.begin_write() as connection:
            connection.execute(jobs.update().values(crash_count=connection.scalar(read) + 1))

    with database.begin_snapshot() as snapshot, ThreadPoolExecutor(8) as pool:
        assert snapshot.scalar(read) == 0
        list(pool.map(add_one, range(40)))
        assert (snapshot.scalar(read), deployment.home.jobs.get_job(job).crash_count) == (0, 40)


def test_an_attempt_that_lost_its_lease_publishes_nothing(deployment, tmp_path):
    home = deployment.home
    first = home.jobs.start_job(submit_example_job(home))
    recover_jobs(home)
    assert home.jobs.start_job(first.id).attempt == 2
    (tmp_path / "version").mkdir()
    reports = {"candidate": {"gate": {"passed": True, "detail": ""}}}
    with pytest.raises(TrainingError, match="discarded"):
        publish_version(
            JobAttempt(home, first), tmp_path / "version", TrainingInputs(), reports, compared_with=None, force=True
        )
    assert (home.models.get_active_numbers(), home.models.list_versions("m"), home.jobs.get_job(first.id).state) == (
        {},
        [],
        "running",
    )


def test_new_inputs_append_replace_and_inherit():
    a, b, c, names = (StoredFile(sha256=name, name=name) for name in "abcn")
    old = TrainingInputs(data=[a, b], tables={"labels": names}, settings={"seed": 1, "epochs": 2})
    new = TrainingInputs(data=[c, a], settings={"seed": 3})
    inherited = {"tables": {"labels": names}, "settings": {"seed": 3, "epochs": 2}}
    default_dialect = dict.fromkeys(SPELLING)
    assert old.apply_update(new, "append") == TrainingInputs(
        data=[b, c, a], spellings=dict.fromkeys("abcn", default_dialect), **inherited
    )
    assert old.apply_update(new, "replace") == TrainingInputs(
        data=[c, a], spellings=dict.fromkeys("acn", default_dialect), **inherited
    )


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("./\\*"), max_size=300))
def test_any_upload_name_becomes_one_plain_file_name(name):
    safe = sanitize_file_name(name)
    assert 0 < len(safe.encode()) <= 255
    assert not set(safe) & set("/\\\0*?[")
    assert not safe.startswith(".")
    assert sanitize_file_name(f"{name}x.csv.gz").endswith("x.csv.gz")


def create_failing_function(error):
    def raise_error(_attempt):
        raise error

    return raise_error


@pytest.mark.parametrize(
    ("error", "expected_delays"), [(ProcessKilledError("Killed."), [1, 4, 0]), (ConnectionError("Away."), [10, 40, 0])]
)
def test_retries_back_off_and_the_last_crash_is_reported_immediately(tmp_path, monkeypatch, error, expected_delays):
    home = Home(tmp_path)
    sleep_durations = []
    monkeypatch.setattr(
        attempt, "time", SimpleNamespace(sleep=sleep_durations.append, monotonic=lambda: sum(sleep_durations))
    )
    job = submit_example_job(home)
    for seconds in expected_delays:
        sleep_durations.clear()
        with pytest.raises(type(error)):
            run_job(JobAttempt(home, home.jobs.start_job(job)), create_failing_function(error))
        assert sum(sleep_durations) == seconds
    assert home.jobs.get_job(job).state == "failed"


def test_a_job_can_be_cancelled_while_it_waits_for_its_retry(tmp_path):
    home = Home(tmp_path)
    job = home.jobs.start_job(submit_example_job(home))
    with pytest.raises(TrainingError, match="cancelled"):
        run_job(
            JobAttempt(home, job, listener=lambda _: home.jobs.cancel_job(job.id)),
            create_failing_function(ConnectionError("Away.")),
        )
    assert (home.jobs.get_job(job.id).crash_count, list(tmp_path.rglob("a.csv"))) == (0, [])


def test_a_file_sent_again_under_another_name_leaves_no_copy_that_a_deletion_would_miss(tmp_path):
    home = Home(tmp_path)

    def write_passing_report(recipe, _listener):
        recipe.out.mkdir()
        (recipe.out / "report.json").write_text('{"gate": {"passed": true, "detail": ""}}')

    for name in ("may.csv", "copy.csv"):
        train_in_foreground(home, "m", write_passing_report, lambda _: None, data=[Upload(name, io.BytesIO(b"a"))])
    referenced_names = {file["name"] for version in home.models.list_versions("m") for file in version.inputs["data"]}
    assert {path.name for path in tmp_path.rglob("*.csv")} == referenced_names
