"""Time each feature through one interface.

Each module has `time_by_data_size`, which runs on a base model and on one with ten times the data, and
`time_by_request_size`, which runs on the base model with N and ten times N. Both yield a feature's name and seconds.
"""

import time
from collections.abc import Callable, Iterator
from statistics import median

Timings = Iterator[tuple[str, float]]

MAX_REPEATS = 25
MIN_TOTAL_SECONDS = 0.1


def measure_median(measure_seconds: Callable[[], float]) -> float:
    """Return the median of several calls after one warm-up call. `measure_seconds` must have no side effects."""
    measure_seconds()
    samples = [measure_seconds()]
    while len(samples) < MAX_REPEATS and sum(samples) < MIN_TOTAL_SECONDS:
        samples.append(measure_seconds())
    return median(samples)


def time_call(function: Callable[..., object], *arguments: object, **keywords: object) -> float:
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start
