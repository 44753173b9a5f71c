"""The soak test's clients: one sends queries and edits at a constant rate, and one retrains and rolls back."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from pathlib import Path

from benchmarks.client import HttpCall, HttpClient, connect_client
from benchmarks.plan import BenchmarkError
from benchmarks.workloads.base import Workload, write_rows

REQUESTS_PER_SECOND = 25
REQUESTS_PER_CONNECTION = 20  # A new connection may reach the other worker.
RETRAIN_SECONDS = 70
FEEDBACK_RETENTION = timedelta(minutes=4)
"""Without withdrawal, feedback would double the label model in 20 minutes, and that growth would hide a leak."""
REQUEST_WEIGHTS = {"question": 900, "batch": 30, "feedback": 45, "catalogue": 6, "other": 12, "look": 7}


@dataclass
class TrafficGenerator:
    port: int
    token: str
    end: float
    counts: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    def record_failure(self, message: str) -> None:
        self.errors.append(message)
        print("Error:", message, flush=True)

    @contextmanager
    def open_client(self) -> Iterator[HttpClient]:
        """An error ends this connection and not the soak, so that one run shows them all."""
        try:
            with connect_client(self.port, self.token) as client:
                yield client
        except (BenchmarkError, HTTPException, OSError) as error:
            self.record_failure(repr(error))

    def send_requests(self, workloads: Sequence[Workload]) -> None:
        generator = random.Random(0)
        while time.monotonic() < self.end:
            with self.open_client() as client:
                for kind in generator.choices(
                    list(REQUEST_WEIGHTS), list(REQUEST_WEIGHTS.values()), k=REQUESTS_PER_CONNECTION
                ):
                    start = time.monotonic()
                    calls = _build_calls(kind, generator.choice(workloads), generator)
                    if calls:
                        client.send_request(*generator.choice(calls))
                        self.counts[kind] += 1
                    time.sleep(max(0, start + 1 / REQUESTS_PER_SECOND - time.monotonic()))

    def retrain_models(self, workloads: Sequence[Workload], work_directory: Path) -> None:
        """Each model in turn gets more data. The server then goes back a version, and in most rounds forward again."""
        for round_index, workload in enumerate(itertools.cycle(workloads)):
            start = time.monotonic()
            data_path = write_rows(work_directory / "more.csv", workload.generate_examples(50))
            with self.open_client() as client:
                until = datetime.now(UTC) - FEEDBACK_RETENTION
                client.send_request("DELETE", f"{workload.admin}/feedback", {"params": {"until": until.isoformat()}})
                job = client.send_request(
                    "POST", f"{workload.admin}/retrain", {"files": {"data": data_path.read_bytes()}}
                ).parse_json()
                while not job["finished_at"]:
                    time.sleep(1)
                    job = client.send_request("GET", f"/admin/jobs/{job['job']}").parse_json()
                self.counts[f"training {job['state']}"] += 1
                if job["state"] == "succeeded":
                    self._switch_version(client, workload, "rollback", {})
                    if round_index % 4:
                        self._switch_version(client, workload, "promote", {"version": job["version"]})
                elif job["state"] != "rejected":
                    raise BenchmarkError(f"The training of {workload.task} {job['state']}: {job['detail']}")
            if start + RETRAIN_SECONDS >= self.end or time.monotonic() >= self.end:
                return
            time.sleep(max(0, start + RETRAIN_SECONDS - time.monotonic()))

    def _switch_version(self, client: HttpClient, workload: Workload, action: str, body: dict[str, str]) -> None:
        time.sleep(3)  # So that both workers serve each version for a while.
        version = client.send_request("POST", f"{workload.admin}/{action}", {"json": body}).parse_json()["version"]
        served_version = client.send_request(*workload.build_default_call()).parse_json()["version"]
        if served_version != version:
            raise BenchmarkError(
                f"After a {action} of {workload.task} to version {version}, {served_version} answered."
            )
        self.counts[action] += 1


def _build_calls(kind: str, workload: Workload, generator: random.Random) -> list[HttpCall]:
    """The requests of one kind that this task has."""
    match kind:
        case "question":
            return list(map(workload.build_call, workload.build_single_queries().values()))
        case "batch":
            return list(map(workload.build_call, workload.build_bulk_queries(20).values()))
        case "feedback":
            return [workload.build_feedback_call(2)]
        case "catalogue":
            return [
                workload.build_edit_call([entry | {"hidden": generator.random() < 0.3}])
                for entry in workload.generate_entries(1)
            ]
        case "other":
            return list(workload.build_other_calls(5).values())
        case _:
            paths = workload.public, f"{workload.admin}/versions", f"{workload.admin}/feedback", "/metrics"
            return [HttpCall("GET", path, {}) for path in paths]
