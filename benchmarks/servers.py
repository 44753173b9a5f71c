"""Start a server on loopback and send requests to it."""

import json
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection
from typing import Any

from benchmarks.plan import BenchmarkError
from benchmarks.processes import Command, start_process

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class RequestSet:
    """A family of requests. A body is one of `openings`, then a counter, then `closing`; with no openings, none."""

    method: str
    path: str
    headers: Mapping[str, str] = field(default_factory=dict)
    openings: tuple[str, ...] = ()
    closing: str = ""
    queries: tuple[str, ...] = ()
    """Query strings, which the requests take in turn."""


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    ready_s: float


def send_first_request(port: int, requests: RequestSet) -> Any:
    """Send the family's first request and return the parsed JSON response."""
    body = requests.openings[0] + requests.closing if requests.openings else None
    path = f"{requests.path}?{requests.queries[0]}" if requests.queries else requests.path
    with closing(HTTPConnection(HOST, port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request(requests.method, path, body, requests.headers)
        response = connection.getresponse()
        body = response.read().decode()
    if response.status >= 300:
        raise BenchmarkError(f"{requests.method} {requests.path} answered {response.status}: {body}")
    return json.loads(body)


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def run_server(command: Command, probe: RequestSet) -> Iterator[Server]:
    """A server is ready once it has answered `probe`, a real request, so that lazy loading is counted too."""
    port = find_free_port()
    start = time.perf_counter()
    with start_process(
        replace(command, arguments=[*command.arguments, "--host", HOST, "--port", str(port)])
    ) as process:
        while True:
            try:
                send_first_request(port, probe)
                break
            except (ConnectionError, BenchmarkError) as error:
                if process.poll() is not None or time.perf_counter() - start > TIMEOUT_SECONDS:
                    raise BenchmarkError(f"{command.arguments[0]} never became ready: {error}") from error
                time.sleep(0.02)
        yield Server(process.pid, port, time.perf_counter() - start)
