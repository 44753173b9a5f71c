"""The child's side of a job process: it receives one request, and sends `Progress` messages until it exits."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from factorline.errors import FactorlineError, ProcessKilledError
from factorline.job_config import Progress, ProgressListener
from factorline.process import Channel, ChannelClosedError, connect_to_parent

RequestT = TypeVar("RequestT", bound=BaseModel)


def run_job_process(request_type: type[RequestT], function: Callable[[RequestT, ProgressListener], object]) -> int:
    """Call `function` with the parent's request and a progress listener, and return the exit status.

    The process exits as soon as its channel closes, for example because the parent was killed.
    """
    channel = connect_to_parent("json")
    try:
        request = request_type.model_validate(channel.receive_message())
    except ChannelClosedError:
        return 1
    threading.Thread(target=_exit_with_parent, args=(channel,), daemon=True).start()

    def send_progress(progress: Progress) -> None:
        channel.send_message(progress.model_dump(mode="json"))

    try:
        function(request, send_progress)
    except (FactorlineError, OSError) as error:
        message = str(error).encode(errors="replace").decode()
        is_retryable = isinstance(error, ProcessKilledError | ConnectionError)
        send_progress(Progress(fraction=1, message=message, failed=True, died=is_retryable))
        return 1
    return 0


def _exit_with_parent(channel: Channel) -> None:
    channel.wait_until_closed()
    os._exit(1)
