"""The exit status and the advice of `factorline forget`."""

import re

import pytest

from factorline_cli import retraining
from factorline_service.jobs import run
from lifecycle.helpers import add_fixture_version, invoke_command, list_version_numbers


@pytest.fixture(autouse=True)
def no_server_delay(monkeypatch):
    monkeypatch.setattr(retraining, "JOB_START_TIMEOUT_SECONDS", 0)


def test_following_the_advice_removes_the_affected_versions(store, wait):
    output = invoke_command(store.root, "forget", "bills", "--user", "007")
    minutes, arguments = re.search(r"active for (\d+) minutes, remove them with: factorline (.+)", output).groups()
    assert f"Prune again {minutes} minutes" in invoke_command(store.root, *arguments.split())
    wait(int(minutes))
    invoke_command(store.root, *arguments.split())
    assert list_version_numbers(store) == [2]


def test_a_failed_retraining_gives_status_1(store):
    add_fixture_version(store, seeds=[1])
    (data_path,) = store.root.glob("models/bills/data/*/bills-1.csv")
    data_path.write_text("customer,total\n007,1\na/b,2\n")  # One row remains, which is too few to train on.
    output = invoke_command(store.root, "forget", "bills", "--user", "007", status=1)
    assert "Job state: failed" in output
    assert "deleted data: 1, 2." in output


def test_a_rejected_retraining_gives_status_3(store, monkeypatch):
    def reject_job(home, job_id, stop_event):
        job = home.jobs.start_job(job_id)
        home.jobs.update_job(job, version=add_fixture_version(home, active=False))
        home.jobs.end_job(job, "rejected", "It is worse.")

    monkeypatch.setattr(run, "run_queued_job", reject_job)
    output = invoke_command(store.root, "forget", "bills", "--user", "007", status=3)
    assert "factorline promote bills 2" in output
