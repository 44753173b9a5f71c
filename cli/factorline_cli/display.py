"""Print listings as aligned tables or as JSON."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print one line per row. Control characters become spaces, because a cell may contain a user's data."""
    lines = [[_format_cell(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def format_time(timestamp: datetime | float | None) -> str:
    if timestamp is None:
        return "-"
    if not isinstance(timestamp, datetime):
        timestamp = datetime.fromtimestamp(timestamp, UTC)
    return f"{timestamp:%Y-%m-%d %H:%M}"


def _format_cell(cell: Any) -> str:
    return "-" if cell is None else "".join(character if character.isprintable() else " " for character in str(cell))
