"""Each claim of the two papers beside what Factorline measures. Its tables have a page of their own."""

from benchmarks.papers.measure import run_benchmark
from benchmarks.papers.tables import format_tables

__all__ = ["format_tables", "run_benchmark"]
