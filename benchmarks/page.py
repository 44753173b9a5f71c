"""Format Markdown tables, and write them between a page's marker comments."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.plan import BenchmarkError
from benchmarks.results import Metrics

SCORE = "{:.3f}"
WHOLE = "{:,.0f}"
TENTHS = "{:,.1f}"
HUNDREDTHS = "{:,.2f}"
TIMES = "{:.1f}x"
TEXT = "{}"


def get_metric(systems: Mapping[str, Metrics], system: str, name: str) -> Any:
    """One metric, or None when it has not been measured."""
    return systems.get(system, {}).get(name)


def compute_ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def format_mean_speedup(peer: str, speedups: Sequence[float]) -> str:
    mean = f"{TIMES.format(geometric_mean(speedups))} (sets: {len(speedups)})" if speedups else "-"
    return f"Geometric mean of the speed against {peer}: {mean}"


def format_table(columns: Mapping[str, str], rows: Sequence[Sequence[object]]) -> str:
    """`columns` maps each heading to the format of its cells. A missing metric shows as a dash."""
    formats = list(columns.values())
    lines = [list(columns), ["---" if cell_format == TEXT else "---:" for cell_format in formats]]
    for row in rows or [[None] * len(formats)]:
        lines.append(
            ["-" if cell is None else cell_format.format(cell) for cell_format, cell in zip(formats, row, strict=True)]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def rewrite_page(page: Path, blocks: Mapping[str, str]) -> None:
    text = page.read_text(encoding="utf-8")
    for name, block in blocks.items():
        opening = f"<!-- {name} -->"
        closing = f"<!-- /{name} -->"
        before, _, rest = text.partition(opening)
        _, closed, after = rest.partition(closing)
        if not closed:
            raise BenchmarkError(f"{page} lacks the markers {opening} and {closing}.")
        text = f"{before}{opening}\n\n{block}\n\n{closing}{after}"
    page.write_text(text, encoding="utf-8")
