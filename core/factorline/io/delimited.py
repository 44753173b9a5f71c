"""Scan delimited text files. DuckDB reads a regular file; an irregular one is normalized first, or rejected."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import duckdb

from factorline.errors import InputError
from factorline.io.header import HeaderMatcher, HeaderRow, find_header
from factorline.io.scan import MAX_ROW_BYTES, TableScan, build_csv_source, summarize_error
from factorline.io.staging import HEAD_BYTES, StagedFile, read_lines

_NO_SEPARATOR = "\x1f"
_HEAD_CHARACTERS = 2**16


def read_header(file: StagedFile, matcher: HeaderMatcher) -> HeaderRow:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    with file.path.open(encoding="utf-8", errors="replace", newline="") as stream:
        return find_header(stream.read(_HEAD_CHARACTERS) + stream.readline(HEAD_BYTES), matcher)


def scan_csv(
    connection: duckdb.DuckDBPyConnection, file: StagedFile, matcher: HeaderMatcher, temporary_directory: Path
) -> TableScan:
    header = read_header(file, matcher)
    if not header.cells:
        raise InputError(f"{file.name} has no header row and 0 rows.")
    width = len(header.cells)
    notes = [f"{file.name}: the header is on line {header.first_line}."] if header.first_line > 1 else []
    has_quoting = True

    def read_rows() -> Iterator[tuple[int, list[str]]]:
        return _parse_rows(file, header, has_quoting)

    validated = None
    if width > 1 and header.last_line == 1:
        with suppress(duckdb.Error):
            validated = _validate_source(
                connection, build_csv_source(file.path, width, MAX_ROW_BYTES, header.separator, "skip=1"), width
            )
    if not validated:
        normalized_path = temporary_directory / "normalized"
        try:
            _write_rows(read_rows(), normalized_path)
        except _QuotingError:
            if header.separator != "\t" and width > 1:
                raise
            has_quoting = False  # Many programs write TSV and plain lines with no quoting at all.
            notes.append(f"{file.name}: its quotes do not enclose values, so each line is read as one row.")
            _write_rows(read_rows(), normalized_path)
        try:
            validated = _validate_source(connection, build_csv_source(normalized_path, width, MAX_ROW_BYTES), width)
        except duckdb.Error as error:
            raise InputError(f"Cannot read {file.name} as CSV: {summarize_error(error)}") from None
    source, row_count = validated
    return TableScan(
        header.cells,
        row_count,
        lambda indices: f"SELECT {', '.join(f'c{i}' for i in indices)} FROM {source}",
        lambda: (f"line {line}" for line, _ in read_rows()),
        notes,
    )


class _QuotingError(InputError):
    """A quoted value does not end where a value should."""


def _validate_source(connection: duckdb.DuckDBPyConnection, source: str, width: int) -> tuple[str, int]:
    """Return `source` without its blank rows, and the remaining row count.

    This touches every column, since DuckDB checks only those that a query uses. Later queries of a file with no blank
    row have no filter, and so convert only the columns that they select.
    """
    non_blank_condition = (
        " OR ".join(rf"regexp_matches(c{i}, '[^\s\pZ]')" for i in range(width)) if width > 1 else "true"
    )
    counts = f"count(*), count(CASE WHEN {non_blank_condition} THEN 1 END), count(COLUMNS(*))"
    row_count, non_blank_count, *_ = connection.execute(f"SELECT {counts} FROM {source}").fetchall()[0]
    return source if non_blank_count == row_count else f"{source} WHERE {non_blank_condition}", non_blank_count


def _parse_rows(file: StagedFile, header: HeaderRow, has_quoting: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its first line number. In a single column, a blank line between rows is an empty value."""
    width = len(header.cells)
    reader = csv.reader(
        islice(read_lines(file), header.last_line, None),
        delimiter=header.separator if width > 1 else _NO_SEPARATOR,
        quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = header.last_line + 1
    after_last_row = line
    try:
        for cells in reader:
            start = line
            line = header.last_line + reader.line_num + 1
            if width == 1 and cells:
                yield from ((blank_line, [""]) for blank_line in range(after_last_row, start))
                after_last_row = line
            elif not "".join(cells).strip():
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"{file.name}, line {start} has {len(cells)} value{'s' * (len(cells) > 1)}, "
                    f"but the header has {width}. Give every row {width}, "
                    f"and put double quotes around a value that holds {header.separator!r}."
                )
            yield start, cells[:width]
    except csv.Error as error:
        raise _QuotingError(
            f"{file.name}, line {line} has a quoted value that does not end properly ({error}). "
            'Close the quote, and write a quote inside a value as "".'
        ) from None


def _write_rows(rows: Iterator[tuple[int, list[str]]], target: Path) -> None:
    with target.open("w", encoding="utf-8", newline="") as output:
        csv.writer(output, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(cells for _, cells in rows)
