"""Resume a killed training. The pipeline repeats its requests, and those that a checkpoint records are skipped."""

import os
import time
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from factorline.errors import InputError
from factorline_training.coordination.checkpoints import Checkpoint, compute_checkpoint_path, list_checkpoints
from factorline_training.coordination.messages import GetState, Request, RestoreState, RunEpoch

_INTERVAL_VARIABLE = "FACTORLINE_CHECKPOINT_SECONDS"
_DEFAULT_INTERVAL_SECONDS = 60


class CheckpointManager:
    """Intercepts the requests to one trainer, saves its state after an epoch, and restores it in a later run."""

    def __init__(
        self,
        execute_request: Callable[[Request[Any]], Any],
        directory: Path,
        inputs: Any,
        report_notice: Callable[[str], None],
    ) -> None:
        """`inputs` are everything that the trainer's result depends on. Their hash names the file in `directory`."""
        self._execute_request = execute_request
        self._directory = directory
        self._inputs = inputs
        self._report_notice = report_notice
        self._interval_seconds = _read_interval()
        self._next_save_time = time.monotonic() + self._interval_seconds
        self._history: list[tuple[Request[Any], Any]] = []
        """Each recorded request so far, with its result."""
        self._checkpoint = Checkpoint.read_file(self._path) if list_checkpoints(directory) else None
        """The checkpoint to restore, until the history has reached it or diverged from it."""

    @cached_property
    def _path(self) -> Path:
        """It is computed lazily, because a short training should not spend time on hashing the data."""
        return compute_checkpoint_path(self._directory, version("factorline"), self._inputs)

    def handle_request(self, request: Request[Any]) -> Any:
        """Return the result of `request`: from the checkpoint if that records it next, or else by executing it."""
        if self._checkpoint:
            saved_request, saved_result = self._checkpoint.metadata["history"][len(self._history)]
            if request.is_recorded and saved_request == _describe_request(request):
                self._skip_request(request, saved_result, self._checkpoint)
                return saved_result
            self._checkpoint = None  # This run has diverged, as the order of sums on a GPU can make it.
            for skipped_request, _ in self._history:
                self._execute_request(skipped_request)
        result = self._execute_request(request)
        if request.is_recorded:
            self._history.append((request, result))
        if isinstance(request, RunEpoch) and time.monotonic() >= self._next_save_time:
            self._save_checkpoint()
        return result

    def _skip_request(self, request: Request[Any], result: Any, checkpoint: Checkpoint) -> None:
        self._history.append((request, result))
        if len(self._history) == len(checkpoint.metadata["history"]):
            assert isinstance(request, RunEpoch)
            self._execute_request(RestoreState(checkpoint))
            self._checkpoint = None
            self._report_notice(f"Resumed from a checkpoint after epoch {request.epoch_index + 1}.")

    def _save_checkpoint(self) -> None:
        state: Checkpoint = self._execute_request(GetState())
        history = [(_describe_request(request), result) for request, result in self._history]
        try:
            Checkpoint(state.arrays, state.metadata | {"history": history}).write_file(self._path)
        except (OSError, SafetensorError) as error:
            self._report_notice(f"Training goes on without checkpoints, as one could not be written: {error}")
            self._interval_seconds = float("inf")
        self._next_save_time = time.monotonic() + self._interval_seconds


def _describe_request(request: Request[Any]) -> list[Any]:
    """Return the type and the fields of a recorded `request`, as JSON values."""
    return [type(request).__name__, vars(request)]


def _read_interval() -> float:
    value = os.environ.get(_INTERVAL_VARIABLE, _DEFAULT_INTERVAL_SECONDS)
    try:
        return float(value)
    except ValueError:
        raise InputError(f"{_INTERVAL_VARIABLE} is a number of seconds, not {value!r}.") from None
