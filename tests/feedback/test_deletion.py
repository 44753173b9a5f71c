"""A deleted user or document is permanently removed from the responses and the disk."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import factorline as library
from deployment import parametrize_deployments
from factorline.errors import InputError
from factorline.job_config import TrainingJobConfig
from factorline_service.db.models import add_version
from factorline_service.feedback.erasure import create_tombstones, purge_deleted_data
from factorline_service.feedback.ingestion import store_feedback, validate_feedback
from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from factorline_service.jobs.training_feedback import add_feedback_and_edits, snapshot_inputs
from factorline_service.storage.inputs import TrainingInputs
from support import ADMIN_HEADERS, generate_documents, generate_pairs, list_category_items, wait_until, write_csv

SECRET = "secret-shopper"


def find_files_containing(directory, text):
    """Another process reads, since closing SQLite's file here would drop this one's locks on it."""
    return subprocess.run(["grep", "-rlF", text, directory], capture_output=True, check=False).stdout


@parametrize_deployments("one-machine")
def test_a_deleted_user_stays_deleted_through_upload_retraining_and_rollback(deployment, tmp_path_factory):
    uploads = tmp_path_factory.mktemp("uploads")
    bought = [{"user_id": SECRET, "item_id": id} for id in list_category_items("toys")[:6]]
    pairs = write_csv(uploads / "pairs.csv", generate_pairs() + bought)
    users = write_csv(uploads / "users.csv", [{"id": id, "club": "kites"} for id in (SECRET, "7", "u7")])
    deployment.run_cli_command("train", "shop", pairs, "--users", users, "--epochs", 4)
    server, _ = deployment.start_server_and_runner()

    def post_click(user):
        body = {"examples": [{"user_id": user, "item_id": list_category_items("toys")[7]}]}
        return server.post("/v1/models/shop/feedback", json=body, headers=ADMIN_HEADERS).json()

    def get_known_flags():
        audience = server.post_model_request("audience", item=list_category_items("toys")[-1], top=1000)["users"]
        ignored = server.post_model_request("score", rows=[{"user_id": SECRET, "item_id": "7"}])["ignored"]
        personal = server.post_model_request("recommend", user=SECRET)["source"] == "personal"
        return {personal, SECRET in [user["id"] for user in audience], not ignored}

    assert post_click(SECRET)["stored"] == post_click("u7")["stored"] == 1
    assert get_known_flags() == {True}
    assert find_files_containing(deployment.directory, SECRET)
    before = server.post_model_request("recommend", user="u7")
    response = server.post(
        "/admin/models/shop/forget", json={"users": [SECRET], "retrain": False}, headers=ADMIN_HEADERS
    ).json()
    assert (response["versions"], response["job"]) == (["1"], None)
    assert (response["feedback"], response["rows"], response["pending"]) == (1, 7, False)
    assert get_known_flags() == {False}
    assert server.post_model_request("recommend", user="u7") == before
    assert (post_click(SECRET)["stored"], post_click(SECRET)["dropped"]) == (0, 1)
    assert SECRET not in library.load(deployment.home.storage.get_version_directory("shop", 1)).directory.user_ids
    assert deployment.is_distributed or not find_files_containing(deployment.directory, SECRET)

    job = server.post_retrain("shop", files={"data": ("pairs.csv", pairs.read_bytes())})
    assert server.wait_for_job(job)["state"] == "succeeded"
    model = wait_until(lambda: (description := server.get("/v1/models/shop").json())["version"] == "2" and description)
    assert model["report"]["training"]["pairs"] <= len(generate_pairs()) + 1
    assert len(TrainingInputs.model_validate(deployment.home.models.get_version("shop", 2).inputs).data) == 1
    assert get_known_flags() == {False}
    server.post_rollback("shop").raise_for_status()
    assert get_known_flags() == {False}
    wait_until(lambda: not purge_deleted_data(deployment.home, "shop").is_pending)
    stored = deployment.home.storage.files.list_keys("models/shop/data", 2)
    assert sorted(Path(key).name for key in stored) == ["pairs.csv.jsonl", "users.csv.jsonl"]
    assert deployment.is_distributed or not find_files_containing(deployment.directory, SECRET)


@pytest.mark.parametrize("steps", range(7))
def test_an_interrupted_deletion_leaves_a_valid_version_and_is_finished_later(shop_records, monkeypatch, steps):
    home = shop_records
    replace = Path.replace
    left = iter(range(steps))

    def fail_replace(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(source, target)

    before = load_online_model(home, "shop").recommend("u7")
    create_tombstones(home, "shop", "recommend", {"user": ["u399"]})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", fail_replace)
        purge_deleted_data(home, "shop")
    model = load_online_model(home, "shop")
    assert (model.recommend("u7"), model.recommend("u399")["source"]) == (before, "popular")

    assert not purge_deleted_data(home, "shop").is_pending
    version_path = home.storage.get_version_directory("shop", 1)
    assert (
        len(json.loads((version_path / "manifest.json").read_text())["files"]) == len(list(version_path.iterdir())) - 1
    )
    directory = library.load(version_path).directory
    assert len(directory.histories.indices) == len(generate_pairs()) - 8
    assert not find_files_containing(home.root / "models", "u399")


def test_a_version_that_trained_during_a_deletion_is_purged_when_it_is_published(shop_records, shop_home):
    home = shop_records
    inputs = shop_records.models.get_version("shop", 1).inputs
    create_tombstones(home, "shop", "recommend", {"user": ["u399"]})
    purge_deleted_data(home, "shop")
    shutil.copytree(shop_home / "models/shop/data", home.root / "models/shop/data", dirs_exist_ok=True)
    home.storage.put_version("shop", 2, shop_home / "models/shop/versions/1")
    with home.database.begin_write() as connection:
        add_version(connection, "shop", inputs)
    assert load_online_model(home, "shop", 2).recommend("u399")["source"] == "popular"
    assert purge_deleted_data(home, "shop") == (9, False)
    assert not find_files_containing(home.root / "models", "u399")


def test_documents_are_deleted_by_id_or_by_text(home, tmp_path):
    records = Home(home)
    rows = generate_documents(1500)
    sent = [{"id": "note-1", "text": "a private remark", "labels": "7"}, {"text": "a public one", "labels": "7"}]
    store_feedback(records, "topics", validate_feedback(load_online_model(records, "topics"), sent))
    with pytest.raises(InputError, match="stores no users"):
        create_tombstones(records, "topics", "label", {"user": ["x"]})
    subjects = {"document": [rows[0]["id"], "note-1"], "text": [f" {rows[1]['text']}\n"]}
    assert create_tombstones(records, "topics", "label", subjects) == 1
    assert purge_deleted_data(records, "topics") == (2, False)
    for text in (rows[0]["text"], rows[1]["text"], "a private remark", "note-1"):
        assert not find_files_containing(home, text)

    inputs = snapshot_inputs(
        records, "topics", TrainingInputs.model_validate(records.models.get_version("topics", 1).inputs)
    )
    retained_text = records.storage.get_data_path("topics", inputs.data[0]).read_text(encoding="utf-8")
    assert list(map(json.loads, retained_text.splitlines())) == rows[2:]
    recipe = add_feedback_and_edits(
        records, "topics", inputs, TrainingJobConfig(data=[], out=tmp_path / "out"), tmp_path, print
    )
    assert json.loads(recipe.feedback.read_text())["text"] == "a public one"
