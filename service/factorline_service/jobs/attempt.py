"""One attempt to run a job: its directory, its progress, and the interruptions that end it."""

import math
import time
from threading import Event
from typing import Any

from sqlalchemy.exc import OperationalError

from factorline.errors import TrainingError
from factorline.job_config import Progress, ProgressListener
from factorline_service.db.jobs import Job
from factorline_service.home import Home

POLL_INTERVAL_SECONDS = 0.25
RETRY_SECONDS = 1
OUTAGE_RETRY_SECONDS = 10
"""The first retry delays after a crash and after a storage outage. Each later delay is four times as long."""


class LeaseLostError(TrainingError):
    """The job was cancelled or reassigned, so this attempt must not change it."""


class ShutdownError(TrainingError):
    """This process was asked to shut down, which does not count as a crash of the job."""


class JobAttempt:
    def __init__(
        self, home: Home, job: Job, stop_event: Event | None = None, listener: ProgressListener | None = None
    ) -> None:
        self.home = home
        self.job = job
        self.directory = home.storage.get_job_directory(job.id) / f"attempt-{job.attempt}"
        self._stop_event = stop_event
        self._listener = listener
        self._job_fields: dict[str, Any] = {"notices": [], "curve": []}
        self._has_unsaved_progress = False
        self._next_check_time = 0.0

    def report_progress(self, progress: Progress) -> None:
        if self._listener:
            self._listener(progress)
        if progress.notice:
            if progress.message not in self._job_fields["notices"]:
                self._job_fields["notices"].append(progress.message)
        else:
            self._job_fields |= {"progress": progress.fraction, "detail": progress.message.replace("\0", " ")}
        if progress.loss is not None and math.isfinite(progress.loss):
            self._job_fields["curve"].append(progress.loss)
        self._has_unsaved_progress = True
        self.check_interruption()

    def report_notice(self, message: str) -> None:
        self.report_progress(Progress(fraction=0, message=message, notice=True))

    def wait_before_retry(self, error: Exception) -> None:
        """Back off before the job is requeued, so that the cause of `error` can clear. A cancellation ends the wait."""
        if not self.job.will_be_retried:
            return
        first_delay = OUTAGE_RETRY_SECONDS if isinstance(error, ConnectionError) else RETRY_SECONDS
        delay = first_delay * 4**self.job.crash_count
        retry_time = time.monotonic() + delay
        self.report_progress(Progress(fraction=0, message=f"{error} It will run again in {delay:g} s."))
        while (remaining_seconds := retry_time - time.monotonic()) > 0:
            time.sleep(min(remaining_seconds, POLL_INTERVAL_SECONDS))
            self.check_interruption()

    def get_job_summary(self) -> dict[str, Any]:
        """Return the fields to write to the job's row when this attempt ends."""
        return {"notices": self._job_fields["notices"], "curve": self._job_fields["curve"]}

    def check_interruption(self) -> None:
        """Raise if the attempt must stop. Progress is saved here at intervals, as each write waits for the disk."""
        if self._stop_event and self._stop_event.is_set():
            raise ShutdownError("The process that ran this job was shut down. It will run again.")
        if time.monotonic() < self._next_check_time:
            return
        try:
            if self._has_unsaved_progress:
                self.home.jobs.update_job(self.job, **self._job_fields)
                self._has_unsaved_progress = False
            current_job = self.home.jobs.find_job(self.job.id)
        except OperationalError:
            return  # A database outage need not waste hours of training. Publishing checks again.
        finally:
            self._next_check_time = time.monotonic() + POLL_INTERVAL_SECONDS
        if not current_job:
            raise LeaseLostError("The model was deleted, and this job with it.")
        if (current_job.state, current_job.attempt) != ("running", self.job.attempt):
            raise LeaseLostError(
                current_job.detail if current_job.finished_at else "The job was handed to another process."
            )
