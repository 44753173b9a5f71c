import os
import socket
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from deployment import Deployment, wait_for_job_process
from support import ADMIN_HEADERS, run_factorline, start_factorline, wait_until

ROW = {"customer": "007", "product": "toys", "guests": 2}


@contextmanager
def run_redis(port):
    program = Path(os.environ["FACTORLINE_TEST_PROGRAMS"], "bin", "redis-server")
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as redis:
        try:
            assert any("Ready to accept" in line for line in redis.stdout)
            yield
        finally:
            redis.kill()


@pytest.mark.long
def test_without_redis_prediction_continues_and_jobs_wait_for_it(shared_environment, tmp_path):
    """This one also keeps its files on a shared volume."""
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    overrides = {"FACTORLINE_REDIS_URL": f"redis://127.0.0.1:{port}", "FACTORLINE_STORAGE": str(tmp_path / "volume")}
    with Deployment(tmp_path, shared_environment | overrides) as deployment:
        with run_redis(port):
            deployment.train_bills()
            server, worker = deployment.start_server_and_runner()
            running = server.post_retrain("bills")
            pipeline = wait_for_job_process(worker)
            pipeline.suspend()
        pipeline.resume()
        assert server.wait_for_job(running)["version"] == "2"

        waiting = server.post_retrain("bills")
        second_server = deployment.start_api_server(machine="second")
        second_server.post_rollback("bills").raise_for_status()
        wait_until(lambda: server.post_model_request("score", "bills", rows=[ROW])["version"] == "1")
        feedback = {"examples": [ROW | {"total": 21}]}
        server.post("/v1/models/bills/feedback", headers=ADMIN_HEADERS, json=feedback).raise_for_status()
        assert server.get("/health/ready").status_code == 200
        assert server.get_job_record(waiting)["state"] == "queued"

        with run_redis(port):
            assert server.wait_for_job(waiting)["version"] == "3"


@pytest.mark.long
def test_a_worker_that_lost_its_connections_publishes_nothing(shared_environment, tmp_path):
    """To PostgreSQL, its machine has died. Another worker takes the job, and then the first comes back."""
    with Deployment(tmp_path, shared_environment) as deployment:
        deployment.train_bills()
        server = deployment.start_api_server()
        name = uuid.uuid4().hex
        named_database_url = f"{shared_environment['FACTORLINE_DATABASE_URL']}?application_name={name}"
        first = deployment.start_job_worker(FACTORLINE_DATABASE_URL=named_database_url)
        job = server.post_retrain("bills")
        pipeline = wait_for_job_process(first)
        first.suspend()
        try:
            with deployment.home.database.connect_reader() as connection:
                connection.exec_driver_sql(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s", (name,)
                )
            deployment.start_job_worker("second")
            wait_until(lambda: deployment.home.jobs.get_job(job).finished_at)
        finally:
            first.resume()
        wait_until(lambda: not pipeline.is_running() and not deployment.list_workspace_entries())
        record = server.get_job_record(job)
        assert (record["state"], record["attempt"], record["version"]) == ("succeeded", 2, "2")
        assert len(deployment.home.models.list_versions("bills")) == 2


def test_replicas_need_one_token(shared_environment, tmp_path):
    options = {"token": "", "variables": shared_environment, "stderr": subprocess.PIPE}
    with start_factorline(tmp_path, "serve", "--port", 0, **options) as server:
        first_line = server.stderr.readline()
        server.kill()
    assert first_line.startswith("Error: Set FACTORLINE_ADMIN_TOKEN")


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("REDIS_URL", "", "needs FACTORLINE_REDIS_URL"),
        ("REDIS_URL", "http://:hunter2@127.0.0.1", "redis://"),
        ("DATABASE_URL", "mysql://me:hunter2@127.0.0.1/records", "postgresql://"),
        ("STORAGE", "ftp://me:hunter2@127.0.0.1", "s3://BUCKET"),
    ],
)
def test_a_bad_setting_is_named_without_its_password(tmp_path, name, value, expected_message):
    message = run_factorline(tmp_path, "worker", status=1, variables={f"FACTORLINE_{name}": value}).stderr
    assert expected_message in message
    assert "hunter2" not in message
