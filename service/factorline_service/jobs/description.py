"""A job as the routes and the commands show it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from factorline_service.db.jobs import Job, JobKind, JobState


class Reports(BaseModel):
    candidate: dict[str, Any]
    active: dict[str, Any] | None


class JobAnswer(BaseModel):
    job: str = Field(examples=["6f1d2c0b8a7e4c59b3d4e5f6a7b8c9d0"])
    model: str = Field(examples=["jobs"])
    kind: JobKind
    state: JobState
    progress: float = Field(description="How much is done, from 0 to 1.", examples=[0.4])
    version: str | None = Field(
        description="The version that the job made or answered with, once it has ended.", examples=[None]
    )
    detail: str | None = Field(description="The current step, the gate's result or the cause of failure.")
    notices: list[str] = Field(description="What the training decided or warned about.")
    curve: list[float] = Field(description="The validation loss after each epoch so far.")
    attempt: int = Field(description="How often the job was started.", examples=[1])
    reports: Reports | None = Field(description="For a rejected job: what the gate compared.")
    created_at: datetime
    finished_at: datetime | None


def describe_job(job: Job) -> JobAnswer:
    """A prediction job is queued while its parts run, and is then shown as running."""
    state = "running" if job.state == "queued" and job.request and job.request.get("parts") else job.state
    return JobAnswer.model_validate(
        vars(job) | {"job": job.id, "state": state, "version": job.version and str(job.version)}
    )
