"""Format a report's metrics as a text table."""

from collections.abc import Iterable


def format_metric_table(
    heading: str, baseline_name: str, rows: Iterable[tuple[str, float | None, float | None]]
) -> str:
    """Each of `rows` holds a metric's title, the model's value and the baseline's value. None is not applicable."""
    lines = [f"{heading:<40}{'model':>8}{baseline_name:>9}"]
    for title, value, baseline_value in rows:
        lines.append(f"  {title:<38}{_format_value(value):>8}{_format_value(baseline_value):>9}")
    return "\n".join(lines)


def _format_value(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
