"""What the routes of one worker share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, Path, Request
from fastapi.security import HTTPBearer

from factorline_service.api.inference import InferenceService
from factorline_service.home import Home
from factorline_service.jobs.background import JobDispatcher
from factorline_service.serving.registry import ModelRegistry
from factorline_service.serving.served_model import ServedModel


class WorkerState:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.registry = ModelRegistry(home)
        self.dispatcher = JobDispatcher(home)
        self.inference = InferenceService()

    @asynccontextmanager
    async def run_background_tasks(self) -> AsyncIterator[None]:
        """Load the models, then watch the database for changes and run jobs until the block exits."""
        await self.registry.refresh_models()
        watcher_task = asyncio.create_task(self.registry.watch_changes())
        self.dispatcher.start_threads()
        try:
            yield
        finally:
            watcher_task.cancel()
            await asyncio.to_thread(self.dispatcher.stop_threads)


async def _get_worker_state(request: Request) -> WorkerState:
    state: WorkerState = request.app.state.worker_state
    return state


StateDependency = Annotated[WorkerState, Depends(_get_worker_state)]
ModelName = Annotated[str, Path(description="The model's name.", examples=["jobs"])]


async def _get_served_model(name: ModelName, state: StateDependency) -> ServedModel:
    return await state.registry.get_model(name)


ModelDependency = Annotated[ServedModel, Depends(_get_served_model)]

# `RequestAuthorizer` checks the token. This only declares it in OpenAPI, which gives /docs its Authorize button.
BEARER_SCHEME = Depends(HTTPBearer(auto_error=False, scheme_name="token", description="The admin token."))
