"""The request counters of a server, which prometheus-client sums over its worker processes.

With several workers the library runs in multiprocess mode, and keeps each worker's counters in a memory-mapped file.
An update then takes a lock, a system call and a write, so a request only adds to plain numbers in this process, and
`RequestMetrics.flush_counts` transfers those to the library's counters twice a second and before each scrape.
"""

import os
import tempfile
from bisect import bisect_left
from collections import Counter as CountByKey
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from factorline_service.serving.served_model import ServedModel

LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)
_BOUND_LABELS = (*map(str, LATENCY_BOUNDS), "+Inf")
_REQUEST_LABELS = ("method", "route", "model", "status")
_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_SHARED_MEMORY_DIRECTORY = "/dev/shm"

# `Histogram` cannot add many observations at once, so two counters hold the latency histogram until it is collected.
_BUCKET_COUNTER = "factorline_request_buckets"
_SECONDS_COUNTER = "factorline_request_seconds_sum"


@contextmanager
def enable_multiprocess_mode() -> Iterator[None]:
    """Give the worker processes that start inside the block an empty directory for their counters.

    The library reads the variable when it is imported. A dead worker's file stays, so no sum ever decreases.
    """
    # Writing to a mapped file on a full disk raises SIGBUS, so prefer a file system in memory.
    parent_directory = _SHARED_MEMORY_DIRECTORY if os.access(_SHARED_MEMORY_DIRECTORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="factorline-metrics-", dir=parent_directory) as directory:
        os.environ[_DIRECTORY_VARIABLE] = directory
        try:
            yield
        finally:
            del os.environ[_DIRECTORY_VARIABLE]


class RequestMetrics:
    """One worker's counters. Call `collect` from any thread, and the other methods from the event loop."""

    def __init__(self, is_multiprocess: bool = False) -> None:
        """With `is_multiprocess`, this process must have been started inside `enable_multiprocess_mode`."""
        self._registry = CollectorRegistry()
        counter_registry = self._registry
        if is_multiprocess:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
            counter_registry = CollectorRegistry()

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, registry=counter_registry)

        self._buckets = create_counter(_BUCKET_COUNTER, "Requests by latency bucket.", *_REQUEST_LABELS, "le")
        self._seconds = create_counter(_SECONDS_COUNTER, "Total latency.", *_REQUEST_LABELS)
        self._words = create_counter("factorline_words", "Words in the documents that were labelled.", "model")
        self._unknown_words = create_counter(
            "factorline_unknown_words", "Those words that the model does not know.", "model"
        )
        self._recommendations = create_counter(
            "factorline_recommendations", "Answers of the recommend route.", "model", "source"
        )
        self._pending_requests: dict[tuple[str, str, str, int], list[float]] = {}
        """By label values: the request count in each latency bucket, followed by the sum of the seconds."""
        self._word_counts: dict[str, tuple[list[float], list[float]]] = {}
        """By model: the served version's running counts of all and of unknown words, and their flushed values."""

    def record_request(self, method: str, route: str, model: str, status: int, seconds: float) -> None:
        label_values = (method, route, model, status)
        values = self._pending_requests.get(label_values)
        if values is None:
            values = [0] * (len(_BOUND_LABELS) + 1)
            self._pending_requests[label_values] = values
        values[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        values[-1] += seconds

    def flush_counts(
        self, served_models: Mapping[str, ServedModel], source_counts: CountByKey[tuple[str, str]]
    ) -> None:
        """Add everything since the last call to the library's counters.

        Args:
            served_models: The loaded models by name. A labeller counts words itself, from zero for each version.
            source_counts: Recommendations by model name and source. It is emptied.
        """
        while self._pending_requests:
            label_values, (*bucket_counts, seconds) = self._pending_requests.popitem()
            self._seconds.labels(*label_values).inc(seconds)
            for bound, count in zip(_BOUND_LABELS, bucket_counts, strict=True):
                if count:
                    self._buckets.labels(*label_values, bound).inc(count)
        while source_counts:
            model_and_source, count = source_counts.popitem()
            self._recommendations.labels(*model_and_source).inc(count)

        for name in self._word_counts:  # First, for the last words of a version that has just been replaced.
            self._flush_word_counts(name)
        for name, served in served_models.items():
            word_counts = served.adapter.get_word_counts(served.model)
            is_tracked = name in self._word_counts and self._word_counts[name][0] is word_counts
            if word_counts is not None and not is_tracked:
                self._word_counts[name] = (word_counts, [0, 0])
                self._flush_word_counts(name)

    def collect(self) -> Iterator[Metric]:
        """Yield the flushed counts of all workers. This is prometheus-client's collector interface."""
        families = {family.name: family for family in self._registry.collect()}
        for family in families.values():
            family.samples = [sample for sample in family.samples if sample.name.endswith("_total")]  # No `_created`.
        yield from _build_request_families(families.pop(_BUCKET_COUNTER, None), families.pop(_SECONDS_COUNTER, None))
        yield from families.values()

    def _flush_word_counts(self, name: str) -> None:
        running_counts, flushed_counts = self._word_counts[name]
        for index, counter in enumerate((self._words, self._unknown_words)):
            count = running_counts[index]
            # Threads update the running counts without a lock, so one can decrease, which a counter refuses.
            counter.labels(name).inc(max(0, count - flushed_counts[index]))
            flushed_counts[index] = count


def _build_request_families(buckets: Metric | None, seconds: Metric | None) -> list[Metric]:
    """Turn the two latency counters into `requests_total` and the histogram `request_seconds`."""
    counts_by_series: dict[tuple[str, ...], dict[str, float]] = {}
    for sample in buckets.samples if buckets else ():
        series = _get_series(sample.labels)
        counts_by_series.setdefault(series, {})[sample.labels["le"]] = sample.value
    seconds_by_series = {_get_series(sample.labels): sample.value for sample in (seconds.samples if seconds else ())}

    requests = CounterMetricFamily("factorline_requests", "Requests that have been answered.", labels=_REQUEST_LABELS)
    latency = HistogramMetricFamily(
        "factorline_request_seconds", "Time from headers to answer.", labels=_REQUEST_LABELS
    )
    for series, counts in counts_by_series.items():
        cumulative_counts = list(accumulate(counts.get(bound, 0) for bound in _BOUND_LABELS))
        requests.add_metric(series, cumulative_counts[-1])
        cumulative_buckets = list(zip(_BOUND_LABELS, cumulative_counts, strict=True))
        latency.add_metric(series, cumulative_buckets, seconds_by_series.get(series, 0))
    return [requests, latency]


def _get_series(labels: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(labels[name] for name in _REQUEST_LABELS)
