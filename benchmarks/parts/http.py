"""Serving one document a request with one worker, beside Annif, and retraining under that load."""

import json
import time
from collections.abc import Iterator
from statistics import median

from benchmarks import annif
from benchmarks.datasets import LabelSet, read_texts
from benchmarks.home import MODEL, BenchmarkHome
from benchmarks.page import HUNDREDTHS, TENTHS, TEXT, TIMES, WHOLE, compute_ratio, format_table
from benchmarks.plan import SPEED_SETS, BenchmarkError, BenchmarkPlan
from benchmarks.processes import create_temporary_directory, measure_resident_mb, run_command
from benchmarks.results import Measurement, Metrics, ResultStore
from benchmarks.servers import TIMEOUT_SECONDS, RequestSet, Server, run_server, send_first_request
from benchmarks.wrk import generate_load, measure_load

SYSTEMS = {
    "factorline": "Factorline",
    "annif-fasttext": "Annif, fastText",
    "annif-omikuji": "Annif, Omikuji",
    "annif-ensemble": "Annif, ensemble",
}
TEXTS = 1000
POLL_SECONDS = 0.2


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for data in plan.list_label_sets(SPEED_SETS):
        texts = read_texts(data.test)[:TEXTS]
        for system in plan.list_selected(*SYSTEMS):
            with create_temporary_directory() as work_directory:
                if system == "factorline":
                    metrics = measure_factorline(BenchmarkHome(work_directory), data, texts)
                else:
                    backend = system.removeprefix("annif-")
                    requests = annif.build_suggest_requests(backend, texts)
                    with run_server(annif.train_backend(plan, backend, data, work_directory), requests) as server:
                        metrics = measure_server(server, requests)
            yield Measurement(data.name, system, metrics)


def build_label_requests(texts: list[str]) -> RequestSet:
    closing = '"}]}'
    openings = tuple(json.dumps({"documents": [{"text": f"{text} "}]}).removesuffix(closing) for text in texts)
    return RequestSet("POST", f"/v1/models/{MODEL}/label", {"Content-Type": "application/json"}, openings, closing)


def add_prefix(prefix: str, metrics: Metrics) -> Metrics:
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


def measure_server(server: Server, requests: RequestSet) -> Metrics:
    measure_load(server, requests, connections=1, seconds=1)  # Warm up.
    serial_metrics, concurrent_metrics = (measure_load(server, requests, connections) for connections in (1, 16))
    totals = {
        "failed": serial_metrics["failed"] + concurrent_metrics["failed"],
        "memory_mb": measure_resident_mb(server.pid),
    }
    return (
        {"ready_s": server.ready_s} | add_prefix("c1", serial_metrics) | add_prefix("c16", concurrent_metrics) | totals
    )


def measure_factorline(home: BenchmarkHome, data: LabelSet, texts: list[str]) -> Metrics:
    home.train(data)
    requests = build_label_requests(texts)
    metrics: Metrics = {"help_s": median(run_command(home.build_command("--help")).seconds for _ in range(5))}
    with run_server(home.build_command("serve", "--workers", "1"), requests) as server:
        metrics |= measure_server(server, requests)
        metrics |= add_prefix("health", measure_load(server, RequestSet("GET", "/health/live"), connections=16))
        with generate_load(server, requests, connections=16) as traffic:
            time.sleep(1)
            job = measure_retraining(server, home.admin_token, requests)
            time.sleep(1)
    return metrics | add_prefix("retrain", traffic | job)


def measure_retraining(server: Server, token: str, requests: RequestSet) -> Metrics:
    """Return once the job has ended and its version is served, so that the load spans the swap."""
    admin = {"Authorization": f"Bearer {token}"}
    start = time.perf_counter()
    job_id = send_first_request(server.port, RequestSet("POST", f"/admin/models/{MODEL}/retrain", admin))["job"]
    status = RequestSet("GET", f"/admin/jobs/{job_id}", admin)
    while (job := send_first_request(server.port, status))["state"] in ("queued", "running"):
        time.sleep(POLL_SECONDS)
    deadline = time.perf_counter() + TIMEOUT_SECONDS
    while job["state"] == "succeeded" and send_first_request(server.port, requests)["version"] != job["version"]:
        if time.perf_counter() > deadline:
            raise BenchmarkError(f"The retrain succeeded, but version {job['version']} was never served.")
        time.sleep(POLL_SECONDS)
    return {"state": job["state"], "detail": job.get("detail"), "s": time.perf_counter() - start}


SERVING = {
    "c1_requests_per_s": ("Requests/s, 1 connection", WHOLE),
    "c16_requests_per_s": ("Requests/s, 16", WHOLE),
    "c1_median_ms": ("Median ms, 1", HUNDREDTHS),
    "c16_median_ms": ("Median ms, 16", HUNDREDTHS),
    "failed": ("Failed", WHOLE),
    "memory_mb": ("Memory MB", WHOLE),
    "ready_s": ("Ready s", HUNDREDTHS),
}
RETRAINING = {
    "retrain_state": ("Job", TEXT),
    "retrain_s": ("Seconds", TENTHS),
    "retrain_requests": ("Requests", WHOLE),
    "retrain_failed": ("Failed", WHOLE),
    "retrain_p99_ms": ("99th percentile ms", TENTHS),
}


def format_tables(results: ResultStore) -> dict[str, str]:
    servers = []
    summary = []
    retrains = []
    for name, systems in results.read("http").items():
        servers += [[name, title, *map(systems[key].get, SERVING)] for key, title in SYSTEMS.items() if key in systems]
        factorline_metrics = systems.get("factorline", {})
        peers = [systems[key] for key in systems if key != "factorline"]
        best_rate = max((peer[f"c{count}_requests_per_s"] for peer in peers for count in (1, 16)), default=None)
        best_latency = min((peer["c1_median_ms"] for peer in peers), default=None)
        ratios = (
            compute_ratio(factorline_metrics.get("c16_requests_per_s"), best_rate),
            compute_ratio(factorline_metrics.get("c1_median_ms"), best_latency),
        )
        summary.append(
            [name, *ratios, factorline_metrics.get("health_requests_per_s"), factorline_metrics.get("help_s")]
        )
        retrains.append([name, *map(factorline_metrics.get, RETRAINING)])

    summary_columns = {"Data": TEXT, "Rate against Annif": TIMES, "Latency as a share of Annif's": HUNDREDTHS}
    summary_columns |= {"`/health/live` requests/s": WHOLE, "`factorline --help` s": HUNDREDTHS}
    return {
        "http": format_table({"Data": TEXT, "System": TEXT, **dict(SERVING.values())}, servers),
        "http-summary": format_table(summary_columns, summary),
        "http-retrain": format_table({"Data": TEXT, **dict(RETRAINING.values())}, retrains),
    }
