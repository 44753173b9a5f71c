"""Thread pools that run expensive calls off the event loop, and shed load when their backlog is full."""

import asyncio
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from factorline_service.errors import OverloadedError
from factorline_service.limits import MAX_WAITING_CALLS, MAX_WAITING_MB, MEGABYTE

T = TypeVar("T")

_COST_CLASSES = ((2.0, 2), (25.0, 2), (math.inf, 1))
"""Each class's maximum cost and thread count. More threads for the largest would only compete for the GIL."""


class Backlog:
    """The accepted, unfinished tasks, bounded in count and in bytes. Use it from the event loop only."""

    def __init__(self, max_task_count: int = MAX_WAITING_CALLS, max_mb: int = MAX_WAITING_MB) -> None:
        self._max_task_count = max_task_count
        self._max_bytes = max_mb * MEGABYTE
        self._task_count = 0
        self._reserved_bytes = 0

    @contextmanager
    def reserve_capacity(self, size: int) -> Iterator[None]:
        """Reserve `size` bytes or raise `OverloadedError`. An empty backlog accepts any size, so no task starves."""
        if self._task_count and (
            self._task_count >= self._max_task_count or self._reserved_bytes + size > self._max_bytes
        ):
            raise OverloadedError("Too much work is waiting. Try again in a moment, with fewer requests at a time.")
        self._task_count += 1
        self._reserved_bytes += size
        try:
            yield
        finally:
            self._task_count -= 1
            self._reserved_bytes -= size


class BoundedExecutor:
    def __init__(self, name: str, thread_count: int = 2, max_task_count: int = MAX_WAITING_CALLS) -> None:
        self._pool = ThreadPoolExecutor(thread_count, thread_name_prefix=name)
        self._backlog = Backlog(max_task_count)

    async def run_task(self, function: Callable[[], T], size: int = 0) -> T:
        """Run `function`. `size` estimates the bytes of input that it keeps in memory while it waits."""
        with self._backlog.reserve_capacity(size):
            return await asyncio.get_running_loop().run_in_executor(self._pool, function)


class TieredExecutor:
    """One thread pool for each class of cost, so that a cheap call never queues behind an expensive one."""

    def __init__(self, name: str) -> None:
        self._pools = [
            (max_cost, ThreadPoolExecutor(thread_count, thread_name_prefix=name), Backlog())
            for max_cost, thread_count in _COST_CLASSES
        ]

    async def run_task(self, function: Callable[[], T], cost: float, size: int = 0) -> T:
        """`cost` estimates the run time, where 1 is the most that may run on the event loop: a few milliseconds.

        `size` is as for `BoundedExecutor.run_task`.
        """
        pool, backlog = next((pool, backlog) for max_cost, pool, backlog in self._pools if cost <= max_cost)
        with backlog.reserve_capacity(size):
            return await asyncio.get_running_loop().run_in_executor(pool, function)
