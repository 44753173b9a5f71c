"""Read xlsx, xls and ods in a `Sandbox`: one distant cell makes the library allocate terabytes and abort."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from factorline.errors import InputError
from factorline.io import ods
from factorline.io.header import MAX_TITLE_ROWS, HeaderMatcher, HeaderRow, choose_header
from factorline.io.normalized_csv import write_normalized_csv
from factorline.io.scan import quote_values
from factorline.schema.record import normalize_column_name

_MAX_EXACT_NUMBER = 1e15


@dataclass(frozen=True)
class _Sheet:
    cells: CalamineSheet
    header: HeaderRow
    match_count: int


def convert_sheet(
    path: str,
    name: str,
    output_path: str,
    names: list[str],
    target: str | None,
    requested_sheet: str | None,
    role: str | None,
) -> Any:
    """Write one sheet to `output_path` as normalized CSV. Return its columns, its row count, and notes."""
    try:
        with Path(path).open("rb") as stream:  # Given a path, the library would trust its extension.
            book = CalamineWorkbook.from_filelike(stream)
    except PasswordError:
        raise InputError(f"{name} is protected by a password. Save it without one.") from None
    sheet = _choose_sheet(book, name, HeaderMatcher(names, target), requested_sheet, role)
    notes = (
        [f"{name}: read the sheet {sheet.cells.name!r} (--sheet)."]
        if len(book.sheet_names) > 1 or requested_sheet
        else []
    )
    if sheet.header.first_line > 1:
        notes.append(f"{name}: the header is on row {sheet.header.first_line}.")
    anomalies: dict[str, list[int]] = {}
    merged_ranges = _read_merged_ranges(sheet.cells, Path(path))
    row_count = write_normalized_csv(_read_rows(sheet, merged_ranges, anomalies), Path(output_path), name)
    notes += [
        f"{name}: {anomaly}: {len(row_numbers):,} (first on row {row_numbers[0]})."
        for anomaly, row_numbers in anomalies.items()
    ]
    return sheet.header.cells, row_count, notes


def _choose_sheet(
    book: CalamineWorkbook, name: str, matcher: HeaderMatcher, requested_sheet: str | None, role: str | None
) -> _Sheet:
    """Return the sheet named after `role` or `requested_sheet`, or else the only one that looks like the table."""
    worksheets = [metadata for metadata in book.sheets_metadata if metadata.typ == SheetTypeEnum.WorkSheet]
    matching_names = [
        metadata.name
        for sheet_name in (role, requested_sheet)
        if sheet_name
        for metadata in worksheets
        if normalize_column_name(metadata.name) == normalize_column_name(sheet_name)
    ]
    # With a single sheet, the setting may be intended for another file.
    if requested_sheet and not matching_names and len(worksheets) > 1:
        raise InputError(
            f"{name} has no sheet {requested_sheet!r}. Set --sheet to one of {quote_values(book.sheet_names, 30)}."
        )
    visible_names = [metadata.name for metadata in worksheets if metadata.visible == SheetVisibleEnum.Visible]
    opened_sheets = (_open_sheet(book, sheet_name, matcher) for sheet_name in matching_names[:1] or visible_names)
    sheets = [sheet for sheet in opened_sheets if sheet]
    if not sheets:
        subject = f"its sheet {matching_names[0]!r}" if matching_names else "it"
        raise InputError(f"{name} is empty: {subject} has 0 rows.")
    min_match_count = min(2, max(sheet.match_count for sheet in sheets))
    sheets = [sheet for sheet in sheets if sheet.match_count >= min_match_count]
    sheets = [sheet for sheet in sheets if sum(map(bool, sheet.header.cells)) > 1] or sheets
    if len(sheets) > 1:
        candidates = quote_values([sheet.cells.name for sheet in sheets], 30)
        raise InputError(f"{name}: the sheets {candidates} could each hold the rows. Name one with --sheet.")
    return sheets[0]


def _open_sheet(book: CalamineWorkbook, name: str, matcher: HeaderMatcher) -> _Sheet | None:
    try:
        cells = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        cells = book.get_sheet_by_name(name, load_merged_cells=False)
    if not cells.start:
        return None
    top_rows = enumerate(cells.to_python(nrows=MAX_TITLE_ROWS), cells.start[0] + 1)
    rows = [HeaderRow([_format_cell(cell).strip() for cell in row], "", number, number) for number, row in top_rows]
    rows = [row for row in rows if any(row.cells)]
    if not rows:
        return None
    header = choose_header([rows], matcher)
    return _Sheet(cells, header, matcher.count_matches(header))


def _read_rows(
    sheet: _Sheet, merged_ranges: list[ods.CellRange], anomalies: dict[str, list[int]]
) -> Iterator[list[str]]:
    """Yield the located rows. A vertically merged cell is repeated in each of its rows."""
    assert sheet.cells.start
    top, left = sheet.cells.start
    rows: list[list[Any]] = sheet.cells.to_python(preserve_errors=True)
    for (first, column), (last, _) in merged_ranges:
        if first >= sheet.header.last_line and 0 <= column - left < sheet.cells.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    for number, row in enumerate(rows[sheet.header.last_line - top :], sheet.header.last_line + 1):
        for cell in row:
            if type(cell) is CellError:
                anomalies.setdefault("cells with an error such as #N/A, read as blank", []).append(number)
            elif type(cell) is float and abs(cell) >= _MAX_EXACT_NUMBER:
                anomalies.setdefault("numbers of over 15 digits, which a spreadsheet rounds", []).append(number)
        texts = list(map(_format_cell, row))
        if "".join(texts).strip():
            yield [f"row {number}", *texts]


def _read_merged_ranges(cells: CalamineSheet, path: Path) -> list[ods.CellRange]:
    try:
        return cells.merged_cell_ranges
    except MergedCellsNotSupported:
        return ods.read_merged_ranges(path, cells.name)


def _format_cell(cell: object) -> str:
    """Return `cell` as a CSV file would hold it. A spreadsheet stores the id 7 as 7.0."""
    match cell:
        case str():
            return cell
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer() and abs(cell) < 1e21:
            return str(int(cell))
        case datetime() if cell.time() == time():
            return str(cell.date())
        case CellError():
            return ""
    return str(cell)
