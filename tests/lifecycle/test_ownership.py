"""A storage belongs to one home."""

import json
import shutil
import socket
import subprocess
import sys
from dataclasses import asdict, replace

import pytest

from deployment import Deployment, provision_shared_services
from factorline.errors import InputError, NotFoundError
from factorline_service.errors import ConflictError
from factorline_service.feedback.erasure import create_tombstones, purge_deleted_data
from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from factorline_service.lifecycle.backup import create_backup, restore_backup
from factorline_service.lifecycle.prune import delete_model
from lifecycle.helpers import BILL, add_fixture_version, invoke_command, list_data_file_names, list_version_numbers
from support import run_factorline

REFUSAL = "belongs to another home"


@pytest.fixture
def storage_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FACTORLINE_STORAGE", str(tmp_path / "storage"))
    return tmp_path / "storage"


@pytest.fixture
def live_home(storage_directory, tmp_path):
    home = Home(tmp_path / "live")
    add_fixture_version(home)
    return home


def assert_refused(directory):
    with pytest.raises(ConflictError, match=REFUSAL):
        Home(directory)


def test_commands_in_a_second_home_are_refused(live_home, tmp_path):
    create_backup(live_home, tmp_path / "backup.zip")
    for arguments in (["restore", tmp_path / "backup.zip"], ["delete", "bills", "--yes"]):
        assert REFUSAL in run_factorline(tmp_path / "second", *arguments, status=1).stderr
    assert list_version_numbers(Home(live_home.root)) == [1]


def test_a_home_directory_is_refused_as_the_storage_of_another_home_and_of_its_own_copy(store, tmp_path, monkeypatch):
    copy = shutil.copytree(store.root, tmp_path / "copy")
    assert list_version_numbers(Home(copy)) == [1]
    monkeypatch.setenv("FACTORLINE_STORAGE", str(store.root))
    assert_refused(tmp_path / "second")
    assert_refused(copy)
    assert list_version_numbers(Home(store.root)) == [1]


def test_a_copied_home_is_refused_and_a_moved_home_is_not(live_home, tmp_path):
    copy = shutil.copytree(live_home.root, tmp_path / "copy")
    assert_refused(copy)
    moved = live_home.root.rename(tmp_path / "moved")
    assert list_version_numbers(Home(moved)) == [1]
    assert_refused(copy)


def test_a_storage_without_a_marker_goes_to_the_home_that_wrote_it(live_home, storage_directory, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("FACTORLINE_STORAGE")
        add_fixture_version(Home(tmp_path / "other"), seeds=[1])
    shutil.rmtree(storage_directory / "owner")
    assert_refused(tmp_path / "empty")
    assert_refused(tmp_path / "other")
    assert list_version_numbers(Home(live_home.root)) == [1]
    assert len(list((storage_directory / "owner").iterdir())) == 1


def test_a_takeover_keeps_newer_versions_and_stops_the_previous_owner(live_home, tmp_path):
    create_backup(live_home, tmp_path / "backup.zip")
    add_fixture_version(live_home)
    create_tombstones(live_home, "bills", "predict", {"user": ["007"]})
    purge_deleted_data(live_home, "bills")
    output = run_factorline(
        tmp_path / "new", "restore", tmp_path / "backup.zip", "--take-over-storage", "--no-retrain"
    ).stdout
    assert "models/bills/versions/2" in output

    restored = Home(tmp_path / "new")
    assert load_online_model(restored, "bills").score([BILL])["ignored"] == ["customer: '007'"]
    assert add_fixture_version(restored) == 3
    assert_refused(live_home.root)
    with pytest.raises(ConflictError, match=REFUSAL):
        delete_model(live_home, "bills")  # A process that was running before the takeover.
    assert load_online_model(restored, "bills", 1).score([BILL])["scores"]


def test_the_takeover_command_gives_the_storage_to_a_copy(live_home, tmp_path):
    copy = shutil.copytree(live_home.root, tmp_path / "copy")
    run_factorline(copy, "take-over-storage")
    assert list_version_numbers(Home(copy)) == [1]
    assert_refused(live_home.root)


def test_a_takeover_never_overwrites_a_different_version(live_home, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("FACTORLINE_STORAGE")
        other_home = Home(tmp_path / "other")
    add_fixture_version(other_home, like="topics")
    create_backup(other_home, tmp_path / "backup.zip")
    with pytest.raises(ConflictError, match="not from this backup"):
        restore_backup(Home(tmp_path / "new", verify_owner=False), tmp_path / "backup.zip", take_over_storage=True)
    assert list_version_numbers(Home(live_home.root)) == [1]


def test_replicas_share_a_bucket_that_another_database_must_take_over(shared_environment, tmp_path):
    with Deployment(tmp_path / "fleet", shared_environment) as fleet, provision_shared_services() as other_variables:
        add_fixture_version(fleet.home)
        key, _ = fleet.home.keys.create_key("shop", "predict")
        fleet.run_cli_command("backup", tmp_path / "backup.zip")
        fleet.home.keys.revoke_key(key.id)
        variables = other_variables | {"FACTORLINE_STORAGE": shared_environment["FACTORLINE_STORAGE"]}
        with Deployment(tmp_path / "second", variables) as second:
            assert REFUSAL in second.run_cli_command("restore", tmp_path / "backup.zip", status=1).stderr
            second.run_cli_command("restore", tmp_path / "backup.zip", "--take-over-storage")
            assert (list_version_numbers(second.home), second.home.keys.list_keys()) == ([1], [])
        assert REFUSAL in fleet.run_cli_command("models", status=1).stderr


@pytest.fixture
def new_owner(live_home, tmp_path):
    """A home that took over a storage with version 2 of `bills` and the model `later`, which it does not record."""
    create_backup(live_home, tmp_path / "backup.zip")
    add_fixture_version(live_home, seeds=[1])
    add_fixture_version(live_home, "later")
    home = Home(tmp_path / "new", verify_owner=False)
    restore_backup(home, tmp_path / "backup.zip", take_over_storage=True)
    return home


def test_an_erasure_removes_the_versions_that_a_takeover_left(new_owner):
    assert new_owner.storage.list_version_numbers("bills") == {1, 2}
    create_tombstones(new_owner, "bills", "predict", {"user": ["007"]})
    assert not purge_deleted_data(new_owner, "bills").is_pending
    assert list_version_numbers(new_owner) == [1]
    assert list_data_file_names(new_owner) == ["bills-0.csv.jsonl"]
    assert new_owner.storage.list_version_numbers("later") == {1}


def test_a_model_that_only_the_previous_owner_recorded_can_be_deleted(new_owner, storage_directory):
    with pytest.raises(InputError, match="factorline delete later"):
        invoke_command(new_owner.root, "forget", "later", "--user", "007")
    invoke_command(new_owner.root, "delete", "later", "--yes")
    assert [path.name for path in (storage_directory / "models").iterdir()] == ["bills"]
    for name in ("later", "../models/bills"):
        with pytest.raises(NotFoundError, match="no model named"):
            delete_model(new_owner, name)


def test_a_new_version_does_not_take_the_number_of_a_discarded_one(store):
    store.storage.put_version("bills", 2, store.storage.get_version_directory("bills", 1))  # As a crash leaves it.
    create_tombstones(store, "bills", "predict", {"user": ["007"]})
    assert add_fixture_version(store) == 3
    purge_deleted_data(store, "bills")
    assert list_version_numbers(store) == [1, 3]


def test_a_home_opens_at_another_path_under_another_hostname(live_home, tmp_path, monkeypatch):
    """A container sees the same inodes at another path, and does not see the host's path."""
    copy = shutil.copytree(live_home.root, tmp_path / "copy")
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "container")
        container_path = live_home.root.rename(tmp_path / "mounted")
        assert add_fixture_version(Home(container_path)) == 2
        assert_refused(copy)
    container_path.rename(live_home.root)
    assert add_fixture_version(live_home) == 3
    assert_refused(copy)


@pytest.mark.parametrize("storage_name", ["live", "storage"])
def test_a_home_opens_through_a_bind_mount(tmp_path, monkeypatch, storage_name):
    monkeypatch.setenv("FACTORLINE_STORAGE", str(tmp_path / storage_name))
    home = Home(tmp_path / "live")
    add_fixture_version(home)
    mount_point = tmp_path / "mounted"
    mount_point.mkdir()
    prefix = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', home.root, mount_point]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("This system does not allow a bind mount in a user namespace.")
    script = "from factorline_cli.main import app; app()"
    assert "bills" in subprocess.check_output(
        [*prefix, sys.executable, "-c", script, "models", "--home", mount_point], text=True
    )
    assert add_fixture_version(home) == 2


def test_a_marker_of_an_earlier_release_gains_the_file_id(live_home, storage_directory):
    owner = live_home.ownership.identity
    earlier_marker = asdict(replace(owner, hostname="previous-container"))
    del earlier_marker["file_id"]
    (storage_directory / owner.marker_key).unlink()
    (storage_directory / replace(owner, file_id=None).marker_key).write_text(json.dumps(earlier_marker))
    Home(live_home.root)
    (marker_path,) = (storage_directory / "owner").iterdir()
    assert json.loads(marker_path.read_text()) == asdict(owner)
