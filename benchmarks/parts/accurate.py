"""The accurate preset: its accuracy and cost, and its serving beside sentence-transformers."""

from collections.abc import Iterator

from benchmarks.datasets import read_texts
from benchmarks.home import BenchmarkHome
from benchmarks.page import HUNDREDTHS, SCORE, TENTHS, TEXT, TIMES, WHOLE, compute_ratio, format_table, get_metric
from benchmarks.parts.http import TEXTS, build_label_requests, measure_server
from benchmarks.parts.label import measure_factorline
from benchmarks.plan import SPEED_SETS, BenchmarkPlan
from benchmarks.processes import Command, create_temporary_directory
from benchmarks.results import Measurement, ResultStore
from benchmarks.servers import run_server

SETS = ("jobs-naukri", "cooking", "reuters", "goemotions", "citeulike-a")
OPTIONS = {"factorline": ("--no-fine-tune",), "fine-tuned": ("--fine-tune",)}
PEER = "sentence-transformers"


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    for data in plan.list_label_sets(SETS):
        requests = build_label_requests(read_texts(data.test)[:TEXTS])
        for system in plan.list_selected(*OPTIONS):
            with create_temporary_directory() as work_directory:
                home = BenchmarkHome(work_directory)
                metrics = measure_factorline(home, data, "--preset", "accurate", *OPTIONS[system])
                if system == "factorline" and data.name in SPEED_SETS:
                    with run_server(home.build_command("serve"), requests) as server:
                        metrics |= measure_server(server, requests)
            yield Measurement(data.name, system, metrics)
        if plan.list_selected(PEER) and data.name in SPEED_SETS:
            command = Command(
                [plan.get_peer_program("uvicorn"), "benchmarks.children.encoder_peer:app", "--no-access-log"]
            )
            with run_server(command, requests) as server:
                yield Measurement(data.name, PEER, measure_server(server, requests))


def format_tables(results: ResultStore) -> dict[str, str]:
    fast_results = results.read("label")
    quality = []
    cost = []
    speed = []
    for name, systems in results.read("accurate").items():
        frozen = systems.get("factorline", {})
        scores = (
            get_metric(fast_results.get(name, {}), "factorline", "ndcg@5"),
            *(get_metric(systems, system, "ndcg@5") for system in OPTIONS),
        )
        quality.append([name, *scores, frozen.get("auc"), frozen.get("calibration_error"), frozen.get("version_mb")])
        cost.append([name, *(get_metric(systems, system, key) for key in ("train_s", "peak_mb") for system in OPTIONS)])
        if PEER in systems:
            rates, latencies, memory = (
                [get_metric(systems, system, key) for system in ("factorline", PEER)]
                for key in ("c16_requests_per_s", "c1_median_ms", "memory_mb")
            )
            speed.append([name, *rates, compute_ratio(*rates), *latencies, *memory])
    quality_columns = {"Data": TEXT, "`fast` nDCG@5": SCORE, "Frozen": SCORE, "Fine-tuned": SCORE, "AUC": SCORE}
    quality_columns |= {"Calibration error": SCORE, "Version MB": WHOLE}
    cost_columns = {"Data": TEXT, "Frozen s": TENTHS, "Fine-tuned s": WHOLE, "Frozen MB": WHOLE, "Fine-tuned MB": WHOLE}
    speed_columns = {"Data": TEXT, "Requests/s, 16": WHOLE, "Peer requests/s": WHOLE, "Rate against the peer": TIMES}
    speed_columns |= {"Median ms, 1": HUNDREDTHS, "Peer ms": HUNDREDTHS, "Memory MB": WHOLE, "Peer MB": WHOLE}
    return {
        "accurate": format_table(quality_columns, quality),
        "accurate-training": format_table(cost_columns, cost),
        "accurate-http": format_table(speed_columns, speed),
    }
