"""Retrain a model whose versions were trained on erased data, and list those versions."""

import sys
import time
from threading import Event
from typing import TYPE_CHECKING

from factorline_cli.exit_status import ERROR_STATUS, REJECTED_STATUS

if TYPE_CHECKING:
    from factorline_service.db.jobs import Job
    from factorline_service.home import Home

JOB_START_TIMEOUT_SECONDS = 2
"""A running server starts a queued job within this time."""


def retrain_after_erasure(home: "Home", name: str) -> int:
    """Queue the retraining if the model needs one, and run it in this process if no server or worker will.

    Return the exit status, which is nonzero if the job ran in this process and did not activate a new version.
    """
    from factorline_service.jobs.run import run_queued_job
    from factorline_service.jobs.unlearning import queue_retraining

    job_id, notes = queue_retraining(home, name)
    for note in notes:
        print(note)
    if job_id is None:
        return 0
    print(f"Retraining of {name} is queued as job {job_id}.", flush=True)
    if not home.redis and _remains_startable(home, job_id):
        print("No server has started it, so it runs in this process.", flush=True)
        run_queued_job(home, job_id, Event())
        job = home.jobs.get_job(job_id)
        if job.state != "running":  # Otherwise a server took the job first.
            return _report_job_result(job)
    print(f"To see whether it succeeds: factorline jobs {name}")
    return 0


def _remains_startable(home: "Home", job_id: str) -> bool:
    """Return whether the job can start and no other process starts it within JOB_START_TIMEOUT_SECONDS."""
    deadline = time.monotonic() + JOB_START_TIMEOUT_SECONDS
    while job_id in home.jobs.list_startable_ids():
        if time.monotonic() > deadline:
            return True
        time.sleep(0.1)
    return False


def _report_job_result(job: "Job") -> int:
    """Print the state of a retraining that this process ran, and return the exit status."""
    print(f"Job state: {job.state}. {job.detail or ''}".strip())
    if job.state == "succeeded":
        return 0
    warning = f"The deletion is in force, but the active version of {job.model} was trained on the deleted data."
    if job.state == "rejected":
        print(f"{warning} To use the retrained one: factorline promote {job.model} {job.version}", file=sys.stderr)
        return REJECTED_STATUS
    print(f"{warning} To try again: factorline train {job.model}", file=sys.stderr)
    return ERROR_STATUS


def report_affected_versions(home: "Home", name: str) -> None:
    """Print the versions that were trained on erased data, and how to remove them."""
    from factorline_service.jobs.unlearning import list_affected_versions
    from factorline_service.lifecycle.prune import GRACE_SECONDS

    affected_numbers = list_affected_versions(home, name)
    if not affected_numbers:
        return
    listed_numbers = ", ".join(map(str, affected_numbers))
    print(f"Versions of {name} that still hold what was learned from deleted data: {listed_numbers}.")
    print(
        f"Once a retrained version has been active for {GRACE_SECONDS // 60} minutes, "
        f"remove them with: factorline prune {name} --keep 0"
    )


def warn_if_affected(home: "Home", name: str, number: int) -> None:
    """Print a warning if version `number`, which has just been activated or added, was trained on erased data."""
    from factorline_service.jobs.unlearning import list_affected_versions

    if number in list_affected_versions(home, name):
        print(f"Version {number} holds what was learned from deleted data. To replace it: factorline train {name}")
