"""Apply a scenario's changes to a model in a home of its own, through the code that the service runs."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import factorline
import factorline_training
from benchmarks.lifecycle.scenario import Change, Scenario, write_rows
from factorline.errors import InputError
from factorline_service.db.feedback import FeedbackFilter
from factorline_service.feedback import ingestion
from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from factorline_service.jobs.foreground import train_in_foreground
from factorline_service.jobs.submit import Upload

MODEL = "simulated"


@dataclass(frozen=True)
class Step:
    name: str
    is_harmful: bool
    passed: bool
    detail: str
    metric: float
    """The active version's afterwards, on the clean test set."""
    loss: float
    """The share by which that is worse than the best version so far, on the same test set."""


class Simulation:
    def __init__(self, scenario: Scenario, directory: Path) -> None:
        self._scenario = scenario
        self._directory = directory
        self._home = Home(directory / "home")
        self._step_count = 0
        self._retrain_model(scenario.create_model())
        self._best_version = self._home.models.get_active_number(MODEL)

    def run_step(self, name: str, change: Change, is_harmful: bool) -> Step:
        """The operator withdraws harmful feedback after the gate rejects it, and does nothing else."""
        self._step_count += 1
        key = f"step-{self._step_count}"
        if change.feedback:
            ingestion.store_feedback(
                self._home,
                MODEL,
                ingestion.validate_feedback(load_online_model(self._home, MODEL), change.feedback),
                key,
            )
        passed, detail = self._retrain_model(change)
        if is_harmful and change.feedback and not passed:
            self._home.feedback.withdraw_examples(MODEL, FeedbackFilter(key=key))

        active_version = self._home.models.get_active_number(MODEL)
        metric = self._evaluate_version(active_version)
        best_metric = metric if active_version == self._best_version else self._evaluate_version(self._best_version)
        loss = (best_metric - metric if self._scenario.higher_is_better else metric - best_metric) / best_metric
        if loss < 0:
            self._best_version = active_version
        return Step(name, is_harmful, passed, detail, metric, max(loss, 0.0))

    def _retrain_model(self, change: Change) -> tuple[bool, str]:
        with ExitStack() as files:

            def upload_rows(name: str, rows: Any) -> Upload:
                path = write_rows(self._directory / f"{name}-{self._step_count}.csv", rows)
                return Upload(path.name, files.enter_context(path.open("rb")))

            request = {
                "data": [upload_rows("data", change.rows)] if change.rows else [],
                "tables": {role: upload_rows(role, rows) for role, rows in change.tables.items()},
                "settings": change.settings,
                "mode": change.mode,
            }
            try:
                job, _ = train_in_foreground(self._home, MODEL, factorline_training.run_job, lambda _: None, **request)
            except InputError as error:
                return False, str(error)
        return job.state == "succeeded", job.detail or ""

    def _evaluate_version(self, number: int) -> float:
        return self._scenario.evaluate_model(factorline.load(self._home.storage.get_version_directory(MODEL, number)))
