"""Run Factorline in either set-up. `source .ci/services` starts what the many-machine one needs."""

import os
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import pytest

from support import generate_bills, run_factorline, run_test_server, start_factorline, wait_until, write_csv

SETUPS = ("one-machine", "many-machines")

parametrize_one_machine = pytest.mark.parametrize("deployment", ["one-machine"], indirect=True)
"""For a test whose code is the same in both set-ups."""


def parametrize_deployments(setup):
    """For a slow test of both set-ups. In the other one, it is among the long tests."""
    setups = [name if name == setup else pytest.param(name, marks=pytest.mark.long) for name in SETUPS]
    return pytest.mark.parametrize("deployment", setups, indirect=True)


@contextmanager
def provision_shared_services():
    names = [f"FACTORLINE_TEST_{name}" for name in ("POSTGRES", "REDIS", "S3")]
    if not all(map(os.environ.get, names)):
        is_required = os.environ.get("FACTORLINE_TEST_STRICT") or os.environ.get("FACTORLINE_TEST_FLEET")
        fail_or_skip = pytest.fail if is_required else pytest.skip
        fail_or_skip("PostgreSQL, Redis and an S3 server are not running. In bash: source .ci/services")

    import psycopg
    from redis import Redis

    postgres, redis, s3 = map(os.environ.get, names)
    name = f"test_{uuid.uuid4().hex}"
    s3 = urlsplit(s3)
    with Redis.from_url(redis) as counter, psycopg.connect(f"{postgres}/postgres", autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        yield {
            "FACTORLINE_DATABASE_URL": f"{postgres}/{name}",
            "FACTORLINE_REDIS_URL": f"{redis}/{1 + counter.incr('tests') % 999}",
            "FACTORLINE_STORAGE": f"s3:/{s3.path}/{name}",
            "AWS_ENDPOINT_URL": f"http://{s3.hostname}:{s3.port}",
            "AWS_ACCESS_KEY_ID": s3.username,
            "AWS_SECRET_ACCESS_KEY": s3.password,
            "AWS_REGION": "us-east-1",
        }
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Deployment(ExitStack):
    """With `variables`, each process has its own home directory, as if on another machine."""

    def __init__(self, directory, variables):
        super().__init__()
        self.directory = directory
        self.variables = variables
        self.is_distributed = bool(variables)
        self._numbers = count()

    def get_machine_home(self, name):
        return self.directory / (name if self.is_distributed else "home")

    @cached_property
    def home(self):
        """The records and the storage, opened in this process."""
        from factorline_service.home import Home

        with patch.dict(os.environ, self.variables):
            return Home(self.get_machine_home("tests"))

    def run_cli_command(self, *arguments, **options):
        return run_factorline(self.get_machine_home("laptop"), *arguments, variables=self.variables, **options)

    def start_api_server(self, *arguments, machine="api"):
        return self.enter_context(run_test_server(self.get_machine_home(machine), *arguments, variables=self.variables))

    def start_job_worker(self, machine="worker", **variables):
        log_path = self.directory / f"worker-{next(self._numbers)}.log"
        with log_path.open("w") as output:
            process = start_factorline(
                self.get_machine_home(machine),
                "worker",
                variables=self.variables | variables,
                stderr=subprocess.STDOUT,
                stdout=output,
            )

        def stop_worker():
            process.terminate()
            process.wait()
            assert "Traceback" not in log_path.read_text(), log_path.read_text()

        self.callback(stop_worker)
        wait_until(lambda: "Waiting for jobs" in log_path.read_text() or process.poll() is not None)
        assert process.poll() is None, log_path.read_text()
        return psutil.Process(process.pid)

    def start_server_and_runner(self):
        """Return a server's client, and the process that runs its jobs."""
        server = self.start_api_server()
        return server, self.start_job_worker() if self.is_distributed else server.process

    def train_bills(self):
        """The table model `bills`: the quickest to train, as it needs no torch."""
        data = write_csv(self.directory / "bills.csv", generate_bills(400))
        self.run_cli_command("train", "bills", data, "--task", "predict", "--target", "total")

    def list_workspace_entries(self):
        """Return the entries of every machine's `work` directory."""
        return list(self.directory.glob("*/work/*"))


def wait_for_job_process(runner, excluded_process=None):
    """Wait for a child of `runner`, a server or a worker, other than `excluded_process`, and return it."""
    return wait_until(
        lambda: next((child for child in runner.children() if child != excluded_process), None), interval=0.005
    )
