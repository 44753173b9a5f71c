"""Each worker's memory over time, and whether it levels off."""

from collections.abc import Sequence
from statistics import median

import psutil

PERIODS = 10
WARM_UP_PERIODS = 3
MAX_GROWTH = 0.05


def list_workers(pid: int) -> list[psutil.Process]:
    """The server's children that hold its listening socket."""
    children = psutil.Process(pid).children()
    return [
        child
        for child in children
        if any(connection.status == psutil.CONN_LISTEN for connection in child.net_connections())
    ]


def compute_period_medians(samples: Sequence[float]) -> list[float]:
    """Medians, because a worker holds two versions briefly at each swap."""
    count = len(samples)
    return [median(samples[index * count // PERIODS : (index + 1) * count // PERIODS]) for index in range(PERIODS)]


def compute_growth(periods: Sequence[float]) -> float:
    """The last three periods against the first three after the warm-up."""
    return median(periods[-3:]) / median(periods[WARM_UP_PERIODS : WARM_UP_PERIODS + 3]) - 1
