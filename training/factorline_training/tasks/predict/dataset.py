"""Read the data files and side tables into one set of columns."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from factorline.arrays import BoolArray, IntArray
from factorline.errors import InputError
from factorline.features.pipeline import SideTableLookup
from factorline.io import events
from factorline.io.columns import create_missing_column_error, is_totals_label
from factorline.io.scan import quote_values
from factorline.io.side_table import read_side_tables
from factorline.io.table import Column, Source, Table, TableHeader, open_table
from factorline.io.values import read_codes
from factorline.schema import numbers
from factorline.schema.columns import CellError, CodedColumn
from factorline.schema.record import normalize_column_name
from factorline.schema.values import format_cell
from factorline.settings import Settings
from factorline_training.context import TrainingContext
from factorline_training.evaluation.data_checks import MIN_OVERWRITES, Overwrites
from factorline_training.progress import ProgressReporter
from factorline_training.tasks.predict.cell_hashes import hash_cells
from factorline_training.tasks.predict.target import is_blank_target

MAX_COLUMN_COUNT = 2000


@dataclass
class TableDataset:
    target: str
    columns: dict[str, CodedColumn]
    """All columns, including the target and the joined columns of the side tables."""
    key_columns: dict[str, str]
    """The columns of the `user` and the `item`, where there are any."""
    side_tables: list[SideTableLookup]
    tables: list[Table]
    source_indices: IntArray
    """Each row's index among the rows of all files."""
    file_row_count: int
    """Rows whose source index is at least this come from feedback."""
    id_column: str | None
    overwrites: Overwrites = field(default_factory=Overwrites)

    @property
    def input_columns(self) -> list[str]:
        side_columns = {name for side_table in self.side_tables for name in side_table.columns}
        return [name for name in self.columns if name not in side_columns and name != self.target]

    def compute_file_indices(self) -> IntArray:
        """Return, for each row, the index of its file in `tables`."""
        return np.arange(len(self.tables)).repeat([table.row_count for table in self.tables])[self.source_indices]

    def keep_rows(self, mask: BoolArray) -> None:
        self.source_indices = self.source_indices[mask]
        for name, cells in self.columns.items():
            self.columns[name] = select_cells(cells, mask)

    def locate_row(self, row: int) -> str:
        row = int(self.source_indices[row])
        for table in self.tables:
            if row < table.row_count:
                break
            row -= table.row_count
        return f"{table.name}, {table.locate_row(row)}"


@contextmanager
def open_dataset(context: TrainingContext) -> Iterator[TableDataset]:
    """Yield the union of all files' columns. The files stay open, so that a CellError gets its line number."""
    settings = context.settings
    with ExitStack() as stack:
        expected_columns = events.list_event_column_names(settings)
        tables = [stack.enter_context(open_table(source, settings, expected_columns)) for source in context.data]
        data = _read_tables(tables, settings, context.progress, has_feedback=context.job.feedback is not None)
        for role in ("user", "item"):
            sources = context.list_table_sources(f"{role}s")
            if sources:
                _join_side_table(data, sources, role, settings, context.progress)
        try:
            yield data
        except CellError as error:
            side_table = next(
                (side_table for side_table in data.side_tables if error.column in side_table.columns), None
            )
            if side_table:
                key = data.columns[side_table.key]
                location = f"The side table's row for {side_table.key} {key.values[key.codes[error.row]]!r}"
            else:
                location = data.locate_row(error.row)
            advice = "" if error.column == data.target else " Correct or clear it, or set the column's type."
            raise InputError(f"{location}: {error}{advice}") from None


def find_target_column(table: Table, name: str | None) -> str:
    if not table.row_count:
        raise InputError(f"{table.name} is empty: it has 0 rows.")
    column = table.find_column(name or "target")
    if not column:
        raise create_missing_column_error(table, "target", [name] if name else [], "--target")
    return column


def select_cells(cells: CodedColumn, rows: BoolArray | IntArray) -> CodedColumn:
    """Return `rows` of `cells`, without the values that they do not use."""
    values, codes = cells
    used_codes = np.bincount(codes[rows] + 1, minlength=len(values) + 1)[1:].nonzero()[0]
    new_codes = np.full(len(values) + 1, -1, dtype=np.int32)
    new_codes[used_codes] = np.arange(len(used_codes))
    return CodedColumn([values[code] for code in used_codes.tolist()], new_codes[codes[rows]])


def get_first_column(table: Table) -> str:
    return next(filter(None, table.columns))


def is_totals_row(first_cells: CodedColumn, row: int, last_rows: IntArray) -> bool:
    """Return whether `row` begins with a word such as `Total` that occurs only in the `last_rows` of files."""
    values, codes = first_cells
    if codes[row] < 0 or not is_totals_label(values[codes[row]]):
        return False
    return bool(np.isin((codes == codes[row]).nonzero()[0], last_rows).all())


def _read_tables(
    tables: list[Table], settings: Settings, progress: ProgressReporter, has_feedback: bool
) -> TableDataset:
    target = find_target_column(tables[-1], settings.target)
    names = [name for name in tables[-1].columns if name]
    for table in reversed(tables[:-1]):
        name_keys = set(map(normalize_column_name, names))
        names += [name for name in table.columns if name and normalize_column_name(name) not in name_keys]
    if len(names) > MAX_COLUMN_COUNT:
        raise InputError(
            f"{tables[-1].name} has {len(names):,} columns, over the limit of {MAX_COLUMN_COUNT:,}. "
            "Put numbers that belong together in one column of lists, or use libFM's format."
        )
    for table in tables:
        find_target_column(table, target)
        table.cache_columns()
        for note in table.notes:
            progress.report_notice(note)
        missing_columns = [name for name in names if not table.find_column(name)]
        if missing_columns:
            progress.report_notice(
                f"{table.name} lacks {quote_values(missing_columns)}, so its rows have blanks there."
            )

    columns = {name: _read_column(tables, name) for name in names}
    header = TableHeader(tables[-1].name, names)
    key_columns = {role: name for role in ("user", "item") if (name := events.find_column(header, settings, role))}
    row_count = sum(table.row_count for table in tables)
    file_row_count = row_count - tables[-1].row_count if has_feedback else row_count
    id_column = header.find_column(settings.id_column or "id")
    data = TableDataset(target, columns, key_columns, [], tables, np.arange(row_count), file_row_count, id_column)
    _drop_totals(data, progress)
    if len(tables) > 1 and id_column:
        _replace_rows_by_id(data, data.columns[id_column], progress)
    return data


def _read_column(tables: list[Table], name: str) -> CodedColumn:
    parts = []
    for table in tables:
        column = table.find_column(name)
        parts.append(read_codes(table, column) if column else CodedColumn([], np.full(table.row_count, -1, np.int32)))
    values = numbers.unify_decimal_marks([part.values for part in parts])
    return events.join_codes([CodedColumn(cells, part.codes) for cells, part in zip(values, parts, strict=True)])


def _drop_totals(data: TableDataset, progress: ProgressReporter) -> None:
    """Drop a file's last row if it holds a spreadsheet's totals, which would outweigh all other rows."""
    last_rows = np.cumsum([table.row_count for table in data.tables]) - 1
    columns_by_key = {normalize_column_name(name): cells for name, cells in data.columns.items()}
    totals_rows = [
        row
        for table, row in zip(data.tables, last_rows.tolist(), strict=True)
        if is_totals_row(columns_by_key[normalize_column_name(get_first_column(table))], row, last_rows)
    ]
    if totals_rows:
        progress.report_notice(f"Skipped the row of totals in {'; '.join(map(data.locate_row, totals_rows))}.")
        data.keep_rows(~np.isin(data.source_indices, totals_rows))


def _replace_rows_by_id(data: TableDataset, ids: CodedColumn, progress: ProgressReporter) -> None:
    file_indices = data.compute_file_indices()
    latest_rows = np.zeros(len(ids.values) + 1, dtype=int)
    np.maximum.at(latest_rows, ids.codes, np.arange(len(ids.codes)))
    replacements = latest_rows[ids.codes]
    replaced_mask = (file_indices < file_indices[replacements]) & (ids.codes >= 0)
    replaced_rows = replaced_mask.nonzero()[0]
    if not len(replaced_rows):
        return
    if len(replaced_rows) >= MIN_OVERWRITES:
        _count_overwrites(data, replaced_rows, replacements[replaced_rows], file_indices)
    progress.report_notice(f"{len(replaced_rows):,} rows are replaced by newer ones with the same id.")
    _inherit_cells(data, ids, file_indices)
    data.keep_rows(~replaced_mask)


def _inherit_cells(data: TableDataset, ids: CodedColumn, file_indices: IntArray) -> None:
    """A row takes the cells that it does not set from the latest earlier row with its id, so appending loses none.

    A file sets every column that it has, except a blank target. Feedback sets only the cells that it fills.
    """
    for name, (values, codes) in data.columns.items():
        is_set = np.array([table.find_column(name) is not None for table in data.tables])[file_indices]
        is_set &= (codes >= 0) | (data.source_indices < data.file_row_count)
        if name == data.target:
            is_set &= ~np.array([*map(is_blank_target, values), True])[codes]
        source_rows = np.full(len(ids.values) + 1, -1)
        np.maximum.at(source_rows, ids.codes[is_set], is_set.nonzero()[0])
        source_rows = source_rows[ids.codes]
        inherits_mask = ~is_set & (ids.codes >= 0) & (source_rows >= 0) & (file_indices[source_rows] < file_indices)
        data.columns[name] = CodedColumn(values, np.where(inherits_mask, codes[source_rows], codes))


def _count_overwrites(data: TableDataset, old_rows: IntArray, new_rows: IntArray, file_indices: IntArray) -> None:
    """Two rows' similarity is the fraction of equal cells among the inputs that both have."""
    other_rows = np.random.default_rng(0).permutation(old_rows)
    rows = np.stack((old_rows, other_rows))
    equal_counts = np.zeros(rows.shape)
    filled_counts = np.zeros(rows.shape)
    for name in data.input_columns:
        if name != data.id_column:
            _, hashes = hash_cells(name, data.columns[name])
            filled_mask = (hashes[rows] != 0) & (hashes[new_rows] != 0)
            equal_counts += filled_mask & (hashes[rows] == hashes[new_rows])
            filled_counts += filled_mask
    similarities = np.divide(equal_counts, filled_counts, out=np.ones(rows.shape), where=filled_counts > 0)
    for file_index, table in enumerate(data.tables):
        data.overwrites.add_write(table.name, *similarities[:, file_indices[new_rows] == file_index])


def _join_side_table(
    data: TableDataset, sources: Sequence[Source], role: str, settings: Settings, progress: ProgressReporter
) -> None:
    if role not in data.key_columns:
        raise create_missing_column_error(data.tables[-1], role, option=f"--{role}-column")
    table = read_side_tables(sources, role, settings)
    key = data.columns[data.key_columns[role]]
    existing_keys = set(map(normalize_column_name, data.columns))
    side_columns = {
        f"{role}.{name}" if normalize_column_name(name) in existing_keys else name: cells
        for name, cells in table.columns.items()
        if name
    }
    side_table = SideTableLookup(data.key_columns[role], table.ids, side_columns)
    side_rows = np.array([*(side_table.row_indices.get(format_cell(id), -1) for id in key.values), -1])
    if not (side_rows >= 0).any():
        raise InputError(
            f"The {role}s table has none of the ids in {side_table.key!r}, such as {quote_values(key.values, 3)}."
        )
    for note in table.notes:
        progress.report_notice(note)
    missing_count = np.count_nonzero(side_rows[:-1] < 0)
    if missing_count:
        progress.report_notice(f"The {role}s table lacks {missing_count:,} of the {len(key.values):,} {role}s.")
    data.side_tables.append(side_table)
    data.columns |= {name: _expand_side_column(cells, side_rows, key.codes) for name, cells in side_columns.items()}


def _expand_side_column(cells: Column, side_rows: IntArray, key_codes: IntArray) -> CodedColumn:
    """Return `cells` for each data row. `side_rows` maps each of `key_codes` to its side-table row, or to -1."""
    values_by_key = [(cells[side_row] or "").strip() if side_row >= 0 else "" for side_row in side_rows.tolist()]
    codes_by_value = {value: code for code, value in enumerate(sorted(set(values_by_key) - {""}))}
    return CodedColumn(
        list(codes_by_value),
        np.array([codes_by_value.get(value, -1) for value in values_by_key], dtype=np.int32)[key_codes],
    )
