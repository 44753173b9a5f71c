"""Read and change a model's schedule of automatic retraining."""

import asyncio

from fastapi import APIRouter, Request
from pydantic import TypeAdapter

from factorline_service.api.problems import document_errors, document_json_body, parse_json
from factorline_service.api.state import BEARER_SCHEME, ModelName, StateDependency
from factorline_service.db.schedules import Plan
from factorline_service.lifecycle import scheduling
from factorline_service.lifecycle.scheduling import ScheduleStatus

router = APIRouter(
    prefix="/admin/models/{name}", tags=["schedules"], dependencies=[BEARER_SCHEME], responses=document_errors(404, 422)
)

_SCHEDULE_ADAPTER = TypeAdapter(Plan)


@router.get("/schedule")
async def get_schedule(name: ModelName, state: StateDependency) -> ScheduleStatus:
    """Say when the model retrains by itself, and how near the next time is."""
    return await asyncio.to_thread(scheduling.get_schedule_status, state.home, name)


@router.put("/schedule", responses=document_errors(409), openapi_extra=document_json_body(_SCHEDULE_ADAPTER))
async def set_schedule(name: ModelName, request: Request, state: StateDependency) -> ScheduleStatus:
    """Change the schedule. A field that is left out stays, and null switches a trigger off.

    `{"paused": false}` resumes after a rollback.
    """
    changes = parse_json(_SCHEDULE_ADAPTER, await request.body()).model_dump(exclude_unset=True)
    return await asyncio.to_thread(scheduling.update_schedule, state.home, name, changes)
