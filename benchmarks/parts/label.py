"""Accuracy and training cost of labelling, on every data set."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import LabelSet, read_rows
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
from benchmarks.scoring import compute_calibration_error, compute_label_metrics

SYSTEMS = {"factorline": "Factorline", "omikuji": "Omikuji", "fasttext": "fastText"}


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for data in plan.list_label_sets():
        for system in plan.list_selected(*SYSTEMS):
            with create_temporary_directory() as work_directory:
                if system == "factorline":
                    metrics = measure_factorline(BenchmarkHome(work_directory), data)
                else:
                    metrics = measure_peer(plan, system, data, work_directory)
            yield Measurement(data.name, system, metrics)


def measure_factorline(home: BenchmarkHome, data: LabelSet, *options: str) -> Metrics:
    training = home.train(data, *options)
    test = read_rows(data.test)
    predictions = home.predict(data.test)
    report = json.loads(run_command(home.build_command("evaluate", MODEL, data.test, "--json")).output)
    quality = {"calibration_error": compute_calibration_error(test, predictions), "auc": report["metrics"]["auc"]}
    return training | compute_label_metrics(test, predictions) | quality


def measure_peer(plan: BenchmarkPlan, peer: str, data: LabelSet, work_directory: Path) -> Metrics:
    python = plan.get_peer_program(plan.peers_python.name)
    result = run_command(
        Command([python, "-m", "benchmarks.children.label_peer", peer, data.directory, work_directory])
    )
    response = json.loads((work_directory / "result.json").read_text())
    return {
        **response["metrics"],
        "peak_mb": result.peak_mb,
        **compute_label_metrics(read_rows(data.test), response["predictions"]),
    }


def format_tables(results: ResultStore) -> dict[str, str]:
    quality = []
    cost = []
    speedups = []
    for name, systems in results.read("label").items():
        ndcg, p1, seconds, memory = (
            [get_metric(systems, system, key) for system in SYSTEMS] for key in ("ndcg@5", "p@1", "train_s", "peak_mb")
        )
        factorline_metrics = systems.get("factorline", {})
        speedup = compute_ratio(get_metric(systems, "omikuji", "train_s"), factorline_metrics.get("train_s"))
        quality.append([name, *ndcg, *p1, factorline_metrics.get("auc"), factorline_metrics.get("calibration_error")])
        cost.append([name, *seconds, speedup, *memory, factorline_metrics.get("version_mb")])
        if speedup:
            speedups.append(speedup)

    quality_columns = {"Data": TEXT, **build_system_columns("nDCG@5", SCORE), **build_system_columns("P@1", SCORE)}
    quality_columns |= {"AUC": SCORE, "Calibration error": SCORE}
    cost_columns = {"Data": TEXT, **build_system_columns("s", TENTHS), "Speed against Omikuji": TIMES}
    cost_columns |= {**build_system_columns("MB", WHOLE), "Version MB": TENTHS}
    return {
        "label-accuracy": format_table(quality_columns, quality),
        "label-training": f"{format_table(cost_columns, cost)}\n\n{format_mean_speedup('Omikuji', speedups)}",
    }


def build_system_columns(unit: str, cell_format: str) -> dict[str, str]:
    return {f"{title} {unit}": cell_format for title in SYSTEMS.values()}
