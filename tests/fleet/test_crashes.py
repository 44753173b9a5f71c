import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import httpx
import orjson
import psutil
import pytest

import factorline
from deployment import wait_for_job_process
from support import ADMIN_HEADERS, ServerClient, generate_bills, get_problem_detail, has_ended, wait_until

ROW = {"customer": "007", "product": "toys", "guests": 2}
EXAMPLES = 2


class FeedbackSender:
    """Sends numbered feedback, and sends again whatever was not acknowledged."""

    def __init__(self):
        self.acknowledged = 0

    def send_next_feedback(self, server):
        headers = ADMIN_HEADERS | {"Idempotency-Key": str(self.acknowledged)}
        body = {"examples": generate_bills(EXAMPLES, seed=self.acknowledged)}
        response = server.post("/v1/models/bills/feedback", headers=headers, json=body)
        self.acknowledged += response.is_success
        return response

    def send_until_stopped(self, url, interval, stop_event):
        with suppress(httpx.TransportError), ServerClient(url, None) as server:
            while not stop_event.wait(interval):
                self.send_next_feedback(server).raise_for_status()


def assert_no_data_loss(deployment, server, sender, jobs):
    sender.send_next_feedback(server).raise_for_status()
    stored = server.get("/admin/models/bills/feedback", headers=ADMIN_HEADERS).raise_for_status().content.splitlines()
    keys = Counter(orjson.loads(line)["feedback_key"] for line in stored)
    assert keys == {str(key): EXAMPLES for key in range(sender.acknowledged)}

    last = server.wait_for_job(server.post_retrain("bills"))
    assert last["version"], last
    records = list(map(server.get_job_record, jobs))
    assert all(record["finished_at"] for record in records)
    assert not deployment.home.jobs.list_unfinished()

    versions = [version.number for version in deployment.home.models.list_versions("bills")]
    assert sorted(versions) == sorted(int(job["version"]) for job in server.list_job_records() if job["version"])
    for number in versions:
        factorline.load(
            deployment.home.storage.get_version_directory("bills", number)
        )  # This checks every file's hash.
    return records


def assert_serves_valid_version(server):
    assert server.post_model_request("score", "bills", rows=[ROW])["scores"] == pytest.approx([21], abs=2)
    assert server.get("/v1/models/bills", headers=ADMIN_HEADERS).json()["problem"] is None


@pytest.mark.long
def test_kills_at_seeded_times_lose_no_data(deployment):
    deployment.train_bills()
    server, runner = deployment.start_server_and_runner()
    generator = random.Random(deployment.is_distributed)
    sender = FeedbackSender()
    jobs = []

    def find_training_process():
        if not deployment.home.jobs.list_unfinished():
            jobs.append(server.post_retrain("bills"))
        return next(iter(runner.children()), None)

    for number in range(25):
        phase = ("publishing", "feedback", "training")[number % 3]
        stop_event = Event()
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(
                sender.send_until_stopped, server.base_url, 0 if phase == "feedback" else 0.1, stop_event
            )
            try:
                if phase != "feedback":
                    pipeline = wait_until(find_training_process, interval=0.02)
                if phase == "publishing":  # It begins when the pipeline's process ends.
                    wait_until(lambda: has_ended(pipeline), interval=0.001)  # noqa: B023
                max_delay = {
                    "feedback": 0.3,
                    "training": 0.6,
                    "publishing": 0.06 if deployment.is_distributed else 0.015,
                }[phase]
                time.sleep(generator.uniform(0, max_delay))
                killed_process = server.process if phase == "feedback" else runner
                children = killed_process.children(recursive=True)
                killed_process.kill()
            finally:
                stop_event.set()
        sending.result()
        wait_until(lambda: all(map(has_ended, [killed_process, *children])), interval=0.01)  # noqa: B023
        if killed_process == server.process:
            server = deployment.start_api_server()
        if killed_process == runner:
            runner = deployment.start_job_worker() if deployment.is_distributed else server.process
        assert_serves_valid_version(server)

    records = assert_no_data_loss(deployment, server, sender, jobs)
    assert any(record["attempt"] > 1 for record in records)
    assert all(record["version"] or "given up" in record["detail"] for record in records), records


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can limit another process.")
@pytest.mark.long
def test_a_full_disk_loses_no_data(deployment, monkeypatch):
    """A limit on the size of files makes writes fail half-way as a full disk does, and needs no privilege."""

    def limit_file_size(process, size):
        process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python 3.11 would keep a .pyc that the limit cut short.
    deployment.train_bills()
    server, runner = deployment.start_server_and_runner()
    sender = FeedbackSender()
    jobs = [server.post_retrain("bills")]
    limit_file_size(wait_for_job_process(runner), 300)
    record = server.wait_for_job(jobs[0])
    assert (record["state"], record["version"]) == ("failed", None)
    assert "too large" in record["detail"]

    jobs.append(server.post_retrain("bills"))
    pipeline = wait_for_job_process(runner)
    pipeline.suspend()
    limit_file_size(server.process, 400_000)
    upload = {"data": ("large.csv", b"x" * 500_000)}
    assert "full" in get_problem_detail(
        server.post("/admin/models/bills/retrain", headers=ADMIN_HEADERS, files=upload), 507
    )
    if not deployment.is_distributed:  # There, the records are on another disk.
        wait_until(lambda: sender.send_next_feedback(server).status_code == 507, interval=0)
    pipeline.resume()
    wait_until(lambda: has_ended(pipeline) and not list(deployment.directory.glob("*/work/*/attempt-*")))
    assert_serves_valid_version(server)

    limit_file_size(server.process, psutil.RLIM_INFINITY)
    assert_no_data_loss(deployment, server, sender, jobs)
    wait_until(lambda: not deployment.list_workspace_entries())
