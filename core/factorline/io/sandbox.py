"""A reusable child process for parsers that a damaged or malicious file can crash, hang or run out of memory."""

import faulthandler
import os
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import Any, Self

from factorline.errors import FactorlineError, InputError
from factorline.process import ChannelClosedError, ChildProcess, connect_to_parent


class Sandbox:
    """For one thread at a time. The child starts at the first call, and again after a call that terminated it."""

    def __init__(self, memory_mb: int, temporary_directory: str | None = None) -> None:
        """A killed child cannot remove its temporary files, so pass a `temporary_directory` if it creates any."""
        self._memory_mb = memory_mb
        self._environment = {"OPENBLAS_NUM_THREADS": "1"}
        if temporary_directory:
            self._environment["TMPDIR"] = temporary_directory
        self._child: ChildProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call_function(self, function: str, arguments: list[Any], file_name: str, timeout: float) -> Any:
        """Call `function`, written as `module:name`, and raise `InputError` about `file_name` if the call fails.

        `arguments` and the result are sent as JSON: a file could take over the child, so its replies are not unpickled.
        """
        if not self._child or not self._child.is_running():
            self.close()
            self._child = ChildProcess.spawn_module(
                __name__,
                str(self._memory_mb),
                environment=os.environ | self._environment,
                serialization="json",
                discard_output=True,
            )
        start_time = time.monotonic()
        try:
            self._child.channel.send_message([function, arguments, file_name, timeout])
            reply = self._child.channel.receive_message()
        except ChannelClosedError:
            self.close()
            if time.monotonic() - start_time >= timeout:
                message = f"{file_name} takes longer to read than the limit of {timeout:g} seconds. Split it."
            else:
                message = f"{file_name} is damaged, or needs more than the limit of {self._memory_mb:,} MB to read."
            raise InputError(message) from None
        if "error" in reply:
            raise InputError(reply["error"])
        return reply["result"]

    def close(self) -> None:
        child = self._child
        self._child = None
        if child:
            child.close()


def _serve_calls(memory_mb: int) -> None:
    """Reply to calls until the channel closes, so that the child does not outlive its parent."""
    _limit_resources(memory_mb)
    channel = connect_to_parent("json")
    with suppress(ChannelClosedError):
        while True:
            function, arguments, file_name, timeout = channel.receive_message()
            faulthandler.dump_traceback_later(timeout, exit=True)  # Unlike a signal handler, it interrupts native code.
            module, _, attribute = function.partition(":")
            try:
                reply = {"result": getattr(import_module(module), attribute)(*arguments)}
            except MemoryError:
                return
            except FactorlineError as error:
                reply = {"error": str(error)}
            except Exception as error:  # Parsers raise arbitrary exceptions on a damaged file.
                cause = str(error)[:200] or type(error).__name__
                reply = {"error": f"{file_name} is damaged and cannot be read: {cause}"}
            faulthandler.cancel_dump_traceback_later()
            channel.send_message(reply)


def _limit_resources(memory_mb: int) -> None:
    if sys.platform == "linux":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        soft_limit = memory_mb << 20
        if hard_limit >= 0:
            soft_limit = min(soft_limit, hard_limit)
        resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


if __name__ == "__main__":
    _serve_calls(int(sys.argv[1]))
