"""Time, memory and version size on a generated corpus far larger than the real sets."""

from collections.abc import Iterator

from benchmarks.corpus import SyntheticCorpus
from benchmarks.datasets import LabelSet, read_rows
from benchmarks.home import BenchmarkHome
from benchmarks.page import SCORE, TENTHS, WHOLE, format_table
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import create_temporary_directory
from benchmarks.results import Measurement, ResultStore
from benchmarks.scoring import compute_label_metrics

TEST_DOCUMENTS = 5000
COLUMNS = {
    "file_mb": ("File MB", WHOLE),
    "train_s": ("Training s", WHOLE),
    "peak_mb": ("Peak memory MB", WHOLE),
    "version_mb": ("Version MB", TENTHS),
    "ndcg@5": ("nDCG@5", SCORE),
}


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for system in plan.list_selected("factorline"):
        with create_temporary_directory() as work_directory:
            data = LabelSet(work_directory, suffix=".jsonl")
            home = BenchmarkHome(work_directory)
            SyntheticCorpus().write(data, plan.documents, TEST_DOCUMENTS)
            metrics = {"file_mb": data.train.stat().st_size / 1e6} | home.train(data)
            metrics |= compute_label_metrics(read_rows(data.test), home.predict(data.test))
        yield Measurement(str(plan.documents), system, metrics)


def format_tables(results: ResultStore) -> dict[str, str]:
    sizes = results.read("scale")
    rows = [[int(size), *map(sizes[size]["factorline"].get, COLUMNS)] for size in sorted(sizes, key=int)]
    return {"scale": format_table({"Documents": WHOLE, **dict(COLUMNS.values())}, rows)}
