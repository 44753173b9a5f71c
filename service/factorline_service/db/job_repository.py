"""The job queue in the database: which jobs exist, which may start, and what happens after a crash."""

from typing import Any

from sqlalchemy import ColumnElement, Select, and_, exists, func, or_, select

from factorline.errors import NotFoundError
from factorline_service.db.database import Database
from factorline_service.db.jobs import (
    UNFINISHED_STATES,
    Job,
    JobKind,
    JobState,
    end_job_and_parts,
    finish_job,
    insert_job,
    update_job_row,
)
from factorline_service.db.tables import jobs, map_row
from factorline_service.errors import BusyError, ConflictError

MAX_UNFINISHED_JOBS = 16
_MAX_STARTABLE_JOBS = 64

_other_jobs = jobs.alias("other")
_is_unfinished = jobs.c.state.in_(UNFINISHED_STATES)
_is_top_level = jobs.c.parent.is_(None)
# A model's trainings run one at a time and in order. A foreground job does not wait for queued jobs, which may have no
# process to run them.
_is_queued_earlier = and_(
    _other_jobs.c.state == "queued", _other_jobs.c.position < jobs.c.position, ~jobs.c.is_foreground
)
_is_blocking_training = and_(
    jobs.c.kind == "train",
    _other_jobs.c.kind == "train",
    _other_jobs.c.model == jobs.c.model,
    or_(_other_jobs.c.state == "running", _is_queued_earlier),
)
_is_unfinished_part = (_other_jobs.c.parent == jobs.c.id) & _other_jobs.c.state.in_(UNFINISHED_STATES)
_is_startable = (jobs.c.state == "queued") & ~exists().where(or_(_is_blocking_training, _is_unfinished_part))


class JobRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find_job(self, job_id: str) -> Job | None:
        if not job_id.isalnum():
            return None
        return next(iter(self._select_jobs(jobs.c.id == job_id)), None)

    def get_job(self, job_id: str) -> Job:
        job = self.find_job(job_id)
        if job is None:
            raise NotFoundError(f"There is no job {job_id!r}. Use the `job` that retrain answered with.")
        return job

    def list_jobs(self, model: str | None = None, limit: int = 100, kind: JobKind | None = None) -> list[Job]:
        """Return the top-level jobs, newest first."""
        query = select(jobs).where(_is_top_level)
        if model:
            query = query.where(jobs.c.model == model)
        if kind:
            query = query.where(jobs.c.kind == kind)
        return self._fetch_jobs(query.order_by(jobs.c.position.desc()).limit(limit))

    def list_unfinished(self) -> list[Job]:
        return self._select_jobs(_is_unfinished)

    def list_leased(self) -> list[Job]:
        """Return the jobs whose lease some process should be holding."""
        return self._select_jobs(_is_unfinished, or_(jobs.c.state == "running", jobs.c.is_foreground))

    def list_startable_ids(self) -> list[str]:
        """Return the next jobs that any worker may start. A training precedes the many parts of a prediction job."""
        query = select(jobs.c.id).where(_is_startable, ~jobs.c.is_foreground)
        query = query.order_by(~_is_top_level, jobs.c.position).limit(_MAX_STARTABLE_JOBS)
        with self._database.connect_reader() as connection:
            return list(connection.scalars(query))

    def list_unsuccessful(self, since: float) -> list[Job]:
        """Return the top-level jobs that failed or were cancelled after the time `since`."""
        return self._select_jobs(_is_top_level, jobs.c.state.in_(("failed", "cancelled")), jobs.c.finished_at > since)

    def has_unfinished_training(self, model: str) -> bool:
        return bool(self._select_jobs(_is_unfinished, jobs.c.model == model, jobs.c.kind == "train"))

    def list_prediction_jobs(self, model: str) -> list[Job]:
        """Return the model's prediction jobs that have a result or may still produce one."""
        may_have_result = jobs.c.state.in_((*UNFINISHED_STATES, "succeeded"))
        return self._select_jobs(may_have_result, jobs.c.model == model, jobs.c.kind == "predict")

    def list_parts(self, job_id: str) -> list[Job]:
        return self._select_jobs(jobs.c.parent == job_id)

    def add_job(self, job_id: str, model: str, kind: JobKind = "train") -> None:
        """Insert a foreground job. Raise BusyError if MAX_UNFINISHED_JOBS are unfinished."""
        count_query = select(func.count()).where(_is_unfinished, _is_top_level)
        with self._database.begin_write() as connection:
            if connection.execute(count_query).scalar_one() >= MAX_UNFINISHED_JOBS:
                raise BusyError(f"{MAX_UNFINISHED_JOBS} jobs are waiting or running. Try again when one has finished.")
            insert_job(connection, id=job_id, model=model, kind=kind, is_foreground=True)

    def start_job(self, job_id: str, max_running_count: int | None = None) -> Job | None:
        """Begin the next attempt. Return None if the job is blocked or `max_running_count` jobs are running."""
        count_query = select(func.count()).where(jobs.c.state == "running", ~jobs.c.is_foreground)
        statement = jobs.update().where(jobs.c.id == job_id, _is_startable)
        statement = statement.values(state="running", attempt=jobs.c.attempt + 1, curve=[])
        with self._database.begin_write() as connection:
            if max_running_count is not None and connection.execute(count_query).scalar_one() >= max_running_count:
                return None
            row = connection.execute(statement.returning(jobs)).first()
        return Job(**map_row(jobs, row)) if row else None

    def update_job(self, job: Job, **values: Any) -> bool:
        with self._database.begin_write() as connection:
            return update_job_row(connection, job, **values)

    def end_job(self, job: Job, state: JobState, detail: str) -> None:
        """End a job without a result, unless its row has changed state since `job` was read."""
        with self._database.begin_write() as connection:
            finish_job(connection, job, state, detail)

    def record_crash(self, job: Job, cause: str) -> None:
        """Queue the job again, or fail it if it is a foreground job or has reached MAX_CRASH_COUNT."""
        crash_count = job.crash_count + 1
        if job.will_be_retried:
            self.update_job(
                job, state="queued", crash_count=crash_count, progress=0, detail=f"{cause} It will run again."
            )
        elif job.is_foreground:
            self.end_job(job, "failed", f"{cause} Start it again.")
        else:
            self.end_job(job, "failed", f"{cause} The job was given up after {crash_count} attempts.")

    def cancel_job(self, job_id: str) -> Job:
        """Set the state to `cancelled`. The process that runs the job polls the row and stops its child process."""
        self.get_job(job_id)
        with self._database.begin_write() as connection:
            if not end_job_and_parts(connection, job_id, "cancelled", "The job was cancelled."):
                state = connection.scalar(select(jobs.c.state).where(jobs.c.id == job_id))
                if state != "cancelled":
                    raise ConflictError(f"The job cannot be cancelled, because it has ended: its state is {state}.")
        return self.get_job(job_id)

    def delete_old_jobs(self, finished_before: float, keep_count: int) -> None:
        """Delete the jobs that ended before the time `finished_before`, except each model's newest `keep_count`."""
        newer_job_count = (
            select(func.count())
            .where(_other_jobs.c.model == jobs.c.model, _other_jobs.c.parent.is_(None))
            .where(_other_jobs.c.position > jobs.c.position)
            .scalar_subquery()
        )
        is_expired = and_(_is_top_level, jobs.c.finished_at < finished_before, newer_job_count >= keep_count)
        is_orphan_part = ~_is_top_level & ~exists().where(_other_jobs.c.id == jobs.c.parent)
        with self._database.begin_write() as connection:
            connection.execute(jobs.delete().where(is_expired))
            connection.execute(jobs.delete().where(is_orphan_part))

    def _select_jobs(self, *conditions: ColumnElement[bool]) -> list[Job]:
        return self._fetch_jobs(select(jobs).where(*conditions).order_by(jobs.c.position))

    def _fetch_jobs(self, query: Select[Any]) -> list[Job]:
        with self._database.connect_reader() as connection:
            return [Job(**map_row(jobs, row)) for row in connection.execute(query)]
