"""Run a job's computation in a child process, so that a crash or a lack of memory never affects serving."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from factorline.errors import ProcessKilledError, TrainingError
from factorline.job_config import Progress
from factorline.process import Channel, ChannelClosedError, ChildProcess, create_exit_error
from factorline_service.jobs.attempt import POLL_INTERVAL_SECONDS, JobAttempt

NICENESS = 10


def run_in_child_process(attempt: JobAttempt, module: str, request: BaseModel) -> None:
    """Send `request` to `module`, which calls `run_job_process`, and forward its progress to `attempt`."""
    # The temporary files of a killed child are then removed with the attempt's directory.
    environment = os.environ | {"TMPDIR": str(attempt.directory)}
    with ChildProcess.spawn_module(
        module, environment=environment, serialization="json", new_process_group=True
    ) as child:
        _lower_priority(child.pid)
        with suppress(ChannelClosedError):  # The exit status gives the cause.
            child.channel.send_message(request.model_dump(mode="json"))
        for progress in _read_progress(child.channel, attempt):
            if progress.failed:
                error_type = ProcessKilledError if progress.died else TrainingError
                raise error_type(progress.message)
            attempt.report_progress(progress)
        status = child.wait_for_exit()
    attempt.check_interruption()
    if status:
        raise create_exit_error(
            "The job's process",
            status,
            memory_advice="A lower memory_mb may help.",
            log_advice="See the log of the server or worker.",
        )


def _lower_priority(pid: int) -> None:
    """Give serving the CPU first and, on Linux, make the child the first choice of the out-of-memory killer."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PGRP, pid, os.nice(0) + NICENESS)
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _read_progress(channel: Channel, attempt: JobAttempt) -> Iterator[Progress]:
    """Yield messages until `channel` closes. It polls, so that a cancellation is noticed while the child is silent."""
    while True:
        attempt.check_interruption()
        if not channel.wait_for_message(POLL_INTERVAL_SECONDS):
            continue
        try:
            progress = Progress.model_validate(channel.receive_message())
        except ChannelClosedError:
            return
        except ValidationError:  # A library printed valid JSON during the child's imports.
            continue
        yield progress
