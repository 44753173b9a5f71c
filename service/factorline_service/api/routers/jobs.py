"""Start, list, poll and cancel jobs."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from factorline_service.api import retrain_form
from factorline_service.api.problems import document_errors
from factorline_service.api.state import BEARER_SCHEME, ModelName, StateDependency
from factorline_service.home import Home
from factorline_service.jobs.description import JobAnswer, describe_job
from factorline_service.jobs.submit import submit_training
from factorline_service.lifecycle.job_lease import cancel_and_clean_up

router = APIRouter(
    prefix="/admin", tags=["jobs"], dependencies=[BEARER_SCHEME], responses=document_errors(401, 403, 404, 422)
)


class JobList(BaseModel):
    jobs: list[JobAnswer]


@router.post(
    "/models/{name}/retrain",
    name="retrain",
    status_code=202,
    responses=document_errors(400, 409, 413, 429, 507),
    openapi_extra=retrain_form.OPENAPI,
)
async def retrain_model(name: ModelName, request: Request, response: Response, state: StateDependency) -> JobAnswer:
    """Train a new version in the background, or create a model from an upload.

    Whatever is left out is inherited from the active version.
    """
    async with retrain_form.open_training_form(request) as arguments:
        job_id = await asyncio.to_thread(submit_training, state.home, name, **arguments)
    return await describe_accepted_job(state.home, job_id, response)


@router.get("/jobs")
async def list_jobs(
    state: StateDependency,
    model: Annotated[str | None, Query(pattern=r"^[A-Za-z0-9._-]{0,64}$", description="Only this model's.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> JobList:
    """List the jobs, newest first."""
    return JobList(jobs=list(map(describe_job, await asyncio.to_thread(state.home.jobs.list_jobs, model, limit))))


@router.get("/jobs/{job}")
async def get_job(job: str, state: StateDependency) -> JobAnswer:
    """Follow a job. By the time it reads `succeeded`, this worker answers with the new version."""
    record = await asyncio.to_thread(state.home.jobs.get_job, job)
    if record.state == "succeeded":
        await state.registry.refresh_models()
    return describe_job(record)


@router.post("/jobs/{job}/cancel", responses=document_errors(409))
async def cancel_job(job: str, state: StateDependency) -> JobAnswer:
    """End a job that is queued or running. Its process is stopped, and its uploads are removed."""
    return describe_job(await asyncio.to_thread(cancel_and_clean_up, state.home, job))


async def describe_accepted_job(home: Home, job_id: str, response: Response) -> JobAnswer:
    response.headers["Location"] = f"/admin/jobs/{job_id}"
    return describe_job(await asyncio.to_thread(home.jobs.get_job, job_id))
