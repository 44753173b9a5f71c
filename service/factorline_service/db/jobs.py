"""A job's row, which is its source of truth, and the statements that change it inside a transaction.

Every update is conditional on the state in which the job was read.
"""

import time
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, func, or_, select

from factorline_service.db.models import VersionRecord
from factorline_service.db.tables import jobs, versions
from factorline_service.storage.inputs import StoredFile, TrainingInputs, TrainingRequest

JobState = Literal["queued", "running", "succeeded", "rejected", "failed", "cancelled"]
JobKind = Literal["train", "predict", "part"]

MAX_CRASH_COUNT = 3
UNFINISHED_STATES = ("queued", "running")
DELETIONS_KEY = "concurrent_deletions"
"""In a training's `request`: for each deletion while it ran, the position of the first feedback deleted, or None."""

_is_unfinished = jobs.c.state.in_(UNFINISHED_STATES)


@dataclass(frozen=True)
class Job:
    position: int
    id: str
    model: str
    state: JobState
    request: dict[str, Any] | None
    """A serialised `TrainingRequest` or `PredictionRequest`. None until the job's files have been stored."""
    progress: float
    detail: str | None
    notices: list[str]
    version: int | None
    created_at: float
    finished_at: float | None
    kind: JobKind
    parent: str | None
    """The id of the prediction job that this job is a part of."""
    is_foreground: bool
    """The submitting process is still storing the job's files, or runs it. The job does not outlive that process."""
    attempt: int
    """The number of times that the job was started. Only the latest attempt can change the row."""
    crash_count: int
    curve: list[float]
    reports: dict[str, Any] | None

    @property
    def will_be_retried(self) -> bool:
        """Whether the job is queued again if the current attempt crashes."""
        return not self.is_foreground and self.crash_count + 1 < MAX_CRASH_COUNT


def insert_job(connection: Connection, **values: Any) -> None:
    connection.execute(jobs.insert().values(**values, state="queued", progress=0, notices=[], created_at=time.time()))


def update_job_row(connection: Connection, job: Job, **values: Any) -> bool:
    """Set `values` in the job's row. Return False if the row has left the state or attempt in which `job` was read."""
    statement = jobs.update().filter_by(
        id=job.id, state=job.state, attempt=job.attempt, is_foreground=job.is_foreground
    )
    return connection.execute(statement.where(_is_unfinished).values(**values)).rowcount == 1


def finish_job(connection: Connection, job: Job, state: JobState, detail: str, **values: Any) -> bool:
    """End the job, on the condition of `update_job_row`. An unsuccessful part also ends its parent and siblings."""
    detail = detail.replace("\0", " ").encode(errors="replace").decode()
    if not update_job_row(connection, job, state=state, detail=detail, finished_at=time.time(), **values):
        return False
    if job.parent and state != "succeeded":
        end_job_and_parts(connection, job.parent, state, detail)
    return True


def end_job_and_parts(connection: Connection, job_id: str, state: JobState, detail: str) -> bool:
    """Return False if the job and its parts had all finished already."""
    statement = jobs.update().where(or_(jobs.c.id == job_id, jobs.c.parent == job_id), _is_unfinished)
    return connection.execute(statement.values(state=state, detail=detail, finished_at=time.time())).rowcount > 0


def update_parent_progress(connection: Connection, job_id: str) -> None:
    """Set the progress of the prediction job `job_id` from the states of its parts."""
    part_states = connection.scalars(select(jobs.c.state).where(jobs.c.parent == job_id)).all()
    succeeded_count = part_states.count("succeeded")
    progress = succeeded_count / (len(part_states) + 1)
    detail = f"Answered {succeeded_count:,} of {len(part_states):,} parts."
    connection.execute(
        jobs.update().where(jobs.c.id == job_id, _is_unfinished).values(progress=progress, detail=detail)
    )


def list_referenced_files(connection: Connection, model: str) -> set[StoredFile]:
    """Return the data files of the model's versions and unfinished trainings. No other file is needed."""
    files: set[StoredFile] = set()
    for inputs in connection.scalars(select(versions.c.inputs).where(versions.c.model == model)):
        files.update(TrainingInputs.model_validate(inputs).files)
    request_query = select(jobs.c.request).where(jobs.c.model == model, jobs.c.kind == "train", _is_unfinished)
    for request in connection.scalars(request_query):
        if request:
            files.update(TrainingRequest.model_validate(request).inputs.files)
    return files


def record_concurrent_deletion(connection: Connection, model: str, feedback_position: int | None) -> None:
    """Record a deletion in the model's running training, which has already read the data that is being deleted."""
    query = select(jobs.c.id, jobs.c.request).filter_by(model=model, kind="train", state="running")
    for job_id, request in connection.execute(query).all():
        positions = [*request.get(DELETIONS_KEY, []), feedback_position]
        connection.execute(jobs.update().filter_by(id=job_id).values(request=request | {DELETIONS_KEY: positions}))


def has_read_deleted_feedback(connection: Connection, version: VersionRecord) -> bool:
    """Return whether feedback that the version's training had read was deleted before the version was published."""
    query = select(jobs.c.request).filter_by(model=version.model, kind="train", version=version.number)
    positions = (connection.scalar(query) or {}).get(DELETIONS_KEY, [])
    return any(position is not None and position <= version.inputs.get("feedback", 0) for position in positions)


def find_oldest_job_time(connection: Connection, model: str) -> float | None:
    """Return the creation time of the model's oldest unfinished job."""
    query = select(func.min(jobs.c.created_at)).where(jobs.c.model == model, jobs.c.finished_at.is_(None))
    created_at: float | None = connection.scalar(query)
    return created_at
