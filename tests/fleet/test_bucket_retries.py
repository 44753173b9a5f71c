"""Transfers that fail after more than ten seconds, against a minimal S3 server on loopback."""

import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from factorline_service.storage.bucket import BucketStore

CONTENT = b"0123456789" * 100
STALL_SECONDS = 10.5


class FailOnceHandler(BaseHTTPRequestHandler):
    """The first PUT stalls and gets a 503. The first GET stalls halfway through the body and is disconnected."""

    def do_PUT(self):
        self.server.uploads.append(self.rfile.read(int(self.headers["Content-Length"])))
        if len(self.server.uploads) == 1:
            time.sleep(STALL_SECONDS)
            self.send_headers(503, 0)
        else:
            self.send_headers(200, 0)

    def do_GET(self):
        if "Range" in self.headers:
            start = int(self.headers["Range"].removeprefix("bytes=").partition("-")[0])
            self.send_headers(206, len(CONTENT) - start, f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
            self.wfile.write(CONTENT[start:])
        else:
            self.send_headers(200, len(CONTENT))
            self.wfile.write(CONTENT[: len(CONTENT) // 2])
            time.sleep(STALL_SECONDS)

    def send_headers(self, status, content_length, content_range=None):
        self.send_response(status)
        self.send_header("Content-Length", str(content_length))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", self.date_time_string(0))
        if content_range:
            self.send_header("Content-Range", content_range)
        self.end_headers()


@pytest.fixture
def s3_server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), FailOnceHandler) as server:
        server.uploads = []
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tests")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "tests")
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_slow_transfers_are_retried(s3_server, tmp_path):
    bucket = BucketStore("s3://tests/prefix", tmp_path / "cache")
    source = tmp_path / "upload"
    source.write_bytes(CONTENT)
    with ThreadPoolExecutor(2) as executor:
        upload = executor.submit(bucket.put_file, "upload", source)
        download = executor.submit(bucket.get_file, "download")
    upload.result()
    assert s3_server.uploads == [CONTENT, CONTENT]
    assert download.result().read_bytes() == CONTENT
