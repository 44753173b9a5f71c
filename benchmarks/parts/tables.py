"""Accuracy and training cost of predicting a table's column, on every data set."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import TableSet
from benchmarks.home import MODEL, BenchmarkHome
from benchmarks.page import (
    SCORE,
    TENTHS,
    TEXT,
    TIMES,
    WHOLE,
    compute_ratio,
    format_mean_speedup,
    format_table,
    get_metric,
)
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import Command, create_temporary_directory, run_command
from benchmarks.results import Measurement, Metrics, ResultStore
from benchmarks.scoring import compute_table_metrics

SYSTEMS = {
    "factorline": "Factorline",
    "sides": "Factorline, `--users` and `--items`",
    "convex": "Factorline, `--model convex`",
    "accurate": "Factorline, `--preset accurate`, frozen",
    "lightgbm": "LightGBM",
    "myfm": "myFM",
}
PEER_MODULES = {"lightgbm": "benchmarks.children.lightgbm_peer", "myfm": "benchmarks.children.table_peer"}
MYFM_SETS = ("bank", "flights", "ml-100k", "yelp")
"""The sets whose columns `table_peer` knows how to encode."""
COLUMNS = {
    "rmse": ("RMSE", SCORE),
    "auc": ("AUC", SCORE),
    "accuracy": ("Accuracy", SCORE),
    "train_s": ("Training s", TENTHS),
    "process_s": ("With start-up s", TENTHS),
    "peak_mb": ("Peak memory MB", WHOLE),
    "version_mb": ("Version MB", TENTHS),
}


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for data in plan.list_table_sets():
        for system in plan.list_selected(*SYSTEMS):
            options = get_options(system, data)
            if options is None:
                continue
            with create_temporary_directory() as work_directory:
                if system in PEER_MODULES:
                    metrics = measure_peer(plan, PEER_MODULES[system], data, work_directory)
                else:
                    metrics = measure_factorline(BenchmarkHome(work_directory), data, options)
            yield Measurement(data.name, system, metrics)


def get_options(system: str, data: TableSet) -> list[str] | None:
    """None where the system is not measured on this data."""
    if system == "sides":
        paths = {role: data.directory / f"{role}{data.suffix}" for role in ("users", "items")}
        return [f"--{role}={path}" for role, path in paths.items() if path.exists()] or None
    if system == "convex":
        return ["--model=convex"] if data.name == "ml-100k" else None
    if system == "accurate":
        return ["--preset=accurate", "--no-fine-tune"] if data.name == "yelp" else None
    if system == "myfm":
        return [] if data.name in MYFM_SETS else None
    return []


def measure_factorline(home: BenchmarkHome, data: TableSet, options: list[str]) -> Metrics:
    options = [f"--target={data.target}", "--task=predict", *options]
    with create_temporary_directory() as work_directory:  # The first training after an install compiles and converts.
        run_command(BenchmarkHome(work_directory).build_command("train", MODEL, data.test, *options))
    training = home.train(data, *options)
    predictions = [row.get("class", row["score"]) for row in home.predict(data.test)]
    return training | compute_table_metrics(data.test_targets(), predictions)


def measure_peer(plan: BenchmarkPlan, module: str, data: TableSet, work_directory: Path) -> Metrics:
    python = plan.get_peer_program(plan.peers_python.name)
    finished = run_command(Command([python, "-m", module, data.directory, work_directory]))
    response = json.loads((work_directory / "answer.json").read_text())
    quality = compute_table_metrics(data.test_targets(), response["scores"])
    metrics = {"train_s": response["train_s"], "peak_mb": finished.peak_mb, **quality}
    if "test_s" in response:
        metrics["process_s"] = finished.seconds - response["test_s"]
    return metrics


def format_tables(results: ResultStore) -> dict[str, str]:
    rows = []
    speedups = []
    for name, systems in results.read("tables").items():
        for system, title in SYSTEMS.items():
            if metrics := systems.get(system):
                speedup = compute_ratio(get_metric(systems, "myfm", "train_s"), metrics.get("train_s"))
                slowdown = None
                if system == "factorline":
                    slowdown = compute_ratio(metrics.get("train_s"), get_metric(systems, "lightgbm", "process_s"))
                rows.append([name, title, *map(metrics.get, COLUMNS), speedup, slowdown])
                if speedup and system == "factorline":
                    speedups.append(speedup)
    columns = {"Data": TEXT, "System": TEXT, **dict(COLUMNS.values())}
    columns |= {"Speed against myFM": TIMES, "Time against LightGBM": TIMES}
    return {"tables": f"{format_table(columns, rows)}\n\n{format_mean_speedup('myFM', speedups)}"}
