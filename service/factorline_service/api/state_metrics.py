"""The gauges that describe the models and the home at the time of a scrape."""

import shutil
import time
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy.exc import SQLAlchemyError

from factorline_service.api.state import WorkerState
from factorline_service.db.job_repository import MAX_UNFINISHED_JOBS

_FINAL_JOB_STATES = ("succeeded", "rejected", "failed", "cancelled")


class StateCollector:
    """A prometheus-client collector for one scrape. It queries the database, so collect it off the event loop."""

    def __init__(self, state: WorkerState) -> None:
        self._home = state.home
        self._served_models = state.registry.served_models
        self._load_failures = state.registry.load_failures

    def collect(self) -> Iterator[Metric]:
        version = _create_gauge("model_version", "The number of the version that answers.", "model")
        for name, served in self._served_models.items():
            version.add_metric([name], int(served.version))
        healthy = _create_gauge("model_healthy", "1 if the active version is the one that answers.", "model")
        for name in self._served_models.keys() | self._load_failures.keys():
            healthy.add_metric([name], name not in self._load_failures)
        free_bytes = _create_gauge("disk_free_bytes", "Free space on the home's disk.")
        free_bytes.add_metric([], shutil.disk_usage(self._home.root).free)

        try:
            database_gauges = self._collect_database_gauges()
        except SQLAlchemyError:
            database_gauges = []
        database_up = _create_gauge("records_up", "1 if the records can be read.")
        database_up.add_metric([], bool(database_gauges))
        yield from (version, healthy, free_bytes, database_up, *database_gauges)

    def _collect_database_gauges(self) -> list[Metric]:
        age = _create_gauge("version_age_seconds", "Time since the version that answers was made.", "model")
        outcome = _create_gauge("last_job_outcome", "1 for how the latest finished training ended.", "model", "state")
        unfinished = _create_gauge("unfinished_jobs", "Trainings that are queued or running.", "model")
        for name in self._home.models.get_active_numbers():
            served = self._served_models.get(name)
            for version in self._home.models.list_versions(name):
                if served and str(version.number) == served.version:
                    age.add_metric([name], time.time() - version.created_at)
            jobs = self._home.jobs.list_jobs(model=name, limit=MAX_UNFINISHED_JOBS + 1, kind="train")
            final_states = [job.state for job in jobs if job.state in _FINAL_JOB_STATES]
            unfinished.add_metric([name], len(jobs) - len(final_states))
            if final_states:
                for state in _FINAL_JOB_STATES:
                    outcome.add_metric([name, state], state == final_states[0])
        return [age, outcome, unfinished]


def _create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"factorline_{name}", description, labels=labels)
