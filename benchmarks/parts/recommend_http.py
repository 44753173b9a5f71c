"""Scoring pairs and recommending over HTTP with one worker, beside what the web stack costs alone."""

import random
from collections.abc import Iterator
from urllib.parse import urlencode

from benchmarks.datasets import PairSet, read_pairs
from benchmarks.home import MODEL, BenchmarkHome
from benchmarks.page import HUNDREDTHS, TEXT, WHOLE, compute_ratio, format_table
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import create_temporary_directory, measure_resident_mb
from benchmarks.results import Measurement, Metrics, ResultStore
from benchmarks.servers import RequestSet, run_server
from benchmarks.wrk import measure_load

ROUTES = {"score": "`GET score`", "recommend": "`GET recommend`", "health": "`GET /health/live`"}
COLUMNS = {
    "requests_per_s": ("Requests/s", WHOLE),
    "median_ms": ("Median ms", HUNDREDTHS),
    "p99_ms": ("99th percentile ms", HUNDREDTHS),
    "failed": ("Failed", WHOLE),
}
QUERIES = 50_000


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for system in plan.list_selected("factorline"):
        for data in plan.list_pair_sets(["ml-1m"]):
            with create_temporary_directory() as work_directory:
                metrics = measure_factorline(BenchmarkHome(work_directory), data)
            yield Measurement(data.name, system, metrics)


def build_requests(data: PairSet) -> dict[str, RequestSet]:
    users, items = (sorted(set(ids)) for ids in zip(*read_pairs(data.train), strict=True))
    generator = random.Random(0).choice
    pairs = tuple(urlencode({"user": generator(users), "item": generator(items)}) for _ in range(QUERIES))
    pages = tuple(urlencode({"user": generator(users), "top": 10}) for _ in range(QUERIES))
    return {
        "score": RequestSet("GET", f"/v1/models/{MODEL}/score", queries=pairs),
        "recommend": RequestSet("GET", f"/v1/models/{MODEL}/recommend", queries=pages),
        "health": RequestSet("GET", "/health/live"),
    }


def measure_factorline(home: BenchmarkHome, data: PairSet) -> Metrics:
    home.train(data)
    routes = build_requests(data)
    with run_server(home.build_command("serve", "--workers", "1"), routes["recommend"]) as server:
        metrics: Metrics = {"ready_s": server.ready_s}
        for route, requests in routes.items():
            measure_load(server, requests, connections=1, seconds=1)  # Warm up.
            metrics |= {
                f"{route}_{name}": value for name, value in measure_load(server, requests, connections=16).items()
            }
        return metrics | {"memory_mb": measure_resident_mb(server.pid)}


def format_tables(results: ResultStore) -> dict[str, str]:
    rows = []
    for name, systems in results.read("recommend-http").items():
        factorline_metrics = systems["factorline"]
        for route, title in ROUTES.items():
            share = compute_ratio(
                factorline_metrics.get(f"{route}_requests_per_s"), factorline_metrics.get("health_requests_per_s")
            )
            rows.append([name, title, *(factorline_metrics.get(f"{route}_{column}") for column in COLUMNS), share])
    columns = {"Data": TEXT, "Route": TEXT, **dict(COLUMNS.values()), "Share of `/health/live`": HUNDREDTHS}
    return {"recommend-http": format_table(columns, rows)}
