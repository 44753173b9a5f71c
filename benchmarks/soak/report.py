"""The soak's saved metrics as Markdown."""

from benchmarks.page import TEXT, WHOLE, format_table
from benchmarks.results import Metrics, ResultStore
from benchmarks.soak.memory import MAX_GROWTH, PERIODS, compute_growth


def format_tables(results: ResultStore) -> dict[str, str]:
    runs = results.read("soak")
    descriptions = [describe_run(minutes, runs[minutes]["factorline"]) for minutes in sorted(runs, key=float)]
    return {"soak": "\n\n".join(descriptions) or "-"}


def describe_run(minutes: str, run: Metrics) -> str:
    counts = ", ".join(f"{kind} {count:,}" for kind, count in sorted(run["counts"].items()))
    period_columns = {f"{float(minutes) * (index + 1) / PERIODS:.3g}": WHOLE for index in range(PERIODS)}
    rows = [[f"Worker {index}", *periods, compute_growth(periods)] for index, periods in enumerate(run["memory_mb"], 1)]
    memory = format_table({"MB, by minute": TEXT, **period_columns, "Growth": "{:+.1%}"}, rows)
    is_within_limit = max(map(compute_growth, run["memory_mb"])) <= MAX_GROWTH
    outcome = "Memory stayed within the limit." if is_within_limit else "Memory grew past the limit, so the run failed."
    return f"{minutes} minutes, {run['errors']} errors. {outcome}\n\nRequests: {counts}.\n\n{memory}"
