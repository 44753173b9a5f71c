"""Assemble one worker's application."""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from factorline_service.api.config import ServerConfig
from factorline_service.api.middleware.authorization import RequestAuthorizer
from factorline_service.api.middleware.cors import AnnifCorsMiddleware
from factorline_service.api.middleware.fast_path import FastPathMiddleware
from factorline_service.api.middleware.request import RequestMiddleware
from factorline_service.api.openapi import complete_openapi_schema
from factorline_service.api.problems import install_error_handlers
from factorline_service.api.query_parameters import check_query_parameters
from factorline_service.api.request_controls import RequestControls
from factorline_service.api.routers import (
    annif,
    bulk,
    catalog,
    console,
    documents,
    feedback,
    health,
    inspection,
    jobs,
    keys,
    metrics,
    models,
    predictions,
    schedules,
    versions,
)
from factorline_service.api.state import WorkerState
from factorline_service.home import Home
from factorline_service.serving import heap

_GIL_SWITCH_SECONDS = 0.0002
"""While a thread computes, the event loop waits this long at each of a request's GIL releases. The default is 5 ms."""

ROUTERS = (
    predictions.router,
    documents.router,
    bulk.router,
    feedback.router,
    catalog.router,
    models.router,
    versions.router,
    jobs.router,
    schedules.router,
    inspection.router,
    keys.router,
    annif.router,
    health.router,
    metrics.router,
    console.router,
)
"""The route table. FastAPI, the OpenAPI document and the fast path are all built from it."""

DESCRIPTION = """Label documents, recommend items, score rows, and retrain while requests keep flowing.

Each route names the scope that it needs. The admin token has them all. Predictions need a key only when the server
listens beyond loopback or has `--trust-proxy`, without `--public`.
Errors are `application/problem+json`, with a `detail` that says what to change."""


def create_app(config: ServerConfig) -> ASGIApp:
    heap.limit_malloc_arenas()
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    state = WorkerState(Home(config.home))
    controls = RequestControls(state, config)
    api = create_api(state, controls)
    routes = [route for router in ROUTERS for route in router.routes]
    app = RequestMiddleware(FastPathMiddleware(api, routes, state), RequestAuthorizer(api.routes, controls), controls)
    if config.allowed_origins:
        return AnnifCorsMiddleware(app, config.allowed_origins)
    return app


def create_api(state: WorkerState, controls: RequestControls) -> FastAPI:
    """Create the FastAPI application, which has the routes and none of the middleware."""

    @asynccontextmanager
    async def manage_lifespan(_app: FastAPI) -> AsyncIterator[None]:
        gc.freeze()  # Unless full collections skip the imported modules, each one stalls the event loop.
        async with state.run_background_tasks(), controls.run_background_tasks():
            yield

    app = FastAPIOffline(
        title="Factorline",
        version=version("factorline"),
        description=DESCRIPTION,
        lifespan=manage_lifespan,
        dependencies=[Depends(check_query_parameters)],
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.worker_state = state
    app.state.controls = controls
    install_error_handlers(app)
    for router in ROUTERS:
        app.include_router(router)

    def get_openapi_schema() -> dict[str, Any]:
        if not app.openapi_schema:
            complete_openapi_schema(FastAPI.openapi(app))
        return app.openapi_schema or {}

    app.openapi = get_openapi_schema  # type: ignore[method-assign]
    return app
