"""Store a finished training as a version of its model, in one transaction."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from factorline_service.db.jobs import finish_job
from factorline_service.db.models import add_version, find_active_number, set_active_version
from factorline_service.jobs.attempt import JobAttempt, LeaseLostError
from factorline_service.storage.inputs import TrainingInputs


def publish_version(
    attempt: JobAttempt,
    version_directory: Path,
    inputs: TrainingInputs,
    reports: dict[str, Any],
    *,
    compared_with: int | None,
    force: bool,
) -> None:
    """Store the version. Activate it if it passed the gate or has `force`, and `compared_with` is still active."""
    home = attempt.home
    job = attempt.job
    gate = reports["candidate"]["gate"]
    staged_key = home.storage.files.stage_path(version_directory)
    rollback_stack = ExitStack()
    rollback_stack.callback(home.storage.files.remove_key, staged_key)
    with rollback_stack, home.database.begin_write() as connection:
        active_number = find_active_number(connection, job.model)
        is_accepted = active_number is None or gate["passed"] or force
        detail = gate["detail"]
        if active_number != compared_with:
            is_accepted = False
            detail = (
                f"Version {active_number} became active while this one was being compared with version {compared_with}."
            )
        number = add_version(connection, job.model, inputs.model_dump(mode="json"))
        job_fields = attempt.get_job_summary() | {"progress": 1, "version": number}
        if not is_accepted:
            job_fields["reports"] = reports
        if not finish_job(connection, job, "succeeded" if is_accepted else "rejected", detail, **job_fields):
            raise LeaseLostError("The job was ended or handed on while it trained, so this version was discarded.")
        if is_accepted:
            set_active_version(connection, job.model, number)
        rollback_stack.pop_all()  # A commit that seems to fail may have succeeded, so from here on the files stay.
        home.storage.commit_version(job.model, number, staged_key)
