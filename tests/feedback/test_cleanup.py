"""Deletions, failed jobs and crashes leave no orphaned files, and remove no referenced ones."""

import io
import os
import shutil
import time
from threading import Event

import pytest

import factorline as library
from factorline.artifacts import directory as version_directories
from factorline.artifacts.directory import VersionDirectory
from factorline.errors import NotFoundError
from factorline.settings import ReaderOptions
from factorline.tasks.recommend.erase import erase_users
from factorline_service.api.routers.bulk import _create_result_response
from factorline_service.feedback.erasure import create_tombstones, purge_deleted_data
from factorline_service.feedback.file_erasure import DataFileRewriter
from factorline_service.jobs import publish as publishing
from factorline_service.jobs.attempt import JobAttempt
from factorline_service.jobs.cleanup import CHECKPOINT_RETENTION_DAYS, SECONDS_PER_DAY, clean_up_jobs
from factorline_service.jobs.prediction import submit_prediction
from factorline_service.jobs.run import run_queued_job
from factorline_service.jobs.submit import Upload
from factorline_service.storage.inputs import TrainingInputs
from factorline_service.storage.prediction_jobs import PredictionOptions


def submit_user_prediction(home, user, format):
    upload = Upload("users.csv", io.BytesIO(f"user_id\nu7\n{user}\n".encode()))
    return submit_prediction(home, "shop", upload, PredictionOptions(format=format), ReaderOptions())


def test_a_deletion_removes_the_results_that_name_the_user_and_no_others(shop_records):
    home = shop_records
    finished = submit_user_prediction(home, "=u", "csv")
    other = submit_user_prediction(home, "u8", "jsonl")
    waiting = submit_user_prediction(home, "u399", "jsonl")
    for job in (finished, other):
        run_queued_job(home, job, Event())
    create_tombstones(home, "shop", "recommend", {"user": ["u399", "=u"]})
    assert purge_deleted_data(home, "shop").is_pending
    run_queued_job(home, waiting, Event())
    for job in (finished, waiting):
        with pytest.raises(NotFoundError, match="has since been deleted"):
            _create_result_response(home, job)
    assert [path for path in (home.root / "jobs").rglob("*") if path.is_file()] == [
        _create_result_response(home, other).path
    ]
    assert not purge_deleted_data(home, "shop").is_pending


@pytest.mark.parametrize("deleted_before", [False, True])
def test_a_deletion_removes_a_stored_file_that_no_record_references(shop_records, tmp_path, deleted_before):
    home = shop_records
    if deleted_before:
        create_tombstones(home, "shop", "recommend", {"user": ["u399"]})
        purge_deleted_data(home, "shop")
    (tmp_path / "März (2).csv").write_text("user_id,item_id\nu399,i1\n")
    unreferenced_file = home.storage.put_data("shop", tmp_path / "März (2).csv")
    assert unreferenced_file in home.storage.list_data_files("shop")
    create_tombstones(home, "shop", "recommend", {"user": ["u399"]})
    assert not purge_deleted_data(home, "shop").is_pending
    assert not home.storage.get_data_path("shop", unreferenced_file).exists()
    assert home.storage.list_data_files("shop") == set(
        TrainingInputs.model_validate(home.models.get_version("shop", 1).inputs).files
    )


def test_a_deletion_removes_a_copy_whose_name_differs_only_in_case(shop_records, tmp_path):
    home = shop_records
    (used,) = TrainingInputs.model_validate(home.models.get_version("shop", 1).inputs).data
    twin = home.storage.put_data(
        "shop", shutil.copyfile(home.storage.get_data_path("shop", used), tmp_path / used.name.upper())
    )
    create_tombstones(home, "shop", "recommend", {"user": ["u399"]})
    home.cleaner.remove_discarded_files()  # A server may, before the files are rewritten.
    assert home.storage.get_data_path("shop", used).exists()
    assert not purge_deleted_data(home, "shop").is_pending
    assert not {twin, used} & home.storage.list_data_files("shop")


def test_a_file_stays_if_the_disk_lists_it_under_another_case_than_the_records(shop_records):
    storage = shop_records.storage
    stored = storage.list_data_files("shop")
    named = {file.model_copy(update={"name": file.name.upper()}) for file in stored}
    storage.remove_unused_data("shop", stored, named)
    assert storage.list_data_files("shop") == stored
    storage.remove_unused_data("shop", stored, set())
    assert not storage.list_data_files("shop")


def test_a_version_never_references_a_copy_that_cleanup_has_removed(shop_records, monkeypatch):
    home = shop_records
    cleaned = DataFileRewriter.rewrite_inputs

    def rewrite_during_cleanup(rewriter, inputs):
        new = cleaned(rewriter, inputs)
        home.storage.remove_data("shop", new.data[0])
        return new

    def is_whole():
        files = TrainingInputs.model_validate(home.models.get_version("shop", 1).inputs).files
        return all(home.storage.get_data_path("shop", file).exists() for file in files)

    create_tombstones(home, "shop", "recommend", {"user": ["u399"]})
    with monkeypatch.context() as patch:
        patch.setattr(DataFileRewriter, "rewrite_inputs", rewrite_during_cleanup)
        assert purge_deleted_data(home, "shop").is_pending
    assert is_whole()
    assert not purge_deleted_data(home, "shop").is_pending
    assert is_whole()


def test_a_version_that_loses_a_user_while_it_is_checked_is_not_reported_as_damaged(shop_records, monkeypatch):
    path = shop_records.storage.get_version_directory("shop", 1)
    checksum = version_directories.compute_checksum

    def raise_interruption(file):
        monkeypatch.setattr(version_directories, "compute_checksum", checksum)
        erase_users(VersionDirectory(path), "u399".__eq__)
        return checksum(file)

    monkeypatch.setattr(version_directories, "compute_checksum", raise_interruption)
    assert library.load(path).recommend("u399")["source"] == "popular"


def test_a_version_that_cannot_be_recorded_leaves_no_files(shop_records, tmp_path, monkeypatch):
    home = shop_records
    trained = shutil.copytree(home.storage.get_version_directory("shop", 1), tmp_path / "trained")
    monkeypatch.setattr(publishing, "add_version", lambda *_: 1 / 0)
    reports = {"candidate": {"gate": {"passed": True, "detail": ""}}}
    with pytest.raises(ZeroDivisionError):
        publishing.publish_version(
            JobAttempt(home, home.jobs.list_jobs()[0]), trained, TrainingInputs(), reports, compared_with=1, force=False
        )
    assert not home.storage.files.list_keys("staged", 1)


def test_an_old_checkpoint_is_removed_even_beside_newer_ones(shop_records):
    directory = shop_records.storage.checkpoint_directory / "shop"
    directory.mkdir(parents=True)
    for name, days in (("old", CHECKPOINT_RETENTION_DAYS + 1), ("new", 1)):
        (directory / name).touch()
        os.utime(directory / name, (time.time() - days * SECONDS_PER_DAY,) * 2)
    clean_up_jobs(shop_records)
    assert [path.name for path in directory.iterdir()] == ["new"]
