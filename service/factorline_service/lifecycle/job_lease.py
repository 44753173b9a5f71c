"""Job leases, which distinguish running jobs from crashed ones.

The process that runs a job holds a lock, on a file or in PostgreSQL. The lock is released however that process exits,
so no heartbeat and no synchronised clock are needed.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from factorline_service.db.jobs import Job, list_referenced_files
from factorline_service.home import Home
from factorline_service.storage.inputs import TrainingRequest
from factorline_service.storage.prediction_jobs import get_interim_key, get_job_key


@contextmanager
def acquire_lease(home: Home, job_id: str) -> Iterator[bool]:
    """Hold the job's lease during the block. Yields False if another process holds it."""
    release_lock = home.database.try_lock(job_id)
    if not release_lock:
        yield False
        return
    try:
        yield True
    finally:
        release_lock()


def recover_jobs(home: Home) -> None:
    """Requeue or fail every job whose lease holder has died."""
    for job in home.jobs.list_leased():
        with acquire_lease(home, job.id) as is_acquired:
            if is_acquired:
                remove_attempt_directories(home, job)  # First, in case the disk is full.
                home.jobs.record_crash(job, "The process that ran this job died, or its machine did.")
                remove_job_files(home, job.id)
                home.notify_change()


def cancel_and_clean_up(home: Home, job_id: str) -> Job:
    """Cancel a job, and remove its files unless a running attempt will."""
    cancelled_job = home.jobs.cancel_job(job_id)
    with acquire_lease(home, job_id) as is_acquired:
        if is_acquired:
            remove_job_files(home, job_id)
    home.notify_change()
    return cancelled_job


def remove_attempt_directories(home: Home, job: Job) -> None:
    """Remove the directories of earlier attempts on this machine."""
    for directory in home.storage.get_job_directory(job.id).glob("attempt-*"):
        shutil.rmtree(directory, ignore_errors=True)


def remove_job_files(home: Home, job_id: str) -> None:
    """If the job has ended, remove its directory and its unreferenced uploads."""
    job = home.jobs.find_job(job_id)
    if not job or job.finished_at:
        shutil.rmtree(home.storage.get_job_directory(job_id), ignore_errors=True)
    if not job or not job.finished_at:
        return
    if job.kind == "train" and job.request:  # Even after a success, a duplicate upload is unreferenced.
        uploads = TrainingRequest.model_validate(job.request).inputs.files
        with home.database.begin_write() as connection:
            home.storage.remove_unused_data(job.model, uploads, list_referenced_files(connection, job.model))
    elif job.kind != "train" and job.state != "succeeded":
        home.storage.files.remove_key(get_job_key(job.parent or job.id))
    elif job.kind == "predict":
        home.storage.files.remove_key(get_interim_key(job.id))
