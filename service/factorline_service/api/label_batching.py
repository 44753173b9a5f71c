"""Batch small label requests, and run expensive ones off the event loop."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson

from factorline.errors import InputError
from factorline_service.api.schemas.labelling import LabelRequest
from factorline_service.limits import MAX_LABELS_PER_REQUEST
from factorline_service.serving.executors import Backlog, BoundedExecutor, TieredExecutor
from factorline_service.serving.served_model import ServedModel

# Up to these sizes a request blocks the event loop for a few milliseconds at most, and a thread would add latency.
MAX_INLINE_CHARACTERS = 20_000
MAX_INLINE_DOCUMENTS = 32
MAX_INLINE_LABELS = 1_000
# With `explain`, a character and a label cost about this many times as much.
EXPLAIN_CHARACTER_FACTOR = 4
EXPLAIN_LABEL_FACTOR = 20
_FILTERED_PAIRS_PER_COST_UNIT = 10_000
# The limits of one batch for a transformer. A larger batch is no faster per text, and adds latency.
MAX_BATCH_CHARACTERS = 100_000
MAX_BATCH_DOCUMENTS = 64


def count_characters(documents: Sequence[Mapping[str, Any]]) -> int:
    """Return the size of all values of `documents`. A value other than a string counts as long as its `repr`."""
    return sum([len(str(value)) for document in documents for value in document.values()])


class _PendingRequest(NamedTuple):
    options: tuple[ServedModel, int, float, bool, str | None]
    """Only requests that agree on these can share a call."""
    request: LabelRequest
    character_count: int
    body_future: "asyncio.Future[bytes]"


class LabelBatcher:
    """Most of a short text's cost is per call, so small requests share calls. No request waits for a timer.

    A fast model scores, on the event loop, the requests that arrived in one iteration of it. A model that requires a
    worker thread has its own, and its next batch accumulates while one runs.
    """

    def __init__(self) -> None:
        self._batches: dict[object, list[_PendingRequest]] = {}
        self._queues: dict[str, _ModelBatchQueue] = {}

    def submit_request(self, served: ServedModel, request: LabelRequest, executor: TieredExecutor) -> Awaitable[bytes]:
        """Return the response body. A large `request` is scored alone, in `executor`."""
        loop = asyncio.get_running_loop()
        documents = request.documents
        label_count = len(documents) * request.top
        if label_count > MAX_LABELS_PER_REQUEST:
            raise InputError(
                f"{len(documents):,} documents with top {request.top:,} ask for {label_count:,} labels, "
                f"and the limit is {MAX_LABELS_PER_REQUEST:,}. Lower `top` or send fewer documents."
            )
        character_count = count_characters(documents)
        cost = max(
            character_count / MAX_INLINE_CHARACTERS,
            len(documents) / MAX_INLINE_DOCUMENTS,
            label_count / MAX_INLINE_LABELS,
        )
        if request.explain:
            character_cost = EXPLAIN_CHARACTER_FACTOR * character_count / MAX_INLINE_CHARACTERS
            cost = max(cost, character_cost, EXPLAIN_LABEL_FACTOR * label_count / MAX_INLINE_LABELS)
        filters = request.get_filters()
        if filters:  # A filter can make each document rank all labels.
            cost = max(cost, len(documents) * served.model.label_count / _FILTERED_PAIRS_PER_COST_UNIT)
        if cost > 1 or filters:
            return executor.run_task(lambda: _label_batch(served, [request])[0], cost, character_count)

        options = (served, request.top, request.threshold, request.explain, request.language)
        pending = _PendingRequest(options, request, character_count, loop.create_future())
        if served.model.requires_worker_thread:
            if served.name not in self._queues:
                self._queues[served.name] = _ModelBatchQueue()
            return self._queues[served.name].submit_request(pending)
        if not self._batches:
            loop.call_soon(self._flush_batches)
        self._batches.setdefault(options, []).append(pending)
        return pending.body_future

    def _flush_batches(self) -> None:
        batches = self._batches
        self._batches = {}
        for batch in batches.values():
            _resolve_futures(batch, _compute_outcomes(batch))


class _ModelBatchQueue:
    """The pending requests of one model that requires a worker thread, oldest first."""

    def __init__(self) -> None:
        self._pending_requests: list[_PendingRequest] = []
        self._backlog = Backlog()
        self._executor = BoundedExecutor("label-batches", thread_count=1)
        self._consumer_task: asyncio.Task[None] | None = None

    async def submit_request(self, pending: _PendingRequest) -> bytes:
        with self._backlog.reserve_capacity(pending.character_count):
            self._pending_requests.append(pending)
            if not self._consumer_task or self._consumer_task.done():
                self._consumer_task = asyncio.create_task(self._process_queue())
            return await pending.body_future

    async def _process_queue(self) -> None:
        while self._pending_requests:
            batch = self._take_batch()
            _resolve_futures(batch, await self._executor.run_task(partial(_compute_outcomes, batch)))

    def _take_batch(self) -> list[_PendingRequest]:
        queue = self._pending_requests
        self._pending_requests = []
        batch = []
        document_count = 0
        character_count = 0
        for pending in queue:
            if (
                pending.options == queue[0].options
                and document_count + len(pending.request.documents) <= MAX_BATCH_DOCUMENTS
                and character_count + pending.character_count <= MAX_BATCH_CHARACTERS
            ):
                document_count += len(pending.request.documents)
                character_count += pending.character_count
                batch.append(pending)
            else:
                self._pending_requests.append(pending)
        return batch


def _compute_outcomes(batch: list[_PendingRequest]) -> Sequence[bytes | Exception]:
    """If the batch fails, retry each request alone, so that none fails because of another's document."""
    try:
        return _label_batch(batch[0].options[0], [pending.request for pending in batch])
    except Exception as error:
        return [error] if len(batch) == 1 else [_compute_outcomes([pending])[0] for pending in batch]


def _resolve_futures(batch: list[_PendingRequest], outcomes: Sequence[bytes | Exception]) -> None:
    for pending, outcome in zip(batch, outcomes, strict=True):
        if pending.body_future.cancelled():
            continue
        if isinstance(outcome, Exception):
            pending.body_future.set_exception(outcome)
        else:
            pending.body_future.set_result(outcome)


def _label_batch(served: ServedModel, requests: list[LabelRequest]) -> list[bytes]:
    """Return one response body for each of `requests`, which all have the same options."""
    first_request = requests[0]
    documents = [document for request in requests for document in request.documents]
    result = served.model.label(
        documents,
        top=first_request.top,
        threshold=first_request.threshold,
        explain=first_request.explain,
        language=first_request.language,
        **first_request.get_filters(),
    )
    body: dict[str, Any] = {"model": served.name, "version": served.version, **result}
    bodies = []
    start = 0
    for request in requests:
        end = start + len(request.documents)
        body["results"] = result["results"][start:end]
        if result["ignored"] and len(requests) > 1:  # One caller's values must not reach another.
            body["ignored"] = served.model.list_ignored(request.documents)
        bodies.append(orjson.dumps(body))
        start = end
    return bodies
