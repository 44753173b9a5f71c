"""Read the recommend task's log: the user, item, type and time of each event."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.errors import InputError
from factorline.io.columns import create_missing_column_error, find_columns
from factorline.io.table import Source, Table, open_table
from factorline.io.values import read_codes, read_days, read_numbers
from factorline.schema.columns import CodedColumn
from factorline.schema.numbers import coerce_number, infer_decimal_mark, is_missing
from factorline.schema.values import format_cell
from factorline.settings import ReaderOptions

_QUALIFIED_TIME_NAMES = tuple(
    f"{subject}_{suffix}"
    for subject in ("event", "invoice", "order", "purchase", "transaction")
    for suffix in ("timestamp", "datetime", "date", "time")
)
EVENT_COLUMN_NAMES = {
    "user": ("user_id", "user", "customer_id", "customer", "visitor_id", "member_id", "reader_id", "session_id"),
    "item": (
        *("item_id", "item", "product_id", "product", "movie_id", "book_id", "track_id", "sku", "isbn"),
        *("stock_code", "product_code", "item_code", "asin"),
    ),
    "event": ("event", "event_type", "action", "interaction"),
    "time": (
        *("timestamp", "event_time", "datetime", "created_at", "ts", "date", "time"),
        *_QUALIFIED_TIME_NAMES,
        *("ordered_at", "purchased_at"),
    ),
}
"""The conventional names of the columns that an option can name, in order of precedence."""
AMOUNT_NAMES = ("weight", "count")
QUANTITY_NAMES = ("quantity", "qty")
_BASKET_NAMES = (
    "basket",
    "invoice",
    *(
        f"{subject}_{suffix}"
        for subject in ("basket", "order", "invoice", "transaction", "receipt")
        for suffix in ("id", "no", "number")
    ),
)
_RATING_NAMES = ("rating", "stars", "score")
_ROLE_TITLES = {
    "user": "users",
    "item": "items",
    "event": "event types",
    "time": "times",
    "basket": "baskets",
    "quantity": "quantities",
    "amount": "amounts",
    "target": "target",
}
_MAX_BASKET_DAYS = 1.0
"""An event that follows its basket's first event by more than this, such as a refund, keeps its own time."""
_MIN_MATRIX_WIDTH = 5
_MATRIX_SAMPLE_SHAPE = (100, 200)


@dataclass(frozen=True)
class EventLog:
    users: CodedColumn
    items: CodedColumn
    kinds: CodedColumn
    """Types of event, -1 where there is none."""
    baskets: IntArray
    """A code for each combination of a user and a basket id, -1 where there is none."""
    days: FloatArray
    """Equal within a basket. `days`, `quantities`, `amounts` and `targets` are NaN where the file has no value."""
    quantities: FloatArray
    """Units bought, negative for a return."""
    amounts: FloatArray
    targets: FloatArray
    notes: list[str]
    id_columns: dict[str, str]
    """The newest file's column names for `user` and `item`."""
    row_counts: list[int]
    """The number of events from each file."""


@dataclass(frozen=True)
class _EventFile:
    coded_columns: dict[str, CodedColumn]
    number_columns: dict[str, FloatArray]
    """Both are keyed by role."""
    notes: list[str]
    id_columns: dict[str, str]


def list_event_column_names(options: ReaderOptions) -> list[str]:
    configured_names = [*(getattr(options, f"{role}_column") for role in EVENT_COLUMN_NAMES), options.target]
    return [*filter(None, configured_names), *(name for names in EVENT_COLUMN_NAMES.values() for name in names)]


def find_column(table: Table, options: ReaderOptions, role: str) -> str | None:
    """If the configured column is absent, the standard name is tried, as `options` may come from an older file."""
    configured_name = getattr(options, f"{role}_column")
    names = [configured_name, EVENT_COLUMN_NAMES[role][0]] if configured_name else EVENT_COLUMN_NAMES[role]
    matches = find_columns(table, names)
    if configured_name and not matches:
        raise create_missing_column_error(table, role, [configured_name], f"--{role}-column")
    return next(iter(matches), None)


def has_pairs(table: Table, options: ReaderOptions) -> bool:
    return bool(find_column(table, options, "user") and find_column(table, options, "item"))


def find_event_columns(table: Table, options: ReaderOptions) -> dict[str, str | None]:
    """Return the column of `table` for each role, or None."""
    columns = {role: find_column(table, options, role) for role in EVENT_COLUMN_NAMES}
    columns["target"] = table.find_column(options.target) if options.target else None
    for role, names in (("basket", _BASKET_NAMES), ("quantity", QUANTITY_NAMES), ("amount", AMOUNT_NAMES)):
        columns[role] = next((name for name in find_columns(table, names) if name not in columns.values()), None)
    return columns


def is_wide_matrix(table: Table) -> bool:
    """Return whether `table` has an id column followed by number columns whose cells are mostly 0 or blank."""
    max_row_count, max_width = _MATRIX_SAMPLE_SHAPE
    names = list(dict.fromkeys(table.columns))[1:max_width]
    if len(names) < _MIN_MATRIX_WIDTH or not table.row_count:
        return False
    cells = [cell for column in next(table.read_batches(names, max_row_count)) for cell in column]
    numbers = np.array([0.0 if is_missing(cell) else coerce_number(cell, ".") for cell in cells])
    return bool(not np.isnan(numbers).any() and 2 * np.count_nonzero(numbers) < len(numbers))


def create_missing_id_error(table: Table, options: ReaderOptions) -> InputError:
    """Return the error for a `table` that lacks the user column or the item column of a log."""
    if is_wide_matrix(table):
        return InputError(
            f"{table.name} looks like a wide matrix, with a row for each user and a column for each item. The "
            "recommend task reads a long table: unpivot it to one row for each non-zero cell, with the columns "
            "user_id and item_id (pandas: melt). To predict one of its columns instead, pass --target."
        )
    columns = find_event_columns(table, options)
    role = "item" if columns["user"] else "user"
    message = str(create_missing_column_error(table, role, option=f"--{role}-column"))
    if role == "user" and columns["basket"]:
        message += f" To treat each basket as a user, pass --user-column {columns['basket']!r}."
    return InputError(
        f"{message} The recommend task needs a user and an item in each row. To predict a column, pass --target."
    )


def read_events(sources: Sequence[Source], options: ReaderOptions) -> EventLog:
    files = []
    for source in sources:
        with open_table(source, options, list_event_column_names(options)) as table:
            files.append(_read_file(table, options.model_copy(update=table.dialect)))
    coded = {role: join_codes([file.coded_columns[role] for file in files]) for role in files[0].coded_columns}
    numbers = {role: np.concatenate([file.number_columns[role] for file in files]) for role in files[0].number_columns}
    baskets = _encode_baskets(coded["user"], coded["basket"])
    return EventLog(
        users=coded["user"],
        items=coded["item"],
        kinds=coded["event"],
        baskets=baskets,
        days=_align_basket_days(numbers["time"], baskets),
        quantities=numbers["quantity"],
        amounts=numbers["amount"],
        targets=numbers["target"],
        notes=[note for file in files for note in file.notes],
        id_columns=files[-1].id_columns,
        row_counts=[len(file.number_columns["time"]) for file in files],
    )


def _read_file(table: Table, options: ReaderOptions) -> _EventFile:
    if not table.row_count:
        raise InputError(f"{table.name} is empty: it has 0 rows.")
    columns = {role: name for role, name in find_event_columns(table, options).items() if name}
    if "user" not in columns or "item" not in columns:
        raise create_missing_id_error(table, options)

    no_codes = CodedColumn([], np.full(table.row_count, -1, dtype=np.int32))
    coded = {
        role: _normalize_ids(read_codes(table, columns[role])) if role in columns else no_codes
        for role in ("user", "item", "event", "basket")
    }
    no_numbers = np.full(table.row_count, np.nan)
    numbers = {
        role: read_numbers(table, columns[role]) if role in columns else no_numbers for role in ("amount", "target")
    }
    notes = list(table.notes)
    numbers["quantity"] = _read_quantities(table, columns["quantity"], notes) if "quantity" in columns else no_numbers
    numbers["time"] = read_days(table, columns["time"], options.time_format) if "time" in columns else no_numbers
    is_negative = numbers["amount"] < 0
    if is_negative.any():
        raise InputError(
            f"{table.name}, {table.locate_row(int(is_negative.argmax()))}: {columns['amount']!r} is negative. "
            "Use 0 or more. If negative values are returns, name the column 'quantity'."
        )

    notes.append(_describe_columns(table, columns))
    has_ids = (coded["user"].codes >= 0) & (coded["item"].codes >= 0)
    if not has_ids.all():
        problem = f"{np.count_nonzero(~has_ids):,} of {table.row_count:,} rows with no user or no item"
        problem += f" (first on {table.locate_row(int(has_ids.argmin()))})"
        if not has_ids.any():
            raise InputError(f"{table.name} has {problem}. Check --user-column and --item-column.")
        notes.append(f"{table.name}: skipped {problem}.")
        coded = {role: CodedColumn(column.values, column.codes[has_ids]) for role, column in coded.items()}
        numbers = {role: column[has_ids] for role, column in numbers.items()}
    return _EventFile(coded, numbers, notes, {role: columns[role] for role in ("user", "item")})


def _read_quantities(table: Table, column: str, notes: list[str]) -> FloatArray:
    """A cell such as "2 kg" counts as blank and adds to `notes`, since a log is usable without quantities."""
    try:
        return read_numbers(table, column)
    except InputError as error:
        notes.append(f"{error} Until then, a quantity that is not a number counts as blank.")
    values, codes = read_codes(table, column)
    decimal_mark = infer_decimal_mark(values)
    return np.array([*(coerce_number(value, decimal_mark) for value in values), np.nan])[codes]


def _describe_columns(table: Table, columns: dict[str, str]) -> str:
    """Return a note that lists `columns`, which are keyed by role, and the unused columns of `table`."""
    uses = "; ".join(f"{title} from {columns[role]!r}" for role, title in _ROLE_TITLES.items() if role in columns)
    note = f"{table.name}: {uses}."
    unused_names = [name for name in table.columns if name not in columns.values()]
    if unused_names:
        note += f" Not used: {', '.join(map(repr, unused_names[:20]))}."
    rating_names = find_columns(table, _RATING_NAMES)
    if rating_names:
        note += (
            f" Every row counts as a choice, whatever its {rating_names[0]!r}: leave out the rows that were dislikes."
        )
    return note


def _normalize_ids(column: CodedColumn) -> CodedColumn:
    """Return `column` with ids such as `7.0` merged into `7`."""
    ids = list(map(format_cell, column.values))
    return column if ids == column.values else _merge_columns([CodedColumn(ids, column.codes)])


def _encode_baskets(users: CodedColumn, basket_ids: CodedColumn) -> IntArray:
    """Return the `baskets` of an `EventLog`. Placeholders such as `0` and `none` are not basket ids."""
    is_basket_id = np.array([*(id != "0" and not is_missing(id) for id in basket_ids.values), False])
    has_basket = is_basket_id[basket_ids.codes]
    keys = users.codes[has_basket].astype(np.int64) * len(basket_ids.values) + basket_ids.codes[has_basket]
    baskets = np.full(len(has_basket), -1, dtype=np.int32)
    baskets[has_basket] = np.unique(keys, return_inverse=True)[1]
    return baskets


def _align_basket_days(days: FloatArray, baskets: IntArray) -> FloatArray:
    """Return `days` with the events of each basket at its earliest time, so that they have no order."""
    has_basket = baskets >= 0
    if not has_basket.any():
        return days
    first_days = np.full(baskets.max() + 2, np.nan)  # The last entry is for events without a basket.
    np.fmin.at(first_days, baskets[has_basket], days[has_basket])
    basket_days = first_days[baskets]
    return np.where(has_basket & ~(days - basket_days > _MAX_BASKET_DAYS), basket_days, days)


def recode_column(column: CodedColumn, codes_by_value: dict[str, int]) -> IntArray:
    """Return the codes of `column` according to `codes_by_value`, to which missing values are added."""
    new_codes = [codes_by_value.setdefault(value, len(codes_by_value)) for value in column.values]
    return np.array([*new_codes, -1], dtype=np.int32)[column.codes]


def join_codes(columns: list[CodedColumn]) -> CodedColumn:
    """Concatenate `columns` into one."""
    return columns[0] if len(columns) == 1 else _merge_columns(columns)


def _merge_columns(columns: list[CodedColumn]) -> CodedColumn:
    values = sorted({value for column in columns for value in column.values})
    codes_by_value = {value: code for code, value in enumerate(values)}
    return CodedColumn(values, np.concatenate([recode_column(column, codes_by_value) for column in columns]))
