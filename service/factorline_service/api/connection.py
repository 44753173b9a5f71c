"""Limits on the request head, for which uvicorn has neither a size limit nor a timeout."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from factorline_service.limits import MAX_HEAD_KB


class LimitedHttpProtocol(HttpToolsProtocol):
    """Closes the connection if the headers exceed `MAX_HEAD_KB`, or after the keep-alive timeout without a request."""

    _timer: asyncio.TimerHandle | None = None
    _head_scope: object = None
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_timer()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self.cycle and not self.cycle.response_complete:
            if self._timer:
                self._stop_timer()
        elif not self._timer:  # The data is incomplete headers, or the rest of a rejected body.
            self._timer = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
        if not self.cycle or self.cycle.scope is not self.scope:
            # The first chunk is not counted, as it may begin with the end of the previous request.
            self._head_bytes = self._head_bytes + len(data) if self._head_scope is self.scope else 0
            self._head_scope = self.scope
            if self._head_bytes > MAX_HEAD_KB * 1000:
                self.send_400_response(f"The URL and headers are over the limit of {MAX_HEAD_KB} kB.")

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
