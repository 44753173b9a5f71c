import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from deployment import parametrize_deployments, parametrize_one_machine, wait_for_job_process
from factorline_service.db.jobs import MAX_CRASH_COUNT
from factorline_service.jobs.submit import submit_training
from support import (
    ADMIN_HEADERS,
    generate_bills,
    get_problem_detail,
    has_ended,
    start_factorline,
    wait_until,
    write_csv,
)


def suspend_job_process(runner, excluded_process=None):
    """Suspend the job's process, to simulate a long training."""
    child = wait_for_job_process(runner, excluded_process)
    wait_until(lambda: any("factorline_training" in word for word in child.cmdline()), interval=0.005)
    child.suspend()
    return child


@parametrize_deployments("one-machine")
def test_cancelling_stops_the_process_and_removes_the_upload(deployment):
    deployment.train_bills()
    server, runner = deployment.start_server_and_runner()
    more = write_csv(deployment.directory / "more.csv", generate_bills(50, seed=1))
    running = server.post_retrain("bills", files={"data": (more.name, more.read_bytes())})
    child = suspend_job_process(runner)
    waiting = server.post_retrain("bills")
    last = server.post_retrain("bills")
    assert [job["state"] for job in server.list_job_records(model="bills")] == [
        "queued",
        "queued",
        "running",
        "succeeded",
    ]
    assert [job["job"] for job in server.list_job_records(limit=2)] == [last, waiting]
    assert server.list_job_records(model="other") == []

    assert [server.post_cancel(job).json()["state"] for job in (waiting, running, running)] == ["cancelled"] * 3
    wait_until(lambda: has_ended(child))
    assert (server.wait_for_job(last)["version"], server.list_served_files("bills")) == ("2", ["bills.csv"])
    assert "succeeded" in get_problem_detail(server.post_cancel(last), 409)
    assert "no job" in get_problem_detail(server.post("/admin/jobs/%00/cancel", headers=ADMIN_HEADERS), 404)
    wait_until(lambda: len(deployment.home.storage.files.list_keys("models/bills/data", 2)) == 1)
    wait_until(lambda: not deployment.list_workspace_entries())


@parametrize_one_machine
@pytest.mark.long
def test_a_job_whose_process_keeps_dying_fails_with_the_reason(deployment):
    deployment.train_bills()
    server, runner = deployment.start_server_and_runner()
    job = server.post_retrain("bills")
    child = None
    for _ in range(MAX_CRASH_COUNT):
        child = suspend_job_process(runner, excluded_process=child)
        child.kill()
    record = server.wait_for_job(job)
    assert (record["state"], record["attempt"], record["version"]) == ("failed", MAX_CRASH_COUNT, None)
    assert "killed" in record["detail"]
    wait_until(lambda: not deployment.list_workspace_entries())


@parametrize_deployments("many-machines")
def test_a_shutdown_or_a_kill_terminates_the_child_and_requeues_the_job(deployment):
    deployment.train_bills()
    server, runner = deployment.start_server_and_runner()
    job = server.post_retrain("bills")
    for number in (signal.SIGTERM, signal.SIGKILL):
        child = suspend_job_process(runner)
        runner.send_signal(number)
        wait_until(lambda: has_ended(runner))  # noqa: B023
        if number == signal.SIGTERM:
            assert (deployment.home.jobs.get_job(job).state, deployment.home.jobs.get_job(job).crash_count) == (
                "queued",
                0,
            )
        with suppress(psutil.NoSuchProcess):
            child.resume()
        wait_until(lambda: has_ended(child))  # noqa: B023
        runner = (
            deployment.start_job_worker()
            if deployment.is_distributed
            else (server := deployment.start_api_server()).process
        )
    record = server.wait_for_job(job)
    assert (record["state"], record["attempt"], record["version"]) == ("succeeded", 3, "2")


@parametrize_one_machine
@pytest.mark.long
def test_the_command_line_is_not_blocked_by_an_undispatched_job(deployment):
    deployment.train_bills()
    queued = submit_training(deployment.home, "bills")
    assert "Version 2 of bills is active" in deployment.run_cli_command("train", "bills").stdout
    server, _ = deployment.start_server_and_runner()
    assert server.wait_for_job(queued)["version"] == "3"


@parametrize_one_machine
@pytest.mark.long
def test_a_killed_command_leaves_a_failed_job(deployment):
    deployment.train_bills()
    server, runner = deployment.start_server_and_runner()
    first = server.post_retrain("bills")
    child = suspend_job_process(runner)
    options = {"variables": deployment.variables, "stderr": subprocess.PIPE}
    with start_factorline(deployment.get_machine_home("laptop"), "train", "bills", **options) as command:
        assert "Waiting for an earlier training" in command.stderr.readline()
        command.kill()
    record = server.wait_for_job(server.list_job_records()[0]["job"])
    assert (record["state"], record["attempt"]) == ("failed", 0)
    child.resume()
    assert server.wait_for_job(first)["version"] == "2"
