"""The parts of the benchmark. To add one, write a module like these, list it here and put its markers in the page."""

from collections.abc import Iterator
from typing import Protocol

from benchmarks.parts import (
    accurate,
    catalogue,
    http,
    interfaces,
    label,
    papers,
    predict,
    recommend,
    recommend_http,
    scale,
    tables,
    timed_logs,
    unseen,
)
from benchmarks.plan import BenchmarkPlan
from benchmarks.results import Measurement, ResultStore


class BenchmarkPart(Protocol):
    def run_benchmark(self, plan: BenchmarkPlan) -> Iterator[Measurement]:
        """Yield each measurement as soon as it is made, so that an interrupted run keeps what it finished."""

    def format_tables(self, results: ResultStore) -> dict[str, str]:
        """Return Markdown for the page, by marker name."""


PARTS: dict[str, BenchmarkPart] = {
    "label": label,
    "accurate": accurate,
    "unseen": unseen,
    "predict": predict,
    "http": http,
    "scale": scale,
    "recommend": recommend,
    "timed-logs": timed_logs,
    "recommend-http": recommend_http,
    "catalogue": catalogue,
    "tables": tables,
    "interfaces": interfaces,
    "papers": papers,
}
