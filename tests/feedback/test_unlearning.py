"""A deletion matches ids as a training does, takes effect at once, and retrains the model."""

import shutil
from hashlib import blake2b
from threading import Event

import pytest

import factorline as library
from factorline_service.db.feedback import FeedbackFilter
from factorline_service.db.models import add_version
from factorline_service.feedback.erasure import create_tombstones, purge_deleted_data
from factorline_service.feedback.ingestion import store_feedback, validate_feedback
from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from factorline_service.jobs import submit, training
from factorline_service.jobs.run import run_queued_job
from factorline_service.jobs.unlearning import list_affected_versions, queue_retraining
from support import ADMIN_HEADERS, generate_bills, run_factorline, run_test_server, write_csv

ROWS_PER_USER = 20


@pytest.fixture(scope="module")
def ratings_home(tmp_path_factory):
    """A table model whose file spells each user id as `7` and as `7.0`."""
    directory = tmp_path_factory.mktemp("ratings")
    rows = [
        {"user_id": f"{user}.0" if index % 2 else str(user), "size": index, "rating": 10 * user + index}
        for user in range(10)
        for index in range(ROWS_PER_USER)
    ]
    users = [{"user_id": f"{user}.0", "club": f"club {user % 2}"} for user in range(10)]
    files = [write_csv(directory / "ratings.csv", rows), "--users", write_csv(directory / "users.csv", users)]
    run_factorline(directory / "home", "train", "ratings", *files, "--task", "predict", "--target", "rating")
    return directory / "home"


@pytest.fixture
def ratings(ratings_home, tmp_path):
    return Home(shutil.copytree(ratings_home, tmp_path / "home"))


def get_score(model, user_id):
    return model.score([{"user_id": user_id, "size": 3}])["scores"][0]


def add_feedback_row(home, name, row):
    return store_feedback(home, name, validate_feedback(load_online_model(home, name), [row]))


def delete_user(home, user_id, name="ratings"):
    create_tombstones(home, name, "predict", {"user": [user_id]})
    return purge_deleted_data(home, name)


def copy_version(home):
    with home.database.begin_write() as connection:
        number = add_version(connection, "ratings", home.models.get_version("ratings", 1).inputs)
    home.storage.put_version("ratings", number, home.storage.get_version_directory("ratings", 1))
    return number


@pytest.mark.parametrize("user_id", ["7", "7.0"])
def test_both_spellings_of_an_id_are_deleted(ratings, user_id):
    for id_text in ("7", "7.0"):
        add_feedback_row(ratings, "ratings", {"user_id": id_text, "rating": 70})
    original = load_online_model(ratings, "ratings")
    unknown_score = get_score(original, "nobody")
    assert get_score(original, "7") != unknown_score

    assert create_tombstones(ratings, "ratings", "predict", {"user": [user_id]}) == 2
    live = load_online_model(ratings, "ratings")
    assert purge_deleted_data(ratings, "ratings") == (ROWS_PER_USER + 1, False)
    stored = library.load(ratings.storage.get_version_directory("ratings", 1))
    for model in (live, stored):
        assert [get_score(model, id_text) for id_text in ("7", "7.0", 7)] == [unknown_score] * 3
        assert get_score(model, "8") == get_score(original, "8")
    assert "7.0" not in stored.features.side_tables[0].ids
    assert add_feedback_row(ratings, "ratings", {"user_id": "7.0", "rating": 70}).dropped == 1


@pytest.mark.parametrize("user_id", ["7", "7.0"])
def test_a_tombstone_of_an_earlier_release_covers_both_spellings(ratings, user_id):
    stored_hash = blake2b(user_id.encode(), digest_size=16, person=b"user").hexdigest()
    ratings.feedback.create_tombstones("ratings", {stored_hash})
    assert load_online_model(ratings, "ratings").score([{"user_id": "7"}])["ignored"] == ["user_id: '7'"]
    assert purge_deleted_data(ratings, "ratings").row_count == ROWS_PER_USER + 1


def test_an_id_with_leading_zeros_is_another_user(ratings):
    assert delete_user(ratings, "007").row_count == 0
    assert list_affected_versions(ratings, "ratings") == []
    assert queue_retraining(ratings, "ratings") == (None, [])


def test_a_user_column_of_categories_ignores_letter_case(bills_copy):
    home = Home(bills_copy)
    add_feedback_row(home, "bills", {"customer": "åsA", "total": 70})
    assert delete_user(home, "ÅSA", "bills").row_count == sum(row["customer"] == "Åsa" for row in generate_bills())
    assert not list(home.feedback.read_examples("bills", FeedbackFilter()))
    model = load_online_model(home, "bills")
    assert model.score([{"customer": "Åsa"}])["ignored"] == ["customer: 'Åsa'"]
    assert "Åsa" not in model.inputs()[0]["values"]


def test_only_versions_that_read_the_deleted_feedback_are_listed(ratings):
    add_feedback_row(ratings, "ratings", {"user_id": "newcomer", "size": 1, "rating": 40})
    run_queued_job(ratings, submit.submit_training(ratings, "ratings", force=True), Event())
    delete_user(ratings, "newcomer")
    assert list_affected_versions(ratings, "ratings") == [2]
    job_id = queue_retraining(ratings, "ratings").job_id
    delete_user(ratings, "3")
    assert list_affected_versions(ratings, "ratings") == [1, 2]
    assert queue_retraining(ratings, "ratings").job_id == job_id


def test_a_deletion_during_a_training_lists_its_version_and_queues_another(ratings, monkeypatch):
    add_feedback_row(ratings, "ratings", {"user_id": "newcomer", "size": 1, "rating": 40})
    job_ids = [submit.submit_training(ratings, "ratings", force=True)]
    publish = training.publish_version

    def delete_and_publish(*arguments, **options):
        delete_user(ratings, "newcomer")
        job_ids.append(queue_retraining(ratings, "ratings").job_id)
        publish(*arguments, **options)

    monkeypatch.setattr(training, "publish_version", delete_and_publish)
    run_queued_job(ratings, job_ids[0], Event())
    assert list_affected_versions(ratings, "ratings") == [2]
    assert ratings.jobs.start_job(job_ids[1])
    delete_user(ratings, "newcomer")  # Repeating a deletion does not queue a third.
    assert queue_retraining(ratings, "ratings").job_id == job_ids[1]


def test_a_serving_only_installation_deletes_and_explains_the_missing_job(ratings, monkeypatch):
    monkeypatch.setattr(submit, "find_spec", lambda name: None)
    delete_user(ratings, "7")
    job_id, (note,) = queue_retraining(ratings, "ratings")
    assert job_id is None
    assert "only serves" in note


def test_a_deletion_does_not_undo_a_rollback(ratings):
    add_feedback_row(ratings, "ratings", {"user_id": "1", "size": 1, "rating": 90})
    ratings.models.activate_version("ratings", copy_version(ratings))
    ratings.models.activate_version("ratings", 1)
    delete_user(ratings, "7")
    job_id, (note,) = queue_retraining(ratings, "ratings")
    assert job_id is None
    assert "rolled back" in note


def test_the_command_retrains_without_a_server(ratings):
    output = run_factorline(ratings.root, "forget", "ratings", "--user", 6, "--no-retrain").stdout
    assert "deleted data: 1." in output
    assert len(ratings.jobs.list_jobs()) == 1
    output = run_factorline(ratings.root, "forget", "ratings", "--user", 7).stdout
    assert "Job state: succeeded" in output
    assert "deleted data: 1." in output
    assert load_online_model(ratings, "ratings").report["training"]["rows"] == 8 * ROWS_PER_USER


def test_the_words_of_a_deleted_document_leave_the_served_vocabulary(home):
    records = Home(home)
    document = {"id": "note", "text": "quokka " * 5, "labels": ["baking"]}
    store_feedback(
        records,
        "topics",
        validate_feedback(load_online_model(records, "topics"), [document, document | {"id": "copy"}]),
    )
    with run_test_server(home) as server:
        assert server.wait_for_job(server.post_retrain())["version"] == "3"
        body = {"documents": ["note", "copy"]}
        response = server.post("/admin/models/topics/forget", json=body, headers=ADMIN_HEADERS).json()
        assert (response["versions"], response["notes"]) == (["3"], [])
        assert server.wait_for_job(response["job"])["state"] == "succeeded"
    counts = [load_online_model(records, "topics", number).report["training"]["features"] for number in (2, 3, 4)]
    assert counts[0] == counts[2] < counts[1]
