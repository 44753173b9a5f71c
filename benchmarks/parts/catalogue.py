"""Time, memory and the index's recall on a generated catalogue far larger than the real sets."""

import json
from collections.abc import Iterator

from benchmarks.datasets import PairSet
from benchmarks.home import BenchmarkHome
from benchmarks.page import HUNDREDTHS, SCORE, TENTHS, TEXT, TIMES, WHOLE, compute_ratio, format_table
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import create_temporary_directory
from benchmarks.results import Measurement, ResultStore
from benchmarks.shop import PAIRS_AN_ITEM, write_shop

TRAINING = {
    "pairs": ("Pairs", WHOLE),
    "train_s": ("Training s", WHOLE),
    "peak_mb": ("Peak memory MB", WHOLE),
    "version_mb": ("Version MB", TENTHS),
    "ndcg@10": ("nDCG@10", SCORE),
    "popular_ndcg@10": ("Popularity nDCG@10", SCORE),
}
INDEX = {
    "kind": ("Index", TEXT),
    "recall": ("Recall", SCORE),
    "search_ms": ("Search ms", HUNDREDTHS),
    "exact_ms": ("Exact search ms", HUNDREDTHS),
}


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for system in plan.list_selected("factorline"):
        with create_temporary_directory() as work_directory:
            data = PairSet(work_directory, suffix=".csv")
            home = BenchmarkHome(work_directory)
            write_shop(data, plan.items)
            metrics = {"pairs": plan.items * PAIRS_AN_ITEM} | home.train(data)
            report = json.loads((home.get_version_directory() / "report.json").read_bytes())
        metrics["ndcg@10"] = report["metrics"]["known"]["ndcg@10"]
        metrics["popular_ndcg@10"] = report["popular"]["known"]["ndcg@10"]
        yield Measurement(str(plan.items), system, metrics | {name: report["index"].get(name) for name in INDEX})


def format_tables(results: ResultStore) -> dict[str, str]:
    sizes = results.read("catalogue")
    training = []
    index = []
    for size in sorted(sizes, key=int):
        factorline_metrics = sizes[size]["factorline"]
        training.append([int(size), *map(factorline_metrics.get, TRAINING)])
        index.append(
            [
                int(size),
                *map(factorline_metrics.get, INDEX),
                compute_ratio(factorline_metrics.get("exact_ms"), factorline_metrics.get("search_ms")),
            ]
        )
    return {
        "catalogue": format_table({"Items": WHOLE, **dict(TRAINING.values())}, training),
        "catalogue-index": format_table({"Items": WHOLE, **dict(INDEX.values()), "Speed against exact": TIMES}, index),
    }
