"""A client on one keep-alive connection. It times only the round trip, without JSON encoding or decoding."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any, NamedTuple

import httpx

from benchmarks.plan import BenchmarkError
from benchmarks.servers import HOST, TIMEOUT_SECONDS


class HttpCall(NamedTuple):
    """`options` are those of an httpx request: `json`, `params`, `data` or `files`."""

    method: str
    path: str
    options: dict[str, Any]


class HttpResponse(NamedTuple):
    body: bytes
    seconds: float

    def parse_json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class HttpClient:
    connection: HTTPConnection
    token: str

    def send_request(self, method: str, path: str, options: dict[str, Any] | None = None) -> HttpResponse:
        headers = {"Authorization": f"Bearer {self.token}"}
        request = httpx.Request(method, f"http://{HOST}:{self.connection.port}{path}", headers=headers, **options or {})
        body = request.read()
        start = time.perf_counter()
        self.connection.request(method, request.url.raw_path.decode(), body, request.headers)
        response = self.connection.getresponse()
        result = HttpResponse(response.read(), time.perf_counter() - start)
        if response.status >= 300:
            raise BenchmarkError(f"{method} {path} answered {response.status}: {result.body[:500]!r}")
        return result


@contextmanager
def connect_client(port: int, token: str) -> Iterator[HttpClient]:
    with closing(HTTPConnection(HOST, port, timeout=TIMEOUT_SECONDS)) as connection:
        yield HttpClient(connection, token)
