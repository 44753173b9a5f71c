"""Count each caller's requests in the current minute. A request accesses only this process's memory."""

import asyncio
import logging
import math
import time
from typing import Any

from starlette.exceptions import HTTPException

WINDOW_SECONDS = 60

log = logging.getLogger(__name__)


class RateLimiter:
    """Windows are aligned to the wall clock, so that all workers and machines use the same ones."""

    def __init__(self) -> None:
        self._window_end = 0
        self._counts: dict[str, int] = {}
        """This worker's requests, plus those of the other workers as last read from Redis."""
        self._unsynchronized_counts: dict[str, int] = {}
        self._is_redis_reachable = True

    def get_request_count(self, caller: str) -> int:
        now = time.time()
        if now >= self._window_end or now < self._window_end - WINDOW_SECONDS:
            self._window_end = (int(now) // WINDOW_SECONDS + 1) * WINDOW_SECONDS
            self._counts = {}
            self._unsynchronized_counts = {}
        return self._counts.get(caller, 0)

    def try_acquire(self, caller: str, limit: int) -> bool:
        """Count one request and return True, unless `caller` has reached `limit`."""
        count = self.get_request_count(caller)
        if count >= limit:
            return False
        self._counts[caller] = count + 1
        self._unsynchronized_counts[caller] = self._unsynchronized_counts.get(caller, 0) + 1
        return True

    def create_limit_error(self, cause: str) -> HTTPException:
        seconds = max(1, math.ceil(self._window_end - time.time()))
        return HTTPException(429, f"{cause} Try again in {seconds} seconds.", {"Retry-After": str(seconds)})

    async def synchronize_counts(self, redis: Any) -> None:
        """Add this worker's counts to those in `redis` and adopt the totals. In an outage the local counts apply."""
        from redis import RedisError

        window_end = self._window_end
        increments = self._unsynchronized_counts
        self._unsynchronized_counts = {}
        if not increments:
            return
        try:
            totals = await asyncio.to_thread(
                _increment_shared_counts, redis, f"factorline:rates:{window_end}", increments
            )
        except RedisError:
            if self._is_redis_reachable:
                log.warning("Redis cannot be reached. Until it can, each worker counts requests alone.")
            self._is_redis_reachable = False
            return
        self._is_redis_reachable = True
        if window_end == self._window_end:
            for caller, total in zip(increments, totals, strict=True):
                self._counts[caller] = max(self._counts[caller], total + self._unsynchronized_counts.get(caller, 0))


def _increment_shared_counts(redis: Any, redis_key: str, counts: dict[str, int]) -> list[int]:
    pipeline = redis.pipeline()
    for caller, count in counts.items():
        pipeline.hincrby(redis_key, caller, count)
    pipeline.expire(redis_key, 2 * WINDOW_SECONDS)
    return pipeline.execute()[:-1]
