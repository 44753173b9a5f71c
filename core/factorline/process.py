"""Child processes, and the message channel between a child and its parent.

Every child process of Factorline starts here: jobs, the trainer, the parser sandbox and the fork pool. The module
imports no third-party library, so that a child starts quickly.
"""

import json
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, Literal, Self, cast

from factorline.errors import ProcessKilledError, TrainingError

if TYPE_CHECKING:
    from io import BufferedReader
    from multiprocessing.process import BaseProcess

Serialization = Literal["pickle", "json"]
"""`pickle` transfers any object, and streams large arrays without a copy. Loading a pickle can execute code, so a
parent that must not trust its child uses `json`, which is one document per line."""


class ChannelClosedError(ConnectionError):
    """The other process closed the channel or exited, possibly in the middle of a message."""


class Channel:
    """One end of a two-way message stream over private pipes or a socket pair. Messages are never stored."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes], serialization: Serialization = "pickle") -> None:
        self._reader = cast("BufferedReader", reader)
        self._writer = writer
        self._serialization = serialization

    @classmethod
    def from_socket(cls, connection: socket.socket) -> Self:
        """Create a channel that takes ownership of `connection`."""
        descriptor = connection.detach()
        return cls(os.fdopen(os.dup(descriptor), "rb"), os.fdopen(descriptor, "wb"))

    def send_message(self, message: object) -> None:
        """Write and flush `message`. Raises `ChannelClosedError` if the other end is closed."""
        try:
            if self._serialization == "json":
                self._writer.write(json.dumps(message).encode() + b"\n")
            else:
                pickle.dump(message, self._writer, protocol=5)
            self._writer.flush()
        except ConnectionError as error:
            raise ChannelClosedError("The other process has closed the channel.") from error

    def receive_message(self) -> Any:
        """Block until the next message has arrived. Raises `ChannelClosedError` at end of file."""
        try:
            if self._serialization == "json":
                return self._read_json_line()
            return pickle.load(self._reader)
        except (EOFError, ConnectionError, pickle.UnpicklingError) as error:
            raise ChannelClosedError("The other process has closed the channel.") from error

    def wait_for_message(self, timeout: float) -> bool:
        """Return whether a message or end of file arrived within `timeout` seconds."""
        descriptor = self._reader.fileno()
        os.set_blocking(descriptor, False)
        try:
            if self._reader.peek(1):  # `poll` does not see data that is already in the reader's buffer.
                return True
        except ConnectionError:
            return True
        finally:
            os.set_blocking(descriptor, True)
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        return bool(poller.poll(timeout * 1000))

    def wait_until_closed(self) -> None:
        """Block until the other process closes its end, and discard whatever it sends."""
        # Bypass the buffer: a daemon thread that holds its lock aborts the interpreter's shutdown.
        while os.read(self._reader.fileno(), 1024):
            pass

    def close(self) -> None:
        with suppress(ConnectionError):  # Closing flushes, which fails if the other process has exited.
            self._writer.close()
        self._reader.close()

    def _read_json_line(self) -> Any:
        """Skip lines that are not JSON: a library may print while the child imports it, before `connect_to_parent`."""
        while True:
            line = self._reader.readline()
            if not line.endswith(b"\n"):
                raise EOFError
            with suppress(ValueError):
                return json.loads(line)


class ChildProcess(ABC):
    """A running child and the parent's end of its channel. Leaving the `with` block calls `close`."""

    def __init__(self, pid: int, channel: Channel) -> None:
        self.pid = pid
        self.channel = channel

    @staticmethod
    def spawn_module(
        module: str,
        *arguments: str,
        environment: Mapping[str, str] | None = None,
        serialization: Serialization = "pickle",
        pass_fds: Sequence[int] = (),
        new_process_group: bool = False,
        discard_output: bool = False,
    ) -> "ChildProcess":
        """Run `module` in a new interpreter. The module calls `connect_to_parent` with the same `serialization`.

        Args:
            module: The dotted name to pass to `python -m`.
            arguments: The child's command-line arguments.
            environment: The child's whole environment. By default it inherits this process's.
            serialization: The format of the channel's messages.
            pass_fds: File descriptors that the child inherits.
            new_process_group: Start a process group, so that `send_sigkill` also kills the child's descendants.
            discard_output: Send what the child prints to the null device instead of this process's stderr.
        """
        process = subprocess.Popen(
            [*build_module_command(module), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if discard_output else None,
            env=environment,
            pass_fds=pass_fds,
            process_group=0 if new_process_group else None,
        )
        return _SpawnedProcess(process, serialization, new_process_group)

    @staticmethod
    def fork_function(function: Callable[[Channel], object]) -> "ChildProcess":
        """Call `function` with the child's end of the channel, in a fork that shares this process's memory."""
        from multiprocessing import get_context

        parent_socket, child_socket = socket.socketpair()
        process = get_context("fork").Process(target=lambda: function(Channel.from_socket(child_socket)), daemon=True)
        with child_socket:  # Closed before any later fork, so that the child's exit is an end of file for the parent.
            process.start()
        return _ForkedProcess(process, Channel.from_socket(parent_socket))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def is_running(self) -> bool: ...

    @abstractmethod
    def send_sigkill(self) -> None:
        """Send SIGKILL without waiting. It does nothing if the child has exited."""

    @abstractmethod
    def wait_for_exit(self) -> int:
        """Return the exit status, which is the negated signal number if a signal terminated the child."""

    def close(self) -> None:
        """Kill the child if it is running, close the channel and reap the child."""
        self.send_sigkill()
        self.channel.close()
        self.wait_for_exit()


class _SpawnedProcess(ChildProcess):
    def __init__(self, process: "subprocess.Popen[bytes]", serialization: Serialization, leads_group: bool) -> None:
        assert process.stdin and process.stdout
        super().__init__(process.pid, Channel(process.stdout, process.stdin, serialization))
        self._process = process
        self._leads_group = leads_group

    def is_running(self) -> bool:
        return self._process.poll() is None

    def send_sigkill(self) -> None:
        if self._leads_group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        else:
            self._process.kill()

    def wait_for_exit(self) -> int:
        return self._process.wait()


class _ForkedProcess(ChildProcess):
    def __init__(self, process: "BaseProcess", channel: Channel) -> None:
        assert process.pid is not None
        super().__init__(process.pid, channel)
        self._process = process

    def is_running(self) -> bool:
        return self._process.is_alive()

    def send_sigkill(self) -> None:
        self._process.kill()

    def wait_for_exit(self) -> int:
        self._process.join()
        return self._process.exitcode or 0  # It is None if another thread has reaped the child.


def build_module_command(module: str) -> list[str]:
    """Return the command that runs `module`. With `-P`, no file in the working directory can shadow an import."""
    return [sys.executable, "-P", "-m", module]


def connect_to_parent(serialization: Serialization = "pickle") -> Channel:
    """Turn the stdin and stdout of a spawned child into its channel. Whatever it prints later goes to stderr."""
    writer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return Channel(sys.stdin.buffer, writer, serialization)


def create_exit_error(process_name: str, status: int, memory_advice: str = "", log_advice: str = "") -> TrainingError:
    """Describe the abnormal exit of a child. A signal gives a `ProcessKilledError`, after which a job is retried.

    Args:
        process_name: The subject of the message, such as "The job's process".
        status: The result of `ChildProcess.wait_for_exit`.
        memory_advice: A sentence to add after SIGKILL, which is how the kernel ends a process when memory runs out.
        log_advice: A sentence to add after an exit with a non-zero status.
    """
    if status == -signal.SIGKILL:
        return ProcessKilledError(f"{process_name} was killed, perhaps for lack of memory. {memory_advice}".strip())
    if status < 0:
        return ProcessKilledError(f"{process_name} was ended by a signal: {signal.strsignal(-status)}.")
    return TrainingError(f"{process_name} ended with status {status}. {log_advice}".strip())
