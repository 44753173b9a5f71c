import io
import os
import time

import pytest

from factorline_service.jobs.cleanup import MIN_RETAINED_RECORDS, RECORD_RETENTION_DAYS, SECONDS_PER_DAY, clean_up_jobs
from factorline_service.jobs.submit import Upload, submit_training
from factorline_service.storage import bucket


def create_directory(path, **files):
    path.mkdir(parents=True)
    for name, text in files.items():
        (path / name).write_text(text)
    return path


def read_file_contents(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_versions_and_data_round_trip_through_storage(deployment, tmp_path):
    storage = deployment.home.storage
    storage.put_version("m", 1, create_directory(tmp_path / "old", a="1", b=""))
    storage.put_version("m", 10, tmp_path / "old")
    assert read_file_contents(storage.get_version_directory("m", 1)) == {"a": "1", "b": ""}
    storage.put_version("m", 1, create_directory(tmp_path / "new", a="2"))
    assert read_file_contents(storage.get_version_directory("m", 1)) == {"a": "2"}

    source = tmp_path / "Åsa (1) + 2=@,.csv"
    source.write_text("rows")
    file = storage.put_data("m", source)
    assert (storage.get_data_path("m", file).name, storage.get_data_path("m", file).read_text()) == (
        source.name,
        "rows",
    )
    assert storage.list_data_files("m") == {file}
    clean_up_jobs(deployment.home, time.time() + 2 * SECONDS_PER_DAY)
    for _ in range(2):
        storage.remove_data("m", file)
        storage.remove_version("m", 1)
    assert list(storage.files.list_keys("models", 3)) == ["models/m/versions/10"]
    assert read_file_contents(storage.get_version_directory("m", 10)) == {"a": "1", "b": ""}
    assert not list(deployment.get_machine_home("tests").rglob("*.csv"))


def test_cleanup_removes_the_files_of_old_and_crashed_jobs(deployment, tmp_path):
    home = deployment.home
    ended_job_ids = []
    for _ in range(MIN_RETAINED_RECORDS + 2):
        ended_job_ids.append(submit_training(home, "m", data=[Upload("cancelled.csv", io.BytesIO(b"a"))]))
        home.jobs.cancel_job(ended_job_ids[-1])
    waiting = submit_training(home, "other", data=[Upload("waiting.csv", io.BytesIO(b"b"))])
    for job in (ended_job_ids[0], "0" * 32):
        create_directory(home.storage.get_job_directory(job) / "attempt-1", half="written")
    create_directory(home.storage.checkpoint_directory / "deleted", state="")
    checkpoint_directory = create_directory(home.storage.checkpoint_directory / "m", state="")
    staged = home.storage.files.stage_path(create_directory(tmp_path / "draft", a="1"))

    clean_up_jobs(home)
    assert [key.rpartition("/")[2] for key in home.storage.files.list_keys("models", 4)] == ["waiting.csv"]
    assert (deployment.list_workspace_entries(), list(home.storage.checkpoint_directory.iterdir())) == (
        [],
        [checkpoint_directory],
    )
    assert home.storage.files.list_keys(staged, 1)

    clean_up_jobs(home, time.time() + RECORD_RETENTION_DAYS * SECONDS_PER_DAY + 1)
    assert [job.id for job in home.jobs.list_jobs()] == [waiting, *reversed(ended_job_ids[2:])]
    assert not home.storage.files.list_keys(staged, 1)
    assert not list(checkpoint_directory.iterdir())


def test_the_cache_evicts_the_least_recently_used_files(shared_environment, tmp_path, monkeypatch):
    for name, value in shared_environment.items():
        monkeypatch.setenv(name, value)
    files = bucket.BucketStore(shared_environment["FACTORLINE_STORAGE"], tmp_path / "cache", cache_mb=1)
    copies = []
    for number in range(4):
        (tmp_path / "file").write_bytes(bytes([number]) * 400_000)
        files.put_file(f"jobs/{number}/file", tmp_path / "file")
        copies.append(files.get_file(f"jobs/{number}/file"))
        os.utime(copies[-1].parent, (number, number))
    assert [copy.exists() for copy in copies] == [False, False, True, True]
    assert files.get_file("jobs/0/file").read_bytes() == bytes(400_000)
    with pytest.raises(FileNotFoundError):
        files.get_file("jobs/9/file")
