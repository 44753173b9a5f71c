"""Remove the expired files and records of finished jobs, and the orphaned files of crashed ones."""

import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from factorline_service.home import Home
from factorline_service.lifecycle.job_lease import acquire_lease, remove_job_files

SECONDS_PER_DAY = 24 * 3600
RESULT_RETENTION_DAYS = 7
CHECKPOINT_RETENTION_DAYS = 7
RECORD_RETENTION_DAYS = 90
MIN_RETAINED_RECORDS = 20
"""For each model, however old they are."""

_JOB_ID_PATTERN = re.compile(r"[0-9a-f]{32}")


def clean_up_jobs(home: Home, now: float | None = None) -> None:
    """Any number of processes may do this at once. Each sees only its own machine's workspaces and cache."""
    now = now or time.time()
    home.storage.verify_owner()
    home.jobs.delete_old_jobs(now - RECORD_RETENTION_DAYS * SECONDS_PER_DAY, MIN_RETAINED_RECORDS)
    _remove_stale_workspaces(home, now)
    _remove_old_checkpoints(home, now - CHECKPOINT_RETENTION_DAYS * SECONDS_PER_DAY)
    for unsuccessful_job in home.jobs.list_unsuccessful(since=now - SECONDS_PER_DAY):
        remove_job_files(home, unsuccessful_job.id)
    for key in home.storage.files.list_keys("jobs", 1):
        job = home.jobs.find_job(Path(key).name)
        if job and not job.finished_at:
            continue
        finish_time = job.finished_at if job else None
        result_cutoff = now - RESULT_RETENTION_DAYS * SECONDS_PER_DAY
        if not job or not finish_time or job.state != "succeeded" or finish_time < result_cutoff:
            home.storage.files.remove_key(key)
        elif finish_time > now - SECONDS_PER_DAY:  # Its process may have died before it removed the input.
            remove_job_files(home, job.id)
    home.storage.files.remove_stale_files(now - SECONDS_PER_DAY)


def _remove_old_checkpoints(home: Home, cutoff_time: float) -> None:
    """Expire each file separately: a training that fails every night on new data leaves a new one every time."""
    for directory in home.storage.checkpoint_directory.glob("*"):
        if not home.jobs.list_jobs(directory.name, 1):  # The model was deleted, together with its jobs.
            shutil.rmtree(directory, ignore_errors=True)
        elif not home.jobs.has_unfinished_training(directory.name):
            with suppress(OSError):
                for path in directory.iterdir():
                    if path.stat().st_mtime < cutoff_time:
                        path.unlink()


def _remove_stale_workspaces(home: Home, now: float) -> None:
    for path in home.storage.work_directory.glob("*"):
        if _JOB_ID_PATTERN.fullmatch(path.stem):
            with acquire_lease(home, path.stem) as is_acquired:  # Releasing a lease also removes its file.
                if is_acquired:
                    remove_job_files(home, path.stem)
        else:
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < now - SECONDS_PER_DAY:
                    shutil.rmtree(path, ignore_errors=True)
