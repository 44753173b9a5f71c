"""A restore repeats the erasures and key changes that came after the backup, and no other removals."""

import json

import pytest

from factorline_service.db.feedback import FeedbackFilter
from factorline_service.feedback.erasure import create_tombstones, purge_deleted_data
from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from factorline_service.jobs.unlearning import list_affected_versions
from factorline_service.lifecycle.backup import create_backup, restore_backup
from factorline_service.lifecycle.prune import delete_model
from lifecycle.helpers import add_feedback, add_fixture_version, invoke_command


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "backup.zip"


def erase_user(home, user_id):
    create_tombstones(home, "bills", "predict", {"user": [user_id]})


def list_unknown_users(home):
    model = load_online_model(home, "bills")
    return [user_id for user_id in ("007", "a/b") if model.score([{"customer": user_id}])["ignored"]]


@pytest.mark.parametrize("into_same_home", [False, True])
def test_a_restore_repeats_later_erasures_and_key_changes(store, backup_path, tmp_path, into_same_home):
    revoked, rotated, unchanged = (store.keys.create_key(name, "predict")[0] for name in "abc")
    create_backup(store, backup_path)
    store.keys.revoke_key(revoked.id)
    store.keys.rotate_key(rotated.id, grace_hours=0)
    erase_user(store, "a/b")
    delete_model(store, "bills")
    add_fixture_version(store)  # Another model of the same name, whose erasures do not apply to the first.
    erase_user(store, "007")
    delete_model(store, "bills")

    restored = store if into_same_home else Home(tmp_path / "restored")
    replay = restore_backup(restored, backup_path).replay
    assert (replay.erasure_count, replay.key_change_count) == (1, 2)
    has_expiry = {key.id: bool(key.expires_at) for key in restored.keys.list_keys()}
    assert has_expiry == {rotated.id: True, unchanged.id: False}
    assert list_unknown_users(restored) == ["a/b"]
    (data_path,) = restored.root.glob("models/bills/data/*/*")
    assert "a/b" not in data_path.read_text()


def test_a_restore_undoes_a_withdrawal_and_prints_the_counts(store, backup_path, tmp_path):
    key = add_feedback(store, 2)
    create_backup(store, backup_path)
    store.feedback.withdraw_examples("bills", FeedbackFilter(key=key))
    output = invoke_command(tmp_path / "restored", "restore", backup_path)
    assert "erasures: 0; key changes: 0." in output
    assert "not repeated: 1." in output
    assert Home(tmp_path / "restored").feedback.count_examples_after("bills", 0) == 2


def test_the_removals_of_an_unrelated_home_are_ignored(store, backup_path, tmp_path):
    create_backup(store, backup_path)
    unrelated = Home(tmp_path / "unrelated")
    add_fixture_version(unrelated)
    erase_user(unrelated, "007")
    delete_model(unrelated, "bills")
    erase_user(store, "a/b")  # The unrelated deletion of the model must not mask this.
    restore_backup(unrelated, backup_path)
    assert list_unknown_users(unrelated) == ["a/b"]


@pytest.mark.parametrize("into_same_home", [False, True])
def test_an_erasure_after_a_restore_survives_a_second_restore(store, backup_path, tmp_path, into_same_home):
    create_backup(store, backup_path)
    delete_model(store, "bills")
    restored = store if into_same_home else Home(tmp_path / "restored")
    restore_backup(restored, backup_path)
    erase_user(restored, "007")
    delete_model(restored, "bills")
    restore_backup(restored, backup_path)
    assert list_unknown_users(restored) == ["007"]


def test_an_erasure_that_an_earlier_release_logged_is_repeated(store, backup_path, tmp_path):
    create_backup(store, backup_path)
    erase_user(store, "007")
    (entry_path,) = store.removal_log.list_paths()
    entry = json.loads(entry_path.read_text())
    del entry["home_id"]
    entry_path.write_text(json.dumps(entry))
    restored = Home(tmp_path / "restored")
    restore_backup(restored, backup_path)
    assert list_unknown_users(restored) == ["007"]


def test_a_restore_retrains_a_model_that_was_trained_on_erased_data(store, backup_path, tmp_path):
    add_fixture_version(store, "unaffected")
    create_backup(store, backup_path)
    erase_user(store, "007")
    output = invoke_command(tmp_path / "restored", "restore", backup_path)
    assert "Versions of bills that still hold what was learned from deleted data: 1." in output
    restored = Home(tmp_path / "restored")
    assert restored.models.get_active_numbers() == {"bills": 2, "unaffected": 1}
    assert list_affected_versions(restored, "bills") == [1]
    assert "Version 1 holds what was learned" in invoke_command(restored.root, "rollback", "bills")
    assert "holds what was learned" not in invoke_command(restored.root, "promote", "bills", 2)


def test_a_backup_from_between_an_erasure_and_its_retraining_is_reported(store, backup_path, tmp_path):
    erase_user(store, "007")
    purge_deleted_data(store, "bills")
    create_backup(store, backup_path)
    assert "deleted data: 1." in invoke_command(tmp_path / "restored", "restore", backup_path, "--no-retrain")
    assert not Home(tmp_path / "restored").jobs.list_jobs()
