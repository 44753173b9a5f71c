"""Rewrite formats that DuckDB cannot read as CSV, whose first column is each row's location in the original."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from factorline.errors import InputError
from factorline.io.scan import MAX_ROW_BYTES, TableScan, build_csv_source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

LocatedRows = Iterable[Sequence[str]]
"""Each row is a location, such as "line 7", followed by the cells."""


def write_normalized_csv(rows: LocatedRows, target: Path, name: str) -> int:
    row_count = 0
    with target.open("w", encoding="utf-8", errors="replace", newline="") as output:
        writer = csv.writer(output, quoting=csv.QUOTE_ALL, lineterminator="\n")
        for row in rows:
            row_count += 1
            if writer.writerow(row) > MAX_ROW_BYTES // 4 and len("".join(row).encode(errors="replace")) > MAX_ROW_BYTES:
                raise InputError(f"{name}, {row[0]} is over the limit of {MAX_ROW_BYTES >> 20} MiB a row.")
    return row_count


def scan_normalized_csv(
    connection: "DuckDBPyConnection", path: Path, columns: list[str], row_count: int, notes: list[str]
) -> TableScan:
    source = build_csv_source(path, len(columns) + 1, 2 * MAX_ROW_BYTES)

    def list_locations() -> Iterator[str]:
        yield from (location for (location,) in connection.cursor().execute(f"SELECT c0 FROM {source}").fetchall())

    return TableScan(
        columns,
        row_count,
        lambda indices: f"SELECT {', '.join(f'c{i + 1}' for i in indices)} FROM {source}",
        list_locations,
        notes,
    )


def scan_rows(
    connection: "DuckDBPyConnection", name: str, columns: list[str], rows: LocatedRows, temporary_directory: Path
) -> TableScan:
    path = temporary_directory / "converted"
    return scan_normalized_csv(connection, path, columns, write_normalized_csv(rows, path, name), [])
