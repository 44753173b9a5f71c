"""Queue the retraining that removes what a model has learned from deleted users and documents."""

from typing import NamedTuple

from factorline_service.db.jobs import DELETIONS_KEY, Job, has_read_deleted_feedback
from factorline_service.db.models import VersionRecord
from factorline_service.errors import BusyError, ConflictError
from factorline_service.home import Home
from factorline_service.jobs.submit import submit_training
from factorline_service.storage.disk_reserve import RESERVE_BYTES
from factorline_service.storage.inputs import TrainingInputs, TrainingRequest


class RetrainingOutcome(NamedTuple):
    job_id: str | None
    notes: list[str]
    """Why no job was queued although one is needed."""


def list_affected_versions(home: Home, model: str) -> list[int]:
    """Return the numbers of the versions that were trained on deleted data, oldest first."""
    versions = home.models.list_versions(model)
    return sorted(version.number for version in versions if _is_affected(home, version))


def queue_retraining(home: Home, model: str) -> RetrainingOutcome:
    """Queue a retraining if the active version, or one in training, holds deleted data. Deletions share a job."""
    trainings = [job for job in home.jobs.list_unfinished() if job.model == model and job.kind == "train"]
    active_version = home.models.get_version(model, home.models.get_active_number(model))
    if not _is_affected(home, active_version) and not any(map(_predates_deletion, trainings)):
        return RetrainingOutcome(None, [])
    for job in trainings:
        if _is_plain_retraining(job) and not _predates_deletion(job):
            return RetrainingOutcome(job.id, [])
    try:
        _check_retraining_allowed(home, active_version)
        return RetrainingOutcome(submit_training(home, model), [])
    except (BusyError, ConflictError) as error:
        return RetrainingOutcome(None, [f"No retraining was queued. {error}"])


def _is_affected(home: Home, version: VersionRecord) -> bool:
    with home.database.connect_reader() as connection:
        return version.inputs.get("trained_on_deleted") or has_read_deleted_feedback(connection, version)


def _predates_deletion(job: Job) -> bool:
    """A job reads the tombstones when it starts, so a queued one covers every deletion so far."""
    return job.state == "running" and DELETIONS_KEY in (job.request or {})


def _is_plain_retraining(job: Job) -> bool:
    return not job.is_foreground and TrainingRequest.model_validate(job.request) == TrainingRequest(
        inputs=TrainingInputs()
    )


def _check_retraining_allowed(home: Home, active_version: VersionRecord) -> None:
    """A retraining reads all feedback, which may include the feedback that caused a rollback."""
    model = active_version.model
    if home.schedules.get_schedule(model).config.paused:
        raise ConflictError(f"Automatic retraining of {model!r} is paused. Resume it, or retrain the model yourself.")
    newer_versions = [version for version in home.models.list_versions(model) if version.number > active_version.number]
    was_rolled_back = any(version.activated_at for version in newer_versions)
    if was_rolled_back and home.feedback.count_examples_after(model, active_version.inputs.get("feedback", 0)):
        raise ConflictError(
            f"{model!r} was rolled back, and a retraining would use the feedback that came after version "
            f"{active_version.number}. Withdraw any faulty feedback, and then retrain the model."
        )
    if home.reserve.get_free_bytes() < RESERVE_BYTES:
        raise ConflictError("The disk is full. Free some space, and then retrain the model.")
