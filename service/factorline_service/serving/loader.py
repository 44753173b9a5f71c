"""Load this worker's models, and keep them synchronised with the database."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import NamedTuple, TypeVar

from sqlalchemy.exc import DBAPIError

from factorline.errors import FactorlineError
from factorline_service.db.change_counters import ModelState, read_counters, read_model_states
from factorline_service.feedback.online_model import OnlineModel
from factorline_service.home import Home
from factorline_service.serving import heap
from factorline_service.serving.served_model import ServedModel

RETRY_SECONDS = 30

T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadFailure:
    version_number: int
    detail: str
    retry_time: float
    edit_count: int
    rewrite_count: int
    """The model's change counters at the failure. A change in either justifies an immediate retry."""


class _LoadedModel(NamedTuple):
    online_model: OnlineModel
    update_lock: Lock
    """Serialises the model's updates. A new version takes over its predecessor's lock."""


class ModelLoader:
    """One thread loads versions, and any may synchronise a loaded one, so feedback never waits for another's load.

    The dictionaries are replaced instead of mutated, so that readers need no lock.
    """

    def __init__(self, home: Home) -> None:
        self.served_models: dict[str, ServedModel] = {}
        self.failures: dict[str, LoadFailure] = {}
        """By model: why its active version is not the one being served."""
        self._home = home
        self._loaded_models: dict[str, _LoadedModel] = {}
        self._write_lock = Lock()

    def list_models_with_deletions(self) -> list[str]:
        return [name for name, loaded in self._loaded_models.items() if loaded.online_model.counters.deletion_count]

    def poll_changes(self) -> bool:
        """Synchronise the loaded versions, and return whether `refresh_models` has versions to load or unload."""
        states = read_model_states(self._home.database)
        self._synchronize_all(states)
        if self._find_deleted_models(states):
            return True
        return any(self._needs_loading(name, state) for name, state in states.items())

    def refresh_models(self) -> None:
        states = read_model_states(self._home.database)
        for name in self._find_deleted_models(states):
            self._unload_model(name)
        self._synchronize_all(states)
        for name, state in states.items():
            if self._needs_loading(name, state):
                self._switch_version(name, state)

    def synchronize_model(self, name: str) -> None:
        """Apply the model's new feedback, edits and deletions to its loaded version."""
        loaded = self._loaded_models.get(name)
        if not loaded:
            return
        with loaded.update_lock:
            loaded = self._loaded_models.get(name)  # The version may have changed while this thread waited.
            if loaded:
                loaded.online_model.apply_changes(read_counters(self._home.database, name))
                self._publish_model(loaded.online_model)

    def _find_deleted_models(self, states: dict[str, ModelState]) -> set[str]:
        return (self._loaded_models.keys() | self.failures.keys()) - states.keys()

    def _needs_loading(self, name: str, state: ModelState) -> bool:
        """Whether to load the active version now."""
        failure = self.failures.get(name)
        if failure:
            return (
                failure.version_number != state.active_number
                or failure.edit_count != state.counters.edit_count
                or failure.rewrite_count != state.counters.rewrite_count
                or failure.retry_time < time.monotonic()
            )
        loaded = self._loaded_models.get(name)
        if not loaded:
            return True
        online_model = loaded.online_model
        return online_model.number != state.active_number or online_model.rewrite_count != state.counters.rewrite_count

    def _synchronize_all(self, states: dict[str, ModelState]) -> None:
        for name, (online_model, _) in self._loaded_models.items():
            failure = self.failures.get(name)
            has_failed_edits = (
                failure is not None
                and failure.version_number == online_model.number
                and failure.edit_count != online_model.counters.edit_count
            )
            if name in states and online_model.counters != states[name].counters and not has_failed_edits:
                self._try_operation(name, online_model.number, states[name], partial(self.synchronize_model, name))

    def _switch_version(self, name: str, state: ModelState) -> None:
        def try_load_version(number: int) -> bool:
            return self._try_operation(name, number, state, partial(self._load_version, name, number, state))

        if try_load_version(state.active_number) or name in self.served_models:
            return
        # After a restart nothing is in memory, so load the version that would have kept serving.
        for number in self._home.models.list_predecessors(name, state.active_number):
            if try_load_version(number):
                return

    def _try_operation(self, name: str, number: int, state: ModelState, operation: Callable[[], None]) -> bool:
        """Call `operation` and return whether it succeeded. One model's failure must not affect the others."""
        try:
            operation()
        except DBAPIError:
            raise  # The model is not the cause, and the next poll retries.
        except Exception as error:
            cause = str(error) if isinstance(error, FactorlineError) else repr(error)
            detail = f"Version {number} of {name!r} cannot be loaded. {cause}"
            log.error("%s", detail)
            if number == state.active_number:
                retry_time = time.monotonic() + RETRY_SECONDS
                failure = LoadFailure(
                    number, detail, retry_time, state.counters.edit_count, state.counters.rewrite_count
                )
                with self._write_lock:
                    self.failures = self.failures | {name: failure}
            return False
        return True

    def _load_version(self, name: str, number: int, state: ModelState) -> None:
        online_model = OnlineModel(self._home, name, number, state.counters)
        update_lock = self._get_update_lock(name)
        with update_lock:  # Changes that were acknowledged during the load must be in the version's first response.
            online_model.apply_changes(read_counters(self._home.database, name))
            self._loaded_models = self._loaded_models | {name: _LoadedModel(online_model, update_lock)}
            self._publish_model(online_model)
        if number == state.active_number:
            with self._write_lock:
                self.failures = _copy_without_key(self.failures, name)
        heap.release_free_memory()
        log.info("Serving version %s of %s.", number, name)

    def _publish_model(self, online_model: OnlineModel) -> None:
        name = online_model.name
        with self._write_lock:
            if name not in self.served_models or self.served_models[name].model is not online_model.model:
                served = ServedModel(name, str(online_model.number), online_model.model)
                self.served_models = self.served_models | {name: served}

    def _unload_model(self, name: str) -> None:
        with self._get_update_lock(name), self._write_lock:
            self._loaded_models = _copy_without_key(self._loaded_models, name)
            self.served_models = _copy_without_key(self.served_models, name)
            self.failures = _copy_without_key(self.failures, name)
        heap.release_free_memory()

    def _get_update_lock(self, name: str) -> Lock:
        loaded = self._loaded_models.get(name)
        return loaded.update_lock if loaded else Lock()


def _copy_without_key(entries: dict[str, T], name: str) -> dict[str, T]:
    return {key: entry for key, entry in entries.items() if key != name}
