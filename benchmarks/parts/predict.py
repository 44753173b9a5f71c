"""Documents labelled a second from a large file. The peers' rates come from the `label` part."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import LabelSet, read_texts
from benchmarks.home import BenchmarkHome
from benchmarks.page import TEXT, TIMES, WHOLE, compute_ratio, format_table, get_metric
from benchmarks.plan import SPEED_SETS, BenchmarkError, BenchmarkPlan
from benchmarks.processes import Command, create_temporary_directory, run_command
from benchmarks.results import Measurement, Metrics, ResultStore

DOCUMENTS = 100_000


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for system in plan.list_selected("factorline"):
        for data in plan.list_label_sets(SPEED_SETS):
            with create_temporary_directory() as work_directory:
                metrics = measure_factorline(BenchmarkHome(work_directory), data)
            yield Measurement(data.name, system, metrics)


def write_documents(texts: list[str], path: Path) -> None:
    """The counter makes every text distinct, so that no cache can answer."""
    with path.open("w", encoding="utf-8") as file:
        for count in range(DOCUMENTS):
            print(json.dumps({"id": str(count), "text": f"{texts[count % len(texts)]} {count}"}), file=file)


def measure_factorline(home: BenchmarkHome, data: LabelSet) -> Metrics:
    home.train(data)
    documents = home.work_directory / "documents.jsonl"
    write_documents(read_texts(data.test), documents)
    command = run_command(home.build_predict_command(documents))
    with home.predictions.open("rb") as lines:
        written = sum(1 for _ in lines)
        if written != DOCUMENTS:
            raise BenchmarkError(f"factorline predict wrote {written} lines for {DOCUMENTS} documents.")
    api = run_command(
        Command([sys.executable, "-m", "benchmarks.children.python_api", home.get_version_directory(), documents])
    )
    return {
        "command_documents_per_s": DOCUMENTS / command.seconds,
        "command_peak_mb": command.peak_mb,
        "api_documents_per_s": DOCUMENTS / float(api.output),
    }


def format_tables(results: ResultStore) -> dict[str, str]:
    columns = {"Data": TEXT, "`factorline predict`": WHOLE, "Python API": WHOLE, "Omikuji": WHOLE, "fastText": WHOLE}
    columns |= {"Command against Omikuji": TIMES, "Command against fastText": TIMES}
    peers = results.read("label")
    rows = []
    for name, systems in results.read("predict").items():
        command, api = (get_metric(systems, "factorline", f"{way}_documents_per_s") for way in ("command", "api"))
        rates = [get_metric(peers.get(name, {}), peer, "documents_per_s") for peer in ("omikuji", "fasttext")]
        rows.append([name, command, api, *rates, *(compute_ratio(command, rate) for rate in rates)])
    return {"predict": format_table(columns, rows)}
