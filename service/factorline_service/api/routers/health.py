"""Probes for a load balancer or an orchestrator. They need no token, so they name no model."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from factorline_service.api.problems import document_errors
from factorline_service.api.state import StateDependency
from factorline_service.errors import UnavailableError

router = APIRouter(prefix="/health", tags=["health"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/live", name="live")
async def check_liveness() -> Health:
    """The process answers."""
    return Health()


@router.get("/ready", name="ready", responses=document_errors(503))
async def check_readiness(state: StateDependency) -> Health:
    """The models are loaded. It fails only when the home has models and none of them can answer."""
    if state.registry.load_failures and not state.registry.served_models:
        raise UnavailableError("No model can be loaded. GET /v1/models says why.")
    return Health()
