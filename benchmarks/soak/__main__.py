"""Soak a server of two workers and a model of each task in mixed traffic, feedback, edits and retraining."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.home import BenchmarkHome
from benchmarks.plan import BenchmarkError
from benchmarks.processes import ROOT, Command, create_temporary_directory, run_command
from benchmarks.results import Measurement, Metrics, ResultStore
from benchmarks.servers import RequestSet, Server, run_server
from benchmarks.soak import memory, report
from benchmarks.soak.traffic import TrafficGenerator
from benchmarks.workloads import WORKLOADS

SCALE = 0.5
WORKER_COUNT = 2
SAMPLE_COUNT = 200


def run_soak(home: BenchmarkHome, seconds: float) -> Metrics:
    for workload in (kind(SCALE) for kind in WORKLOADS.values()):
        run_command(
            home.build_command(
                "train", workload.task, *workload.build_arguments(workload.write_files(home.work_directory))
            )
        )
    log = home.work_directory / "serve.log"
    with run_server(
        redirect_output(home.build_command("serve", "--workers", str(WORKER_COUNT)), log),
        RequestSet("GET", "/health/ready"),
    ) as server:
        traffic = TrafficGenerator(server.port, home.admin_token, time.monotonic() + seconds)
        query_workloads, retraining_workloads = (
            [kind(SCALE, seed=seed) for kind in WORKLOADS.values()] for seed in (1, 2)
        )
        with ThreadPoolExecutor() as pool:
            clients = (
                pool.submit(traffic.send_requests, query_workloads),
                pool.submit(traffic.retrain_models, retraining_workloads, home.work_directory),
            )
            periods = sample_memory(server, traffic, seconds)
            for client in clients:
                client.result()
    for line in log.read_text(encoding="utf-8").splitlines():
        if not line.startswith("{") or json.loads(line)["level"] in ("error", "critical"):
            traffic.record_failure(f"The server logged: {line}")
    return {"counts": dict(traffic.counts), "errors": len(traffic.errors), "memory_mb": periods}


def redirect_output(command: Command, log: Path) -> Command:
    return replace(command, arguments=["sh", "-c", 'exec "$@" 2>"$0"', log, *command.arguments])


def sample_memory(server: Server, traffic: TrafficGenerator, seconds: float) -> list[list[float]]:
    """Each worker's resident megabytes in each period, without those of the trainings that it starts."""
    workers = memory.list_workers(server.pid)
    samples = []
    if len(workers) != WORKER_COUNT:
        raise BenchmarkError(f"The server has {len(workers)} workers, not {WORKER_COUNT}.")
    for index in range(1, SAMPLE_COUNT + 1):
        time.sleep(max(0, traffic.end - seconds * (1 - index / SAMPLE_COUNT) - time.monotonic()))
        try:
            samples.append([round(worker.memory_info().rss / 1e6, 1) for worker in workers])
        except psutil.NoSuchProcess as error:
            raise BenchmarkError(f"A worker ended: {error}") from error
        if index % 10 == 0:
            print(
                f"{seconds * index / SAMPLE_COUNT:.0f} s: {traffic.counts.total()} requests, MB {samples[-1]}",
                flush=True,
            )
    return [memory.compute_period_medians(series) for series in zip(*samples, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: %(default)s")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results", metavar="FOLDER")
    arguments = parser.parse_args()
    with create_temporary_directory() as work_directory:
        metrics = run_soak(BenchmarkHome(work_directory), 60 * arguments.minutes)
    results = ResultStore(arguments.results)
    results.save_measurement("soak", Measurement(f"{arguments.minutes:g}", "factorline", metrics))
    print(report.format_tables(results)["soak"])
    if metrics["errors"]:
        raise BenchmarkError(f"There were {metrics['errors']} errors.")
    max_growth = max(map(memory.compute_growth, metrics["memory_mb"]))
    if max_growth > memory.MAX_GROWTH:
        raise BenchmarkError(f"A worker's memory grew by {max_growth:.1%} after the warm-up.")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
