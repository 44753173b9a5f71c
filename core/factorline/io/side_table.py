"""A table that describes items or users, one a row."""

from collections.abc import Sequence
from dataclasses import dataclass

from factorline.errors import InputError
from factorline.io.columns import create_missing_column_error, find_columns, is_totals_label
from factorline.io.events import EVENT_COLUMN_NAMES
from factorline.io.table import Column, Source, open_table
from factorline.schema.numbers import unify_decimal_marks
from factorline.schema.record import normalize_column_name
from factorline.schema.values import format_cell
from factorline.settings import ReaderOptions


@dataclass(frozen=True)
class SideTable:
    ids: list[str]
    columns: dict[str, Column]
    notes: list[str]


def list_id_column_names(role: str, options: ReaderOptions, log_column: str | None = None) -> list[str]:
    return [
        *filter(None, [getattr(options, f"{role}_column"), log_column]),
        EVENT_COLUMN_NAMES[role][0],
        "id",
        *EVENT_COLUMN_NAMES[role][1:],
    ]


def read_side_tables(
    sources: Sequence[Source], role: str, options: ReaderOptions, log_column: str | None = None
) -> SideTable:
    """Merge files by id, oldest first. A later file sets the cells of the columns that it has, and the others stay."""
    tables = [read_side_table(source, role, options, log_column) for source in sources]
    if len(tables) == 1:
        return tables[0]
    row_indices: dict[str, int] = {}
    names: dict[str, str] = {}
    for table in tables:
        for id in table.ids:
            row_indices.setdefault(id, len(row_indices))
        for name in table.columns:
            names.setdefault(normalize_column_name(name), name)

    columns: dict[str, Column] = {}
    for key, name in names.items():
        parts = [
            (table, cells)
            for table in tables
            for header, cells in table.columns.items()
            if normalize_column_name(header) == key
        ]
        column: Column = [None] * len(row_indices)
        for (table, _), cells in zip(parts, unify_decimal_marks([cells for _, cells in parts]), strict=True):
            for id, cell in zip(table.ids, cells, strict=True):
                column[row_indices[id]] = cell
        columns[name] = column
    notes = [note for table in tables for note in table.notes]
    if tables:
        notes.append(f"The {len(tables):,} files of {role}s are merged by id into {len(row_indices):,} rows.")
    return SideTable(list(row_indices), columns, notes)


def read_side_table(source: Source, role: str, options: ReaderOptions, log_column: str | None = None) -> SideTable:
    """`role` is `item` or `user`. A row that is repeated counts once; two different rows for one id are an error."""
    id_names = list_id_column_names(role, options, log_column)
    with open_table(source, options, id_names, f"{role}s") as table:
        id_column = next(iter(find_columns(table, id_names)), None)
        if not id_column:
            raise create_missing_column_error(table, f"{role} id", option=f"--{role}-column")
        attribute_names = [column for column in dict.fromkeys(table.columns) if column != id_column]
        id_cells, *values = table.read_columns([id_column, *attribute_names])
        ids = [format_cell(cell or "") for cell in id_cells]
        rows_by_id: dict[str, int] = {}
        for row, id in enumerate(ids):
            first_row = rows_by_id.setdefault(id, row)
            if first_row != row and id and any(column[first_row] != column[row] for column in values):
                raise InputError(
                    f"{table.name}: the {role} {id[:40]!r} has different rows on {table.locate_row(first_row)} and "
                    f"{table.locate_row(row)}. Keep one."
                )
        notes = [*table.notes, f"{table.name}: {role}s from {id_column!r}."]
        if ids and attribute_names and is_totals_label(ids[-1]) and rows_by_id[ids[-1]] == len(ids) - 1:
            notes.append(f"{table.name}: skipped the row of totals on {table.locate_row(rows_by_id.pop(ids[-1]))}.")
        if "" in rows_by_id:
            notes.append(f"{table.name}: skipped rows with no id (first on {table.locate_row(rows_by_id.pop(''))}).")
    rows = rows_by_id.values()
    columns = {name: [column[row] for row in rows] for name, column in zip(attribute_names, values, strict=True)}
    return SideTable(list(rows_by_id), columns, notes)
