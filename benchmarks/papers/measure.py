"""Run the papers' experiments through the `factorline` command. Only accuracy is measured."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import pvariance

from benchmarks.datasets import LabelSet, PairSet, TableSet, read_pairs, write_csv
from benchmarks.home import MODEL, BenchmarkHome
from benchmarks.papers.experiments import EXPERIMENTS
from benchmarks.papers.negatives import compute_paired_auc, sample_negatives
from benchmarks.papers.synthetic import KINDS, write_synthetic
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import create_temporary_directory, run_command
from benchmarks.results import Measurement, Metrics
from benchmarks.scoring import compute_table_metrics

_NEGATIVES_PER_POSITIVE = 4
"""The paper draws one for each epoch. A table is fixed, so it gets several at once."""


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for name, trials in EXPERIMENTS.items():
        for row, trial in trials.items():
            if name in (plan.sets or [name]) and row in (plan.rows or [row]):
                with create_temporary_directory() as work_directory:
                    metrics = _measure_experiment(plan.data, name, BenchmarkHome(work_directory), trial.options.split())
                yield Measurement(name, row, metrics)


def _measure_experiment(root: Path, name: str, home: BenchmarkHome, options: list[str]) -> Metrics:
    if name == "citeulike":
        return _measure_pairs(home, PairSet(root / "recommend" / name), options)
    if name == "citeulike-a":
        return _measure_labels(home, LabelSet(root / "label" / name), options)
    data = write_synthetic(home.work_directory, name) if name in KINDS else TableSet(root / "predict" / name)
    return _measure_table(home, data, options)


def _measure_table(home: BenchmarkHome, data: TableSet, options: list[str]) -> Metrics:
    home.train(data, f"--target={data.target}", "--task=predict", *options)
    targets = data.test_targets()
    metrics: Metrics = compute_table_metrics(targets, [row["score"] for row in home.predict(data.test)])
    if "rmse" in metrics:
        metrics["r2"] = 1 - metrics["rmse"] ** 2 / pvariance(map(float, targets))
    return metrics | {
        "rank": json.loads((home.get_version_directory() / "report.json").read_text())["training"].get("rank")
    }


def _measure_labels(home: BenchmarkHome, data: LabelSet, options: list[str]) -> Metrics:
    home.train(data, *options)
    metrics = json.loads(run_command(home.build_command("evaluate", MODEL, data.test, "--json")).output)["metrics"]
    return {name: metrics[name] for name in ("auc", "ndcg@5")}


def _measure_pairs(home: BenchmarkHome, data: PairSet, options: list[str]) -> Metrics:
    train, warm, cold = map(read_pairs, (data.train, data.test, data.test_cold))
    examples = data.train
    if "--task=recommend" not in options:
        negatives = sample_negatives(train * _NEGATIVES_PER_POSITIVE, train, set(train))
        rows = [(*pair, "yes") for pair in train] + [(*pair, "no") for pair in negatives]
        examples = write_csv(home.work_directory / "examples.csv.gz", ("user_id", "item_id", "saved"), rows)
    run_command(
        home.build_command("train", MODEL, examples, *(option.replace("ITEMS", str(data.items)) for option in options))
    )
    metrics = {}
    positives = {*train, *warm, *cold}
    for name, pairs in (("auc", warm), ("cold_auc", cold)):
        query_path = write_csv(
            home.work_directory / "queries.csv.gz",
            ("user_id", "item_id"),
            pairs + sample_negatives(pairs, train, positives),
        )
        scores = [row["score"] for row in home.predict(query_path)]
        metrics[name] = compute_paired_auc(scores[: len(pairs)], scores[len(pairs) :])
    return metrics
