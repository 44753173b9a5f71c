"""Overload, stalled clients and the merging of requests."""

import asyncio
import threading

import httpx
import orjson
import pytest
import uvicorn

import factorline
from factorline_service.api import label_batching
from factorline_service.api.connection import LimitedHttpProtocol
from factorline_service.api.inference import InferenceService
from factorline_service.api.middleware import body_limiter
from factorline_service.api.schemas.labelling import LabelRequest
from factorline_service.api.schemas.scoring import SimilarRequest
from factorline_service.errors import OverloadedError
from factorline_service.home import Home
from factorline_service.limits import BODY_TIMEOUT_SECONDS, MAX_WAITING_CALLS, MAX_WAITING_MB, MEGABYTE
from factorline_service.serving.executors import BoundedExecutor
from factorline_service.serving.served_model import ServedModel
from support import ADMIN_HEADERS, TOPICS, get_problem_detail

TEXTS = list(TOPICS.values())


async def wait_until_async(predicate):
    async with asyncio.timeout(60):
        while not predicate():
            await asyncio.sleep(0.001)


class StreamedRequest:
    """A request whose body the test sends one chunk at a time."""

    def __init__(self, app, path="/admin/keys"):
        self._chunks = asyncio.Queue()
        client = httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://localhost", headers=ADMIN_HEADERS
        )
        self.response = asyncio.create_task(client.post(path, content=self._stream_body()))

    async def _stream_body(self):
        while chunk := await self._chunks.get():
            yield chunk

    async def send_chunk(self, chunk):
        self._chunks.put_nowait(chunk)
        await wait_until_async(lambda: self._chunks.empty())

    async def finish_body(self):
        await self.send_chunk(b'{"name": "a"}')
        await self.send_chunk(b"")
        return await self.response


def test_a_body_times_out_only_below_the_minimum_transfer_rate(worker):
    app = worker().app

    async def run_scenario():
        stalled = StreamedRequest(app)
        trickling = StreamedRequest(app)
        slow = StreamedRequest(app)
        await stalled.send_chunk(b" " * MEGABYTE)
        for _ in range(4):
            await trickling.send_chunk(b" ")
            await slow.send_chunk(b" " * 20_000)
            app.controls.in_flight.cancel_stalled_reads(BODY_TIMEOUT_SECONDS * 0.3)
        return await stalled.response, await trickling.response, await slow.finish_body()

    stalled, trickling, slow = asyncio.run(run_scenario())
    assert "stalled" in get_problem_detail(stalled, 408)
    assert (trickling.status_code, slow.status_code) == (408, 201)
    assert (app.controls.in_flight.buffered_bytes, app.controls.in_flight.limiters) == (0, set())


def test_requests_are_shed_by_count_and_by_bytes_until_capacity_is_free(worker, monkeypatch):
    monkeypatch.setattr(body_limiter, "MAX_REQUESTS_IN_FLIGHT", 2)
    monkeypatch.setattr(body_limiter, "MAX_BODIES_MB", 1)
    client = worker()

    async def run_scenario():
        first = StreamedRequest(client.app)
        large = StreamedRequest(client.app)
        await first.send_chunk(b" " * 900_000)
        await large.send_chunk(b" " * 200_000)
        assert "large requests" in get_problem_detail(await large.response, 503)
        small = StreamedRequest(client.app)
        await small.send_chunk(b" ")
        third = await StreamedRequest(client.app).response
        assert "2 requests" in get_problem_detail(third, 503)
        assert third.headers["retry-after"] == "1"
        assert (await asyncio.to_thread(client.get, "/health/live")).status_code == 200
        return [await small.finish_body(), await first.finish_body(), await StreamedRequest(client.app).finish_body()]

    assert [response.status_code for response in asyncio.run(run_scenario())] == [201] * 3


@pytest.mark.parametrize("sizes", [[0, 0, 0], [2 * MAX_WAITING_MB * MEGABYTE]])
def test_an_executor_rejects_tasks_when_its_backlog_is_full(sizes):
    async def run_scenario():
        executor = BoundedExecutor("test", max_task_count=3)
        release = threading.Event()
        accepted = asyncio.gather(*(executor.run_task(release.wait, size) for size in sizes))
        await asyncio.sleep(0)
        try:
            with pytest.raises(OverloadedError):
                await executor.run_task(int, 1)
        finally:
            release.set()
        return all(await accepted), await executor.run_task(int, 1)

    assert asyncio.run(run_scenario()) == (True, 0)


@pytest.mark.parametrize(("head", "expected_response"), [(b"", b""), (b"GET / HTTP/1.1\r\n", b""), (None, b"64 kB")])
def test_a_connection_whose_headers_never_end_is_closed(head, expected_response):
    async def run_scenario():
        config = uvicorn.Config(lambda: None, log_config=None, timeout_keep_alive=60 if expected_response else 0.01)
        state = uvicorn.server.ServerState()
        listener = await asyncio.get_running_loop().create_server(
            lambda: LimitedHttpProtocol(config, state, {}), "127.0.0.1", 0
        )
        reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
        writer.write(b"GET / HTTP/1.1\r\nLong: " if head is None else head)
        if head is None:
            await wait_until_async(lambda: any(connection.scope for connection in state.connections))
            writer.write(b"x" * 64_001)
        async with listener, asyncio.timeout(30):
            return await reader.read()

    assert expected_response in asyncio.run(run_scenario())


class RecordingModel:
    """Wraps a real model: records its calls, blocks until it is released, and fails on one text."""

    task = "label"

    def __init__(self, model, is_threaded):
        self.model = model
        self.requires_worker_thread = is_threaded
        self.calls = []
        self.release = threading.Event()

    def label(self, documents, **options):
        self.calls.append((threading.current_thread() is threading.main_thread(), len(documents)))
        assert not self.requires_worker_thread or self.release.wait(60)
        if {"text": "fatal"} in documents:
            raise ZeroDivisionError
        return self.model.label(documents, **options)


@pytest.fixture(scope="module")
def topics(trained_home):
    return factorline.load(Home(trained_home).storage.get_version_directory("topics", 2))


def submit_label_request(inference, served, text, top=1):
    return asyncio.ensure_future(inference.label_documents(served, LabelRequest(documents=[{"text": text}], top=top)))


def test_a_threaded_model_batches_requests_while_a_call_runs(topics):
    model = RecordingModel(topics, is_threaded=True)
    max_batch_size = label_batching.MAX_BATCH_DOCUMENTS
    label_requests = [(TEXTS[n % 8], 2 if n == 3 else 1) for n in range(max_batch_size + 7)]

    async def run_scenario():
        inference = InferenceService()
        served = ServedModel("threaded", "1", model)
        bodies = [submit_label_request(inference, served, *label_requests[0])]
        await wait_until_async(lambda: model.calls)
        bodies += [submit_label_request(inference, served, *request) for request in label_requests[1:]]
        assert b"baking" in await submit_label_request(inference, ServedModel("inline", "1", topics), "flour")
        model.release.set()
        return [orjson.loads(body)["results"] for body in await asyncio.gather(*bodies)]

    assert asyncio.run(run_scenario()) == [topics.label([text], top=top)["results"] for text, top in label_requests]
    assert model.calls == [(False, 1), (False, max_batch_size), (False, 1), (False, 5)]


def test_a_threaded_model_sheds_requests_beyond_its_backlog(topics):
    async def run_scenario():
        inference = InferenceService()
        served = ServedModel("threaded", "1", RecordingModel(topics, is_threaded=True))
        bodies = [submit_label_request(inference, served, "flour") for _ in range(MAX_WAITING_CALLS + 1)]
        await wait_until_async(bodies[-1].done)
        served.model.release.set()
        return await asyncio.gather(*bodies, return_exceptions=True)

    assert list(map(type, asyncio.run(run_scenario()))) == [bytes] * MAX_WAITING_CALLS + [OverloadedError]


@pytest.mark.parametrize("is_threaded", [False, True])
def test_a_failing_request_does_not_fail_the_rest_of_its_batch(topics, is_threaded):
    async def run_scenario():
        inference = InferenceService()
        served = ServedModel("topics", "1", RecordingModel(topics, is_threaded))
        served.model.release.set()
        bodies = [submit_label_request(inference, served, text) for text in ("flour", "fatal", "mast")]
        return await asyncio.gather(*bodies, return_exceptions=True)

    assert list(map(type, asyncio.run(run_scenario()))) == [bytes, ZeroDivisionError, bytes]


def test_a_multipart_request_to_a_json_route_has_the_json_body_limit(worker):
    form = {"Content-Type": "multipart/form-data; boundary=x", "Content-Length": "33000000"}
    client = worker(max_upload_mb=4000)
    assert "32 MB" in get_problem_detail(client.put("/admin/models/topics/catalog", headers=ADMIN_HEADERS | form), 413)
    assert "closing boundary" in get_problem_detail(
        client.post("/admin/models/topics/retrain", headers=ADMIN_HEADERS | form), 400
    )


def test_small_requests_are_served_while_large_ones_occupy_their_threads(trained_home, monkeypatch):
    model = factorline.load(trained_home / "models/topics/versions/1")
    served = ServedModel("topics", "1", model)
    release = threading.Event()
    label_documents = model.label

    def block_on_large_text(documents, **options):
        if len(documents[0]["text"]) > MEGABYTE:
            release.wait()
        return label_documents(TEXTS[:1], **options)

    monkeypatch.setattr(model, "label", block_on_large_text)

    async def send_requests():
        inference = InferenceService()
        large_request = LabelRequest(documents=[{"text": "flour " * 250_000}], explain=True)
        medium_request = LabelRequest(documents=[{"text": "flour " * 10_000}])
        large_responses = asyncio.gather(*(inference.label_documents(served, large_request) for _ in range(4)))
        await asyncio.sleep(0)
        try:
            async with asyncio.timeout(30):
                assert orjson.loads(
                    await inference.find_similar(served, SimilarRequest(id=model.labels.ids[0], top=3))
                )["items"]
                assert orjson.loads(await inference.label_documents(served, medium_request))["results"]
                assert await inference.run_in_thread(lambda: "catalogue page") == "catalogue page"
            assert not large_responses.done()
        finally:
            release.set()
        assert len(await large_responses) == 4

    asyncio.run(send_requests())
