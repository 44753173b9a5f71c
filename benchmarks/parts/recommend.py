"""Accuracy and training cost of recommending, on the data sets without times."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import PairSet, read_choices, read_items, read_rows
from benchmarks.home import MODEL, BenchmarkHome
from benchmarks.page import SCORE, TENTHS, TEXT, TIMES, WHOLE, compute_ratio, format_table, get_metric
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import Command, create_temporary_directory, run_command
from benchmarks.results import Measurement, Metrics, ResultStore
from benchmarks.scoring import compute_mean_ndcg

SYSTEMS = {
    "factorline": "Factorline",
    "lightfm": "LightFM",
    "lightfm-text": "LightFM with titles",
    "als": "implicit ALS",
    "ease": "EASE",
}
COLUMNS = {
    "ndcg@10": ("nDCG@10", SCORE),
    "cold_ndcg@10": ("Cold items nDCG@10", SCORE),
    "train_s": ("Training s", TENTHS),
    "peak_mb": ("Peak memory MB", WHOLE),
    "version_mb": ("Version MB", TENTHS),
}


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for data in plan.list_pair_sets():
        if "timestamp" in data.columns and not plan.sets:
            continue
        for system in plan.list_selected(*SYSTEMS):
            if system == "lightfm-text" and not data.test_cold.exists():
                continue
            with create_temporary_directory() as work_directory:
                if system == "factorline":
                    metrics = measure_factorline(BenchmarkHome(work_directory), data)
                else:
                    metrics = measure_peer(plan, system, data, work_directory)
            yield Measurement(data.name, system, metrics)


def measure_factorline(home: BenchmarkHome, data: PairSet) -> Metrics:
    metrics = home.train(data)
    for name, (test, candidates) in data.build_problems().items():
        gold = read_choices(test)
        users = write_ids(home.work_directory / "users.jsonl", "user_id", list(gold))
        only = write_ids(home.work_directory / "only.jsonl", "item_id", read_items(candidates))
        run_command(home.build_command("predict", MODEL, users, "--only", only, "--out", home.predictions))
        rankings = {row["id"]: [item["id"] for item in row["items"]] for row in read_rows(home.predictions)}
        metrics[name] = compute_mean_ndcg(rankings, gold)
    return metrics


def write_ids(path: Path, column: str, ids: list[str]) -> Path:
    path.write_text("".join(json.dumps({column: id}) + "\n" for id in ids), encoding="utf-8")
    return path


def measure_peer(plan: BenchmarkPlan, peer: str, data: PairSet, work_directory: Path) -> Metrics:
    python = plan.get_peer_program(plan.peers_python.name)
    finished = run_command(
        Command([python, "-m", "benchmarks.children.recommend_peer", peer, data.directory, work_directory])
    )
    response = json.loads((work_directory / "answer.json").read_text())
    trials = data.build_problems()
    quality = {
        name: compute_mean_ndcg(lists, read_choices(trials[name].test)) for name, lists in response["rankings"].items()
    }
    return {"train_s": response["train_s"], "peak_mb": finished.peak_mb, **quality}


def format_tables(results: ResultStore) -> dict[str, str]:
    rows = []
    for name, systems in results.read("recommend").items():
        for system, title in SYSTEMS.items():
            if metrics := systems.get(system):
                speedup = compute_ratio(get_metric(systems, "lightfm", "train_s"), metrics.get("train_s"))
                rows.append([name, title, *map(metrics.get, COLUMNS), speedup])
    columns = {"Data": TEXT, "System": TEXT, **dict(COLUMNS.values()), "Speed against LightFM": TIMES}
    return {"recommend": format_table(columns, rows)}
