"""Run a training in the calling process, as `factorline train` does."""

import time
from typing import Any

from factorline.errors import TrainingError
from factorline.job_config import Progress, ProgressListener
from factorline_service.db.jobs import Job
from factorline_service.home import Home
from factorline_service.jobs.attempt import POLL_INTERVAL_SECONDS, JobAttempt
from factorline_service.jobs.run import run_job
from factorline_service.jobs.submit import require_trainer, reserve_training_job
from factorline_service.jobs.training import Pipeline, Report, run_training_job
from factorline_service.lifecycle.job_lease import recover_jobs


def train_in_foreground(
    home: Home, model: str, pipeline: Pipeline, listener: ProgressListener, **request: Any
) -> tuple[Job, Report]:
    """The job is recorded like any other, and can be cancelled. It is not retried: its user sees why it ended."""
    require_trainer()
    with reserve_training_job(home, model, **request) as job:
        attempt = JobAttempt(home, _wait_until_started(home, job, listener), listener=listener)
        report = run_job(attempt, lambda attempt: run_training_job(attempt, pipeline))
    return home.jobs.get_job(job.id), report


def _wait_until_started(home: Home, job: Job, listener: ProgressListener) -> Job:
    while not (started_job := home.jobs.start_job(job.id)):
        current_job = home.jobs.get_job(job.id)
        if current_job.finished_at:
            raise TrainingError(current_job.detail)
        listener(Progress(fraction=0, message=f"Waiting for an earlier training of {job.model}"))
        time.sleep(POLL_INTERVAL_SECONDS)
        recover_jobs(home)
    return started_job
