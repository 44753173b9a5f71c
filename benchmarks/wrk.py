"""Put a server under load with wrk."""

import itertools
import json
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.processes import Command, create_temporary_directory, start_process
from benchmarks.results import Metrics
from benchmarks.servers import HOST, RequestSet, Server

SCRIPT = Path(__file__).with_suffix(".lua")
FIRST_COUNTERS = itertools.count(0, 10_000_000)  # Each run has its own range, so it repeats no earlier run's text.


@contextmanager
def generate_load(server: Server, requests: RequestSet, connections: int) -> Iterator[Metrics]:
    """Keep requests flowing while the block runs. The metrics are filled in when it ends."""
    with create_temporary_directory() as work_directory:
        openings = work_directory / "openings.txt"
        queries = work_directory / "queries.txt"
        for file, lines in ((openings, requests.openings), (queries, requests.queries)):
            file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        options = ["--threads=1", f"--connections={connections}", "--duration=24h", f"--script={SCRIPT}"]
        options += [f"--header={name}: {value}" for name, value in requests.headers.items()]
        script_arguments = [requests.method, str(openings), requests.closing, str(next(FIRST_COUNTERS)), str(queries)]
        command = Command(["wrk", *options, f"http://{HOST}:{server.port}{requests.path}", "--", *script_arguments])
        metrics: Metrics = {}
        with start_process(command, stdout=subprocess.PIPE) as process:
            yield metrics
            process.send_signal(signal.SIGINT)  # wrk stops and reports.
            output, _ = process.communicate()
        metrics.update(json.loads(output.splitlines()[-1]))


def measure_load(server: Server, requests: RequestSet, connections: int, seconds: float = 5) -> Metrics:
    with generate_load(server, requests, connections) as metrics:
        time.sleep(seconds)
    return metrics
