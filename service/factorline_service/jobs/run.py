"""The one function that runs a job: for the command line, for the server and for a worker."""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from threading import Event
from typing import TypeVar

from sqlalchemy.exc import OperationalError

from factorline.errors import FactorlineError, ProcessKilledError
from factorline_service.feedback.erasure import purge_deleted_data
from factorline_service.home import Home
from factorline_service.jobs.attempt import JobAttempt, LeaseLostError, ShutdownError
from factorline_service.jobs.prediction import run_part_job, run_prediction_job
from factorline_service.jobs.training import run_training_job
from factorline_service.lifecycle.job_lease import acquire_lease, remove_attempt_directories, remove_job_files

ResultT = TypeVar("ResultT")

_JOB_FUNCTIONS: dict[str, Callable[[JobAttempt], object]] = {
    "train": run_training_job,
    "predict": run_prediction_job,
    "part": run_part_job,
}

log = logging.getLogger(__name__)


def run_job(attempt: JobAttempt, function: Callable[[JobAttempt], ResultT]) -> ResultT:
    """Call `function` and record its outcome in the job's row. If that write fails, `recover_jobs` finds the job."""
    home = attempt.home
    job = attempt.job
    try:
        return _run_attempt(attempt, function)
    except LeaseLostError:
        raise
    except ShutdownError as error:
        home.jobs.update_job(job, state="queued", progress=0, detail=str(error))
        raise
    except (ProcessKilledError, ConnectionError) as error:
        home.jobs.record_crash(job, str(error))
        raise
    except OperationalError as error:
        home.jobs.record_crash(job, f"The records could not be used: {error.orig}.")
        raise
    except KeyboardInterrupt:
        home.jobs.end_job(job, "cancelled", "The job was interrupted.")
        raise
    except Exception as error:
        is_expected = isinstance(error, FactorlineError | OSError)
        home.jobs.update_job(job, **attempt.get_job_summary())
        home.jobs.end_job(job, "failed", str(error) if is_expected else f"Unexpected error: {error!r}")
        raise
    finally:
        home.notify_change()
        with suppress(FactorlineError, OSError, OperationalError):  # The periodic cleanup removes the rest.
            remove_job_files(home, job.id)
            if not job.parent:  # A user may have been deleted while the job read their rows.
                purge_deleted_data(home, job.model, wait=False)


def _run_attempt(attempt: JobAttempt, function: Callable[[JobAttempt], ResultT]) -> ResultT:
    try:
        try:
            remove_attempt_directories(attempt.home, attempt.job)
            attempt.directory.mkdir(parents=True)
            return function(attempt)
        finally:
            shutil.rmtree(attempt.directory, ignore_errors=True)  # Before the row is written, in case the disk is full.
    except (ProcessKilledError, ConnectionError) as error:
        attempt.wait_before_retry(error)
        raise


def run_queued_job(home: Home, job_id: str, stop_event: Event, max_running_jobs: int | None = None) -> None:
    """Run a queued job, unless an earlier job blocks it or another process has acquired it."""
    try:
        with acquire_lease(home, job_id) as is_acquired:
            if not is_acquired or stop_event.is_set():
                return
            job = home.jobs.start_job(job_id, max_running_jobs)
            if job:
                log.info("Job %s (%s, %s) starts attempt %d.", job_id, job.kind, job.model, job.attempt)
                run_job(JobAttempt(home, job, stop_event), _JOB_FUNCTIONS[job.kind])
                log.info("Job %s has run.", job_id)
    except (FactorlineError, OSError, OperationalError):  # The cause may quote the data, which the log must not.
        log.warning("Job %s did not finish; its record says why.", job_id)
    except Exception:
        log.exception("Job %s failed.", job_id)
