"""Map a function over batches in forked processes, which share the loaded data. Threads would contend for the GIL."""

import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from multiprocessing import current_process, parent_process
from queue import SimpleQueue
from threading import Thread, current_thread, main_thread
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from factorline.cpus import get_cpu_count
from factorline.errors import ProcessKilledError
from factorline.process import Channel, ChannelClosedError, ChildProcess

ArgumentT = TypeVar("ArgumentT")
ResultT = TypeVar("ResultT")

_MAX_WORKER_COUNT = 8
"""The parent reads the input and writes the output for all workers, and can keep about this many busy."""
_MIN_TASK_COUNT = 3


def map_in_forks(function: Callable[[ArgumentT], ResultT], arguments: Iterable[ArgumentT]) -> Iterator[ResultT]:
    """Like `map`, and reads at most two `arguments` per worker ahead of the results.

    `function` must not need threads or a GPU, which do not survive a fork.
    """
    arguments = iter(arguments)
    first_arguments = list(islice(arguments, _MIN_TASK_COUNT))
    worker_count = min(get_cpu_count(), _MAX_WORKER_COUNT) if sys.platform == "linux" else 1
    is_daemon = current_process().daemon  # A daemonic process cannot have children.
    if worker_count == 1 or len(first_arguments) < _MIN_TASK_COUNT or is_daemon:
        yield from map(function, chain(first_arguments, arguments))
        return

    pool = _ForkPool(worker_count)
    pending_results: deque[Future[ResultT]] = deque()
    try:
        with _defer_signal(signal.SIGINT), _defer_signal(signal.SIGTERM):
            pool.start_workers(function)
        for argument in chain(first_arguments, arguments):
            pending_results.append(pool.submit_task(argument))
            if len(pending_results) > 2 * worker_count:
                yield pending_results.popleft().result()
        yield from (future.result() for future in pending_results)
    finally:
        pool.shut_down()


class _ForkPool:
    """Worker processes that each have a private channel, so a worker's exit is an end of file even within a message.

    `ProcessPoolExecutor` shares one result pipe among all workers, and blocks for ever on a partly written result.
    """

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._workers: list[ChildProcess] = []
        self._idle_channels: SimpleQueue[Channel] = SimpleQueue()
        self._executor = ThreadPoolExecutor(worker_count)  # Its threads start at the first task, after the forks.

    def start_workers(self, function: Callable[[Any], Any]) -> None:
        for _ in range(self._worker_count):
            worker = ChildProcess.fork_function(partial(_run_worker, function))
            self._workers.append(worker)
            self._idle_channels.put(worker.channel)

    def submit_task(self, argument: Any) -> Future[Any]:
        return self._executor.submit(self._run_task, argument)

    def shut_down(self) -> None:
        self._kill_workers()
        self._executor.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def _run_task(self, argument: Any) -> Any:
        channel = self._idle_channels.get()
        try:
            channel.send_message(argument)
            result, error = channel.receive_message()
        except ChannelClosedError:
            self._kill_workers()  # The caller may be waiting for an earlier task in another worker.
            raise ProcessKilledError("A process that shared the work was killed, perhaps for lack of memory.") from None
        finally:
            self._idle_channels.put(channel)
        if error is not None:
            raise error
        return result

    def _kill_workers(self) -> None:
        for worker in self._workers:
            worker.send_sigkill()


@contextmanager
def _defer_signal(signal_number: int) -> Iterator[None]:
    """Run the signal's handler after the block. During a fork's hooks, Python discards what a handler raises."""
    original_handler = signal.getsignal(signal_number)
    if current_thread() is not main_thread() or not callable(original_handler):
        yield
        return
    received_signals: list[int] = []
    signal.signal(signal_number, lambda *_: received_signals.append(signal_number))
    try:
        yield
    finally:
        signal.signal(signal_number, original_handler)
        if received_signals:
            signal.raise_signal(signal_number)


def _run_worker(function: Callable[[Any], Any], channel: Channel) -> None:
    """Reply to each argument with `(result, None)` or `(None, error)` until the parent terminates this process."""
    _initialize_worker()
    with suppress(ChannelClosedError):
        while True:
            channel.send_message(_call_function(function, channel.receive_message()))


def _call_function(function: Callable[[Any], Any], argument: Any) -> tuple[Any, Exception | None]:
    try:
        return function(argument), None
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return None, error


def _initialize_worker() -> None:
    """Leave signals sent to the process group to the parent, which must remove its partial output first."""

    def exit_with_parent() -> None:
        parent = parent_process()
        if parent:
            parent.join()
        os._exit(1)

    def exit_on_sigterm_from_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    for target in (exit_with_parent, exit_on_sigterm_from_parent):
        Thread(target=target, daemon=True).start()
    threadpool_limits(1)
