"""Measure Factorline beside its peers, save the raw metrics and rewrite the tables in the docs."""

import argparse
import sys
from pathlib import Path

from benchmarks import plot
from benchmarks.page import rewrite_page
from benchmarks.papers.experiments import EXPERIMENTS
from benchmarks.parts import PARTS, interfaces, papers
from benchmarks.plan import DEFAULT_SYSTEMS, SYSTEMS, BenchmarkError, BenchmarkPlan
from benchmarks.processes import ROOT
from benchmarks.results import ResultStore
from benchmarks.shop import FEWEST_ITEMS

_PAPERS_ROWS = sorted({row for trials in EXPERIMENTS.values() for row in trials})


def make_absolute(path: str) -> Path:
    """Child processes run in other directories. Symlinks stay unresolved: a virtual environment's Python is one."""
    return Path(path).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "data", type=make_absolute, metavar="DATA_FOLDER", help="holds label/SET, recommend/SET and predict/SET"
    )
    add_argument(
        "--only", nargs="*", choices=PARTS, default=list(PARTS), help="parts to run; with none, only the tables"
    )
    add_argument("--sets", nargs="+", default=[], metavar="NAME", help="data sets, instead of each part's default")
    add_argument(
        "--systems",
        nargs="+",
        choices=SYSTEMS,
        default=DEFAULT_SYSTEMS,
        help="default: all but annif-ensemble, ease and fine-tuned",
    )
    add_argument("--rows", nargs="+", choices=_PAPERS_ROWS, default=[], metavar="NAME", help="rows of the papers part")
    add_argument("--peers-python", type=make_absolute, default=ROOT / ".venv-peers/bin/python", metavar="PATH")
    add_argument(
        "--documents", type=int, default=500_000, metavar="N", help="size of the scale part (default: %(default)s)"
    )
    add_argument(
        "--items", type=int, default=1_000_000, metavar="N", help="size of the catalogue part (default: %(default)s)"
    )
    add_argument(
        "--results", type=Path, default=ROOT / "benchmarks/results", metavar="FOLDER", help="for the raw metrics"
    )
    add_argument(
        "--page", type=Path, default=ROOT / "docs/benchmarks.md", metavar="FILE", help="the page with the tables"
    )
    add_argument(
        "--papers-page", type=Path, default=ROOT / "docs/papers.md", metavar="FILE", help="that of the papers part"
    )
    add_argument(
        "--timings-page", type=Path, default=ROOT / "docs/timings.md", metavar="FILE", help="that of `interfaces`"
    )
    arguments = parser.parse_args()
    if arguments.items < FEWEST_ITEMS:
        parser.error(f"--items must be at least {FEWEST_ITEMS}")
    return arguments


def publish_results(results: ResultStore, page: Path) -> None:
    blocks = {"hardware": f"Hardware: {'; '.join(results.list_machines()) or '-'}"}
    for name, part in PARTS.items():
        if name not in ("papers", "interfaces"):
            blocks |= part.format_tables(results)
    rewrite_page(page, blocks)
    page.with_name("labelling.svg").write_text(plot.plot_labelling(results), encoding="utf-8")


def main() -> None:
    arguments = parse_arguments()
    plan = BenchmarkPlan(
        arguments.data,
        arguments.sets,
        arguments.systems,
        arguments.peers_python,
        arguments.documents,
        arguments.items,
        arguments.rows,
    )
    results = ResultStore(arguments.results)

    def publish_all() -> None:
        publish_results(results, arguments.page)
        rewrite_page(arguments.papers_page, papers.format_tables(results))
        rewrite_page(arguments.timings_page, interfaces.format_tables(results))

    publish_all()
    for name in arguments.only:
        for measurement in PARTS[name].run_benchmark(plan):
            print(name, *measurement, flush=True)
            results.save_measurement(name, measurement)
            publish_all()


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
