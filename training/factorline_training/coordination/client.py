"""The pipeline's end of the fitting process, which keeps torch apart from FAISS and from the caller."""

import os
import socket
import sys
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Generic, Self

from factorline.errors import TrainingError
from factorline.process import Channel, ChannelClosedError, ChildProcess, create_exit_error
from factorline_training.coordination.messages import (
    Failure,
    ForkProcess,
    JoinRanks,
    Notice,
    ProgressUpdate,
    Request,
    Response,
    Result,
    ResultT,
)

ProgressCallback = Callable[[float], None]

_DEFAULT_ENVIRONMENT = {
    # A step frees and allocates many megabytes. Keep them in the heap, in huge pages.
    "MALLOC_MMAP_THRESHOLD_": "33554432",
    "MALLOC_TRIM_THRESHOLD_": "268435456",
    "THP_MEM_ALLOC_ENABLE": "1",
    # Each batch has a different number of candidates, and by default a thousand shapes keep their buffers.
    "LRU_CACHE_CAPACITY": "8",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8",
    # Threads that busy-wait make training many times slower as soon as a server needs a core.
    # A few microseconds of spinning avoid a wake-up between a step's small operations.
    "OMP_WAIT_POLICY": "PASSIVE",
    "GOMP_SPINCOUNT": "300",
    # On a GPU, transformers would otherwise replace layers with compiled code that it downloads from Hugging Face.
    "USE_HUB_KERNELS": "0",
}
_warm_clients: list["TrainerClient"] = []


def build_environment() -> dict[str, str]:
    """Return the environment of a process that trains. The user's variables override the defaults."""
    return _DEFAULT_ENVIRONMENT | dict(os.environ)


class PendingResult(Generic[ResultT]):
    """The result of a submitted request, which may not have arrived yet."""

    def __init__(self, receive_response: Callable[[ProgressCallback | None], None]) -> None:
        self._receive_response = receive_response
        self.result: Result | None = None

    def wait_for_result(self, report_progress: ProgressCallback | None = None) -> ResultT:
        """Block until this request and all earlier ones are done, and raise the error of any that failed."""
        while self.result is None:
            self._receive_response(report_progress)
        value: ResultT = self.result.value
        return value


class TrainerClient:
    """Starts a fitting process and sends it requests. Leaving the `with` block terminates the process."""

    def __init__(self, original: "TrainerClient | None" = None) -> None:
        """If `original` has had no request yet, its process forks this one, so that torch is imported only once."""
        self.checkpoint_directory: Path | None = original.checkpoint_directory if original else None
        """Where trainers save their state, and look for a saved one."""
        self.report_notice: Callable[[str], None] = original.report_notice if original else lambda text: None
        self.is_distributed = False
        self._pending_results: deque[PendingResult[Any]] = deque()
        self._process: ChildProcess | None = None
        self._spare_socket: socket.socket | None = None
        """The connection to the fork that this client's process may make."""
        if original and original._spare_socket and sys.platform == "linux":
            self._channel = Channel.from_socket(original._spare_socket)
            original.submit_request(ForkProcess())
            return
        self._spare_socket, child_socket = socket.socketpair()
        with child_socket:
            descriptor = child_socket.fileno()
            self._process = ChildProcess.spawn_module(
                "factorline_training.neural", str(descriptor), environment=build_environment(), pass_fds=[descriptor]
            )
        self._channel = self._process.channel

    @classmethod
    def acquire_client(cls) -> "TrainerClient":
        """Return the client that `warm_up` started, or else a new one."""
        return _warm_clients.pop() if _warm_clients else cls()

    def open_auxiliary_client(self) -> AbstractContextManager["TrainerClient"]:
        """Return a client for a fit that precedes the task's main one, with the same checkpoints and notices.

        Under torchrun it is this client, since only its process is a rank. Otherwise it has a process of its own, which
        frees its memory at the end of the `with` block.
        """
        if self.is_distributed:
            return nullcontext(self)
        client = TrainerClient()
        client.checkpoint_directory = self.checkpoint_directory
        client.report_notice = self.report_notice
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_spare_socket()
        if self._process:
            self._process.close()
        else:
            self._channel.close()

    def terminate_process(self) -> None:
        """Kill the process at once. A model that needs no torch calls this first, to have the cores to itself.

        A fork exits when its socket closes, or with the process that it was forked from.
        """
        if self._process:
            self._process.send_sigkill()

    def join_ranks(self) -> None:
        """Wait for the other ranks of torchrun, which from then on take part in every training step."""
        self.run_request(JoinRanks())
        self.is_distributed = True

    def submit_request(self, request: Request[ResultT]) -> PendingResult[ResultT]:
        """Send `request` without waiting. The process executes requests in order."""
        self._close_spare_socket()  # OpenMP's threads do not survive a fork, so only the first request may fork.
        with suppress(ChannelClosedError):  # Waiting for the result reports why the process has exited.
            self._channel.send_message(request)
        pending: PendingResult[ResultT] = PendingResult(self._receive_response)
        self._pending_results.append(pending)
        return pending

    def run_request(self, request: Request[ResultT], report_progress: ProgressCallback | None = None) -> ResultT:
        """Send `request` and wait for its result."""
        return self.submit_request(request).wait_for_result(report_progress)

    def _receive_response(self, report_progress: ProgressCallback | None) -> None:
        try:
            response: Response = self._channel.receive_message()
        except ChannelClosedError:
            raise create_process_error(self._process.wait_for_exit() if self._process else -9) from None
        match response:
            case Result():
                self._pending_results.popleft().result = response
            case Failure(error):
                raise error
            case Notice(text):
                self.report_notice(text)
            case ProgressUpdate(fraction) if report_progress:
                report_progress(fraction)

    def _close_spare_socket(self) -> None:
        if self._spare_socket:
            self._spare_socket.close()
            self._spare_socket = None


def warm_up() -> None:
    """Start the next training's fitting process now, so that torch loads while the caller does something else."""
    if not _warm_clients:
        _warm_clients.append(TrainerClient())


def create_process_error(status: int) -> TrainingError:
    """Describe the exit of a fitting process with `status`."""
    return create_exit_error(
        "The fitting process", status, "Lower memory_mb or dimensions.", "Its error is in the log."
    )
