"""Feedback for a `predict` model: one more row of the table, with its target."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from factorline.errors import InputError
from factorline.features.featurizers import NumberFeaturizer, TextFeaturizer
from factorline.io.columns import find_columns
from factorline.io.events import EVENT_COLUMN_NAMES
from factorline.io.scan import quote_values
from factorline.schema import values
from factorline.schema.columns import CellError
from factorline.schema.numbers import coerce_number, is_missing, parse_number
from factorline.schema.timestamps import parse_timestamp
from factorline.subjects import SubjectHasher, SubjectKind
from factorline_service.db.feedback import FeedbackExample
from factorline_service.feedback.validator import (
    FeedbackValidator,
    Row,
    ValidatedExample,
    build_header,
    describe_unused_columns,
    get_reader_options,
    read_identifier,
    read_scalar,
)

if TYPE_CHECKING:
    from factorline.tasks.predict.predictor import Predictor

_BATCH_SIZE = 1024
_BOOLEAN_VALUES = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}
_PARSERS: dict[str, Callable[[Any], object]] = {
    "number": parse_number,
    "date": parse_timestamp,
    "vector": values.parse_vector,
    "sparse": values.parse_sparse_pairs,
}


class _ColumnRoles(NamedTuple):
    keys_by_column: dict[str, str]
    """The row's key for each of the model's columns that it has."""
    target_key: str | None
    notes: list[str]


class RowValidator(FeedbackValidator):
    """Validates rows by scoring them: a row that the model can score has the types that its training expects."""

    def __init__(self, model: "Predictor") -> None:
        self._model = model
        self._target = model.target
        joined_columns = {name for side_table in model.features.side_tables for name in side_table.columns}
        self._columns = [name for name in model.report["training"]["columns"] if name not in joined_columns]
        self._decimal_marks = {}
        self._text_columns = set()
        for featurizer in model.features.featurizers:
            if isinstance(featurizer, NumberFeaturizer):
                self._decimal_marks[featurizer.column] = featurizer.decimal_mark
            elif isinstance(featurizer, TextFeaturizer):
                self._text_columns.add(featurizer.column)

        # A column that the version ignores, perhaps because it was blank, is still parsed as a type that the user set.
        header = build_header(self._columns)
        self._parsers = {}
        for name, column_type in (model.settings.get("column_types") or {}).items():
            column = header.find_column(name)
            if column_type in _PARSERS and column not in model.columns:
                self._parsers[column] = _PARSERS[column_type]

        options = get_reader_options(model.settings)
        user_columns = find_columns(
            header, [options.user_column] if options.user_column else EVENT_COLUMN_NAMES["user"]
        )
        self._subject_columns: dict[SubjectKind, str | None] = {
            "user": next(iter(user_columns), None),
            "document": header.find_column(options.id_column or "id"),
        }
        self._hasher = SubjectHasher.from_settings(model.settings)
        self._roles_by_keys: dict[tuple[str, ...], _ColumnRoles] = {}
        self._pending_rows: list[dict[str, Any]] = []

    def validate_row(self, row: Row) -> ValidatedExample:
        keys = tuple(row)
        keys_by_column, target_key, notes = self._roles_by_keys.get(keys) or self._find_roles(keys)
        if target_key is None or row[target_key] is None or not str(row[target_key]).strip():
            raise InputError(f"It has no value for the target, {self._target.column!r}.")
        cells = {name: row[key] for name, key in keys_by_column.items() if not self._is_blank(name, row[key])}
        if cells.keys().isdisjoint(self._model.columns):
            raise InputError(
                f"It has none of the model's columns, which are {quote_values(list(self._model.columns), 30)}."
            )
        # Strings in text columns are always valid, and they are the most expensive cells to score.
        self._pending_rows.append(
            {name: value for name, value in cells.items() if name not in self._text_columns or type(value) is not str}
        )
        stored_row = {name: self._normalize_cell(name, value) for name, value in cells.items()}
        stored_row[self._target.column] = self._parse_target(row, target_key)
        return ValidatedExample(FeedbackExample(stored_row, self._hash_subjects(stored_row)), notes)

    def find_batch_error(self) -> tuple[int, InputError] | None:
        for start in range(0, len(self._pending_rows), _BATCH_SIZE):
            try:
                self._model.predict_records(self._pending_rows[start : start + _BATCH_SIZE], {})
            except CellError as error:
                return start + error.row, error
        return None

    def _find_roles(self, keys: tuple[str, ...]) -> _ColumnRoles:
        header = build_header(keys)
        keys_by_column = {}
        for name in self._columns:
            key = header.find_column(name)
            if key and name != self._target.column:
                keys_by_column[name] = key
        target_key = header.find_column(self._target.column)
        if not target_key and "target" not in keys_by_column:
            target_key = header.find_column("target")
        notes = describe_unused_columns(keys, [*keys_by_column.values(), target_key])
        return self._roles_by_keys.setdefault(keys, _ColumnRoles(keys_by_column, target_key, notes))

    def _hash_subjects(self, stored_row: Row) -> list[str]:
        subject_hashes = []
        for kind, column in self._subject_columns.items():
            subject_id = read_identifier(stored_row, column) if column in stored_row else ""
            if subject_id:
                subject_hashes.append(self._hasher.compute_hashes(kind, subject_id)[0])
        return subject_hashes

    def _is_blank(self, name: str, value: Any) -> bool:
        return is_missing(value) and (name in self._decimal_marks or not isinstance(value, str))

    def _normalize_cell(self, name: str, value: Any) -> Any:
        """Return the value to store. Numbers are parsed, since the next training's decimal mark is not known yet."""
        try:
            if name in self._parsers:
                self._parsers[name](value)
            if name in self._decimal_marks:
                return parse_number(value, self._decimal_marks[name])
            if isinstance(value, dict) and self._model.columns.get(name) == "sparse":
                return " ".join(f"{index}:{number}" for index, number in value.items())
            if isinstance(value, bool):
                return str(value).lower()
            return value if isinstance(value, str | list | dict) else values.format_cell(value)
        except ValueError as error:
            raise CellError(len(self._pending_rows) - 1, name, value, error) from None

    def _parse_target(self, row: Row, target_key: str) -> str | float:
        text = (
            str(row[target_key]).lower() if isinstance(row[target_key], bool) else read_scalar(row, target_key).strip()
        )
        if self._target.classes:
            class_index = self._target.find_class(text)
            if class_index is None:
                raise InputError(
                    f"The target {target_key!r} must be one of {quote_values(self._target.classes, 30)}. "
                    "To add a class, train with a file that has it."
                )
            return self._target.classes[class_index]
        number = coerce_number(text, ".")
        binary_values = self._target.binary_values
        if not binary_values:
            if is_missing(number):
                raise InputError(f"The target {target_key!r} must be a number.")
            return number
        normalized_text = text.casefold() if is_missing(number) else f"{number:.17g}"
        if normalized_text in binary_values:
            return normalized_text
        if normalized_text in _BOOLEAN_VALUES and (self._target.signed or isinstance(row[target_key], bool)):
            return str(binary_values[_BOOLEAN_VALUES[normalized_text]])
        if self._target.others_are_no and not is_missing(text):
            return text
        raise InputError(f"The target {target_key!r} must be {binary_values[0]!r} or {binary_values[1]!r}.")
