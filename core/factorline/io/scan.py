"""The result type of the format readers, and the SQL helpers that they share.

Values are written into the SQL rather than bound, because binding makes DuckDB import pandas.
"""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_ROW_BYTES = 16 * 2**20


@dataclass(frozen=True)
class TableScan:
    """A fully validated table, and the means to query it."""

    columns: list[str]
    row_count: int
    build_query: Callable[[list[int]], str]
    """SQL that selects the columns at these positions as text, in the file's order."""
    list_locations: Callable[[], Iterator[str]] | None = None
    """Yields each row's location, such as "line 7". It is slow, so it is called only for error messages."""
    notes: list[str] = field(default_factory=list)
    sql_types: list[str] = field(default_factory=list)
    """The original type of each column, if the format has types."""


def disable_progress_bar(connection: "DuckDBPyConnection") -> None:
    """In a notebook without ipywidgets the bar is already off, and DuckDB raises an error on any change to it."""
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
        connection.execute("SET enable_progress_bar = false")


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def format_file_arguments(path: Path) -> str:
    """Return a DuckDB reader's first arguments for exactly `path`: no URL, glob pattern or Hive partitioning."""
    return f"{format_file_path(path)}, hive_partitioning=false"


def format_file_path(path: Path) -> str:
    """Return an SQL literal that DuckDB reads as exactly `path`."""
    return quote_literal(glob.escape(str(path.absolute())))


def build_csv_source(
    path: Path, width: int, row_bytes: int, separator: str = ",", option: str = r"new_line='\n'"
) -> str:
    """Return SQL that reads `path` as text columns c0, c1 and so on, with DuckDB's dialect detection disabled."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return (
        f"read_csv({format_file_arguments(path)}, auto_detect=false, compression='none', header=false, {option}, "
        f"""delim={quote_literal(separator)}, quote='"', escape='"', columns={{{columns}}}, """
        f"max_line_size={row_bytes}, buffer_size={2 * MAX_ROW_BYTES})"
    )


def summarize_error(error: Exception) -> str:
    """Return the first line of a DuckDB `error`, without file paths."""
    return re.sub(r"""["']/[^"']*["']""", "the file", str(error).partition("\n")[0])


def quote_values(values: Sequence[str], max_count: int = 5) -> str:
    """Quote up to `max_count` of the user's `values`, truncated for a message."""
    quoted = [repr(value if len(value) <= 40 else value[:40] + "…") for value in values[:max_count]]
    return ", ".join(quoted) + (f" and {len(values) - max_count:,} more" if len(values) > max_count else "")
