"""Limits on a worker's in-flight requests: their number, their buffered bytes and how long a body may stall."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Send

from factorline_service.limits import (
    BODY_TIMEOUT_SECONDS,
    MAX_BODIES_MB,
    MAX_REQUESTS_IN_FLIGHT,
    MEGABYTE,
    MIN_BYTES_PER_SECOND,
)

SMALL_BODY_BYTES = 64_000
"""A body up to this size is read even while large ones are shed."""


class InFlightRequests:
    def __init__(self) -> None:
        self.limiters: set[BodyLimiter] = set()
        self.buffered_bytes = 0

    def cancel_stalled_reads(self, elapsed_seconds: float) -> None:
        """Call this every `elapsed_seconds`. One periodic check costs far less than a timer per request."""
        for limiter in self.limiters:
            if limiter.reader_task:
                limiter.remaining_timeout -= elapsed_seconds
                if limiter.remaining_timeout < 0:
                    limiter.reader_task.cancel()


class BodyLimiter:
    """Wraps the ASGI `receive` and `send` of one request."""

    # Class-level defaults, so that a request pays only for the attributes that it changes.
    status = 0
    remaining_timeout: float = BODY_TIMEOUT_SECONDS
    """Seconds left to wait for the body. Arriving bytes add to it, at `MIN_BYTES_PER_SECOND`."""
    reader_task: "asyncio.Task[Any] | None" = None
    """The task that is waiting for the body."""
    _limit_mb = 0
    _received_bytes = 0
    _buffered_bytes = 0
    _is_spooled = False
    _is_complete = False

    def __init__(self, in_flight: InFlightRequests, request_id: bytes, receive: Receive, send: Send) -> None:
        self._in_flight = in_flight
        self._request_id = request_id
        self._receive = receive
        self._send = send

    def admit_request(self, content_length: int, limit_mb: int, is_spooled: bool) -> None:
        self._limit_mb = limit_mb
        self._is_spooled = is_spooled
        if content_length > limit_mb * MEGABYTE:
            raise self._create_size_error()
        if len(self._in_flight.limiters) >= MAX_REQUESTS_IN_FLIGHT:
            raise _create_overload_error(f"{MAX_REQUESTS_IN_FLIGHT:,} requests")
        self._in_flight.limiters.add(self)

    def release_request(self) -> None:
        self._in_flight.limiters.discard(self)
        self._in_flight.buffered_bytes -= self._buffered_bytes

    async def receive_message(self) -> Message:
        if self._is_complete:  # The route is listening for a disconnect, which may take any time.
            return await self._receive()
        reader = asyncio.current_task()
        self.reader_task = reader
        try:
            message = await self._receive()
        except asyncio.CancelledError:
            if self.remaining_timeout >= 0 or not reader or reader.uncancel():
                raise
            detail = f"The body stalled, or came slower than {MIN_BYTES_PER_SECOND:,} bytes a second. Send it again."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        finally:
            self.reader_task = None
        self._is_complete = not message.get("more_body")
        size = len(message.get("body", b""))
        self._received_bytes += size
        if not self._is_complete or self._received_bytes > SMALL_BODY_BYTES:
            self._count_bytes(size)
        return message

    def send_message(self, message: Message) -> Awaitable[None]:
        if "status" in message:
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self._request_id)]
        return self._send(message)

    def _count_bytes(self, size: int) -> None:
        """Count bytes as they arrive: a chunked body has no Content-Length, and an announced one may never come."""
        self.remaining_timeout = min(BODY_TIMEOUT_SECONDS, self.remaining_timeout + size / MIN_BYTES_PER_SECOND)
        if self._received_bytes > self._limit_mb * MEGABYTE:
            raise self._create_size_error()
        if not self._is_spooled:
            self._buffered_bytes += size
            self._in_flight.buffered_bytes += size
            if self._received_bytes > SMALL_BODY_BYTES and self._in_flight.buffered_bytes > MAX_BODIES_MB * MEGABYTE:
                raise _create_overload_error("Too many large requests")

    def _create_size_error(self) -> HTTPException:
        return HTTPException(413, f"The body is over the limit of {self._limit_mb:,} MB. Send it in smaller parts.")


def _create_overload_error(subject: str) -> HTTPException:
    """FastAPI turns any other exception that is raised while it reads a body into a 400."""
    return HTTPException(503, f"{subject} are in progress. Try again in a moment.", {"Retry-After": "1"})
