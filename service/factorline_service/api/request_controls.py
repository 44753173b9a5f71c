"""The in-memory state of one worker's middleware, and the periodic tasks that maintain it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

from fastapi import Depends, Request

from factorline_service.api.config import ServerConfig
from factorline_service.api.key_cache import ApiKeyCache
from factorline_service.api.middleware.body_limiter import InFlightRequests
from factorline_service.api.rate_limiter import RateLimiter
from factorline_service.api.request_metrics import RequestMetrics
from factorline_service.api.state import WorkerState

TASK_INTERVAL_SECONDS = 0.5

log = logging.getLogger(__name__)


class RequestControls:
    def __init__(self, state: WorkerState, config: ServerConfig) -> None:
        self.state = state
        self.config = config
        self.key_cache = ApiKeyCache(state.home.keys, config, config.admin_token or state.home.get_admin_token())
        self.rate_limiter = RateLimiter()
        self.in_flight = InFlightRequests()
        self.metrics = RequestMetrics(is_multiprocess=config.workers > 1)

    @asynccontextmanager
    async def run_background_tasks(self) -> AsyncIterator[None]:
        """Each periodic function has its own task, so that an unresponsive database or Redis delays no other."""
        functions_by_description: dict[str, Callable[[], Awaitable[None]]] = {
            "read the API keys": self.key_cache.refresh_keys,
            "check the body timeouts": self._cancel_stalled_reads,
            "save the request counts": self.flush_metrics,
        }
        redis = self.state.home.redis
        if redis:
            functions_by_description["share the rate limits"] = partial(self.rate_limiter.synchronize_counts, redis)
        tasks = [
            asyncio.create_task(_repeat_task(description, function))
            for description, function in functions_by_description.items()
        ]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()

    async def flush_metrics(self) -> None:
        self.metrics.flush_counts(self.state.registry.served_models, self.state.inference.source_counts)

    async def _cancel_stalled_reads(self) -> None:
        self.in_flight.cancel_stalled_reads(TASK_INTERVAL_SECONDS)


async def _repeat_task(description: str, function: Callable[[], Awaitable[None]]) -> None:
    is_failing = False
    while True:
        try:
            await function()
            is_failing = False
        except Exception as error:
            if not is_failing:
                log.error("Cannot %s (%s). Requests continue, and it is retried.", description, type(error).__name__)
            is_failing = True
        await asyncio.sleep(TASK_INTERVAL_SECONDS)


async def _get_request_controls(request: Request) -> RequestControls:
    controls: RequestControls = request.app.state.controls
    return controls


ControlsDependency = Annotated[RequestControls, Depends(_get_request_controls)]
