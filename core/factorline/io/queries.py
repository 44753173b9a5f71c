"""Read a recommender's queries from a file: users to recommend for, or pairs to score."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from factorline.errors import InputError
from factorline.io.columns import create_missing_column_error, find_columns
from factorline.io.events import EVENT_COLUMN_NAMES, list_event_column_names
from factorline.io.table import Source, Table, open_table
from factorline.schema.lists import choose_separator, parse_list, split_cell
from factorline.settings import ReaderOptions

Row = dict[str, Any]


class QueryReader:
    """Rows with `user_id`, `history` and `item_id`, where filled in, and whatever else describes the user or item."""

    def __init__(self, table: Table, options: ReaderOptions) -> None:
        item = _find_id_column(table, options, "item")
        history = table.find_column("history")
        user = _find_id_column(table, options, "user") or (None if item else table.find_column("id"))
        if not user and not history and (table.row_count or table.columns):
            raise create_missing_column_error(table, "user", option="--user-column")
        self.are_pairs = bool(item)
        self.notes = table.notes
        self._table = table
        roles = {user: "user_id", history: "history", item: "item_id"}
        event_columns = find_columns(table, filter(None, (options.event_column, options.time_column, options.target)))
        attributes = {name: name for name in table.columns if name not in event_columns and name not in roles.values()}
        self._keys = attributes | {column: role for column, role in roles.items() if column}
        history_cells = table.read_columns([history])[0] if history else []
        self._separator = choose_separator([cell for cell in history_cells if cell and parse_list(cell) is None])

    def read_batches(self, size: int) -> Iterator[list[Row]]:
        """Yield batches of `size` rows. Blank rows are included, so that results line up with the input."""
        row_index = 0
        for columns in self._table.read_batches(list(self._keys), size):
            rows = []
            for cells in zip(*columns, strict=True):
                texts = zip(self._keys.values(), map(_strip_cell, cells), strict=True)
                row: Row = {key: text for key, text in texts if text}
                if "history" in row:
                    row["history"] = self._parse_history(row["history"], row_index)
                rows.append(row)
                row_index += 1
            yield rows

    def _parse_history(self, cell: str, row_index: int) -> list[str]:
        elements = parse_list(cell)
        ids = split_cell(cell, self._separator) if elements is None else elements
        if any(type(id) not in (str, int) for id in ids):
            location = self._table.locate_row(row_index)
            raise InputError(f"{self._table.name}, {location}: write the history's ids as strings.")
        return list(filter(None, (str(id).strip() for id in ids)))


def list_query_column_names(options: ReaderOptions) -> list[str]:
    return [*list_event_column_names(options), "history", "id"]


@contextmanager
def open_queries(source: Source, options: ReaderOptions) -> Iterator[QueryReader]:
    with open_table(source, options, list_query_column_names(options)) as table:
        yield QueryReader(table, options)


def read_item_ids(source: Source, options: ReaderOptions) -> list[str]:
    """The distinct ids in a table's item column, or in a plain list with one id a line."""
    with open_table(source, options, [*_list_id_names(options, "item"), "id"]) as table:
        column = _find_id_column(table, options, "item") or table.find_column("id")
        if column:
            (ids,) = table.read_columns([column])
        elif len(table.columns) > 1:
            raise create_missing_column_error(table, "item", option="--item-column")
        else:
            ids = [*table.columns, *(id for column in table.read_columns(table.columns) for id in column)]
    return list(dict.fromkeys(filter(None, map(_strip_cell, ids))))


def _find_id_column(table: Table, options: ReaderOptions, role: str) -> str | None:
    """Unlike a training file, this one may lack either column, even if the layout names it."""
    return next(iter(find_columns(table, _list_id_names(options, role))), None)


def _list_id_names(options: ReaderOptions, role: str) -> list[str]:
    return [*filter(None, [getattr(options, f"{role}_column")]), *EVENT_COLUMN_NAMES[role]]


def _strip_cell(cell: str | None) -> str:
    return cell.strip() if cell else ""
