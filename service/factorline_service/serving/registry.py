"""Look up served models by name, and poll the database for their changes in background threads."""

import asyncio
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

from sqlalchemy.exc import DBAPIError

from factorline_service.errors import UnavailableError
from factorline_service.feedback.erasure import PurgeResult, purge_deleted_data
from factorline_service.home import Home
from factorline_service.serving.loader import LoadFailure, ModelLoader
from factorline_service.serving.served_model import ServedModel

POLL_SECONDS = 0.25
MIN_POLL_INTERVAL_SECONDS = 0.02
"""Between two polls of the database, however many notifications arrive."""
PURGE_INTERVAL_SECONDS = 30

log = logging.getLogger(__name__)


class ModelRegistry:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._loader = ModelLoader(home)
        self._poll_executor = ThreadPoolExecutor(1, thread_name_prefix="watcher")
        self._load_executor = ThreadPoolExecutor(1, thread_name_prefix="loader")
        self._purge_executor = ThreadPoolExecutor(1, thread_name_prefix="deletions")

    @property
    def served_models(self) -> dict[str, ServedModel]:
        return self._loader.served_models

    @property
    def load_failures(self) -> dict[str, LoadFailure]:
        return self._loader.failures

    async def get_model(self, name: str) -> ServedModel:
        if name not in self.served_models:
            await asyncio.to_thread(self._home.models.get_active_number, name)
            await self.refresh_models()
            if name not in self.served_models:
                detail = (
                    self.load_failures[name].detail if name in self.load_failures else f"{name!r} was deleted just now."
                )
                raise UnavailableError(f"{detail} Retrain {name!r} or roll it back.")
        return self.served_models[name]

    async def refresh_models(self) -> None:
        """On return, this worker serves the versions that were active at the time of the call."""
        await asyncio.wrap_future(self._load_executor.submit(self._loader.refresh_models))

    async def synchronize_model(self, name: str) -> None:
        """On return, the served model reflects its feedback, edits and deletions as of the time of the call."""
        await asyncio.to_thread(self._loader.synchronize_model, name)

    async def purge_deleted_data(self, name: str) -> PurgeResult:
        """Remove a model's deleted data from storage."""
        purge_result = await asyncio.wrap_future(self._purge_executor.submit(purge_deleted_data, self._home, name))
        await self.refresh_models()
        return purge_result

    async def watch_changes(self) -> None:
        """Apply the changes that other workers and commands make to the home, until the task is cancelled."""
        load_future: Future[None] | None = None
        purge_future: Future[None] | None = None
        next_purge_time = 0.0
        is_failing = False
        while True:
            if (not purge_future or purge_future.done()) and next_purge_time < time.monotonic():
                purge_future = self._purge_executor.submit(self._purge_all_models)
                next_purge_time = time.monotonic() + PURGE_INTERVAL_SECONDS
            try:
                if load_future and load_future.done():
                    finished_future = load_future
                    load_future = None
                    finished_future.result()
                if await asyncio.wrap_future(self._poll_executor.submit(self._poll_changes)) and not load_future:
                    load_future = self._load_executor.submit(self._loader.refresh_models)
                is_failing = False
            except Exception as error:
                if not is_failing:  # Once for each outage.
                    cause = error.orig if isinstance(error, DBAPIError) else repr(error)
                    log.error("The records cannot be read; the loaded versions keep serving. %s", cause)
                is_failing = True
                await asyncio.sleep(1)

    def _poll_changes(self) -> bool:
        """Wait for a notification and synchronise the loaded versions. Returns whether a refresh is needed."""
        time.sleep(MIN_POLL_INTERVAL_SECONDS)
        self._home.wait_for_change(POLL_SECONDS)
        return self._loader.poll_changes()

    def _purge_all_models(self) -> None:
        """Complete the purges that a crash interrupted, or that must also cover a newer version."""
        for name in self._loader.list_models_with_deletions():
            try:
                purge_deleted_data(self._home, name, wait=False)
            except Exception as error:  # The cause may quote the data, which the log must not.
                log.error("Deleted data of %s is still on disk (%s). `factorline forget` says why.", name, type(error))
