"""What Prometheus scrapes: the counters of all workers, and the state of the home."""

import asyncio

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from factorline_service.api.request_controls import ControlsDependency
from factorline_service.api.state import BEARER_SCHEME
from factorline_service.api.state_metrics import StateCollector

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

router = APIRouter(tags=["health"], dependencies=[BEARER_SCHEME])


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
async def get_metrics(controls: ControlsDependency) -> PlainTextResponse:
    """Metrics in Prometheus's text format. Beyond loopback they need a key with the `metrics` scope."""
    await controls.flush_metrics()
    state_collector = StateCollector(controls.state)
    body = await asyncio.to_thread(lambda: generate_latest(controls.metrics) + generate_latest(state_collector))
    return PlainTextResponse(body, media_type=_MEDIA_TYPE)
