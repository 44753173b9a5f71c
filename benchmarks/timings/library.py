"""The Python API, in this process."""

from functools import partial
from pathlib import Path
from typing import Any

import factorline
from benchmarks.timings import Timings, measure_median, time_call
from benchmarks.workloads.base import ModelQuery, Workload


def _time_queries(model: Any, queries: dict[str, ModelQuery]) -> Timings:
    for name, query in queries.items():
        yield name, measure_median(partial(time_call, getattr(model, query.verb), **query.arguments))


def time_by_data_size(version: Path, workload: Workload) -> Timings:
    yield "load", measure_median(partial(time_call, factorline.load, version))
    yield from _time_queries(factorline.load(version), workload.build_single_queries())


def time_by_request_size(version: Path, workload: Workload, count: int) -> Timings:
    model = factorline.load(version)
    yield from _time_queries(model, workload.build_bulk_queries(count))
    entries = workload.generate_entries(count)
    if entries:
        yield "edited, N entries", measure_median(partial(time_call, model.edited, entries))
