"""Feedback for a `label` model: a document with all its labels, or with some that are accepted or rejected."""

from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from factorline.errors import InputError
from factorline.io.columns import DocumentColumns, find_document_columns, find_labels_column
from factorline.io.labels import LabelIdResolver
from factorline.io.scan import quote_values
from factorline.io.table import TableHeader
from factorline.schema.label_entry import LabelEntry
from factorline.schema.lists import choose_separator, parse_list, split_cell
from factorline.subjects import hash_subject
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
from factorline_service.limits import MAX_ID_CHARACTERS, MAX_TEXT_CHARACTERS

_PARTIAL_LABEL_FIELDS = ("accepted", "rejected")
_label_ids_cache: WeakKeyDictionary[Any, LabelIdResolver] = WeakKeyDictionary()
"""Resolvers are expensive to build, and are valid until the next version or catalogue edit."""


class _ColumnRoles(NamedTuple):
    columns: DocumentColumns
    sources: dict[str, str]
    """The key of each of `labels`, `accepted` and `rejected` that the row has."""
    notes: list[str]


class DocumentValidator(FeedbackValidator):
    """Labels are stored by id, so that renaming one later does not change what the feedback says."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._options = get_reader_options(model.settings)
        self._roles: dict[tuple[str, ...], _ColumnRoles] = {}

    @cached_property
    def _label_ids(self) -> LabelIdResolver:
        """Built lazily: feedback that lists its labels by id does not need it."""
        resolver = _label_ids_cache.get(self._model)
        if resolver is None:
            entries = [
                LabelEntry(entry["id"], entry["name"], tuple(entry["synonyms"])) for entry in self._model.entries()
            ]
            resolver = LabelIdResolver(entries)
            _label_ids_cache[self._model] = resolver
        return resolver

    def validate_row(self, row: Row) -> ValidatedExample:
        keys = tuple(key for key, value in row.items() if value is not None)
        columns, sources, column_notes = self._roles.get(keys) or self._find_roles(keys)
        text = "\n".join(filter(None, (read_scalar(row, column) for column in columns.texts)))
        if not text.strip():
            raise InputError("Its text is empty.")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(f"Its text is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
        lists = {role: self._parse_labels(row[column], column) for role, column in sources.items()}
        is_negative = "labels" in sources and row[sources["labels"]] in ([], "[]")
        if not any(lists.values()) and not is_negative:
            raise InputError(
                "It names no label. To say that labels do not apply, list them under `rejected`. "
                "To say that none does, give an empty list as `labels`."
            )
        conflicting_labels = sorted(set(lists.get("accepted", ())) & set(lists.get("rejected", ())))
        if conflicting_labels:
            raise InputError(f"It has {quote_values(conflicting_labels)} under both `accepted` and `rejected`.")
        if "labels" not in lists:
            lists = {field: lists.get(field, []) for field in _PARTIAL_LABEL_FIELDS}
        fields = {name: row[name] for name in columns.features} | {
            name: read_scalar(row, name) for name in self._list_text_fields(columns, keys)
        }
        self._model.list_ignored([{**fields, "text": text}])  # Raises for a feature value of the wrong type.
        id = read_identifier(row, columns.id)
        subject_hashes = [hash_subject("text", text), *([hash_subject("document", id)] if id else [])]
        unknown_labels = (label for labels in lists.values() for label in labels if label not in self._model.positions)
        notes = [
            f"The label {label[:80]!r} is new to the model."
            for label in unknown_labels
            if not self._label_ids.contains_value(label)
        ]
        return ValidatedExample(
            FeedbackExample({"id": id or None, **fields, "text": text, **lists}, subject_hashes), notes + column_notes
        )

    def _find_roles(self, keys: tuple[str, ...]) -> _ColumnRoles:
        header = build_header(keys)
        sources = self._find_label_columns(header)
        try:
            columns = find_document_columns(header, self._options, sources.get("labels"))
        except InputError:
            raise InputError(f"It has no `text`. Its fields are {quote_values(keys, 30) or 'none'}.") from None
        used_keys = [*columns.names, *self._list_text_fields(columns, keys), *sources.values()]
        return self._roles.setdefault(keys, _ColumnRoles(columns, sources, describe_unused_columns(keys, used_keys)))

    def _list_text_fields(self, columns: DocumentColumns, keys: tuple[str, ...]) -> list[str]:
        """Return those of `keys` that name one of the model's text fields. They are stored beside the joined `text`."""
        model_fields = self._model.schema.select_fields({key: key for key in keys})
        return [key for key in model_fields.values() if key not in columns.features and key.lower() != "text"]

    def _find_label_columns(self, keys: TableHeader) -> dict[str, str]:
        partial_label_columns = {}
        for field in _PARTIAL_LABEL_FIELDS:
            column = keys.find_column(field)
            if column:
                partial_label_columns[field] = column
        if partial_label_columns:
            if keys.find_column("labels") or keys.find_column(self._options.labels_column or "labels"):
                raise InputError("Give either all its `labels`, or `accepted` and `rejected` ones, but not both.")
            return partial_label_columns
        try:
            return {"labels": find_labels_column(keys, self._options)}
        except InputError:
            raise InputError("Give its `labels`, or `accepted` and `rejected` ones.") from None

    def _parse_labels(self, cell: Any, column: str) -> list[str]:
        if isinstance(cell, str):
            raw_labels = parse_list(cell.strip())
        elif isinstance(cell, list):
            raw_labels = cell
        else:
            raw_labels = [cell]
        if raw_labels is None:
            known_labels = self._label_ids.known_values
            raw_labels = list(
                split_cell(cell, self._options.label_separator or choose_separator([cell], known_labels), known_labels)
            )
        if any(isinstance(label, list | dict) or len(str(label)) > MAX_ID_CHARACTERS for label in raw_labels):
            raise InputError(
                f'{column!r} must be a plain list, such as ["python", "sql"], '
                f"of labels with up to {MAX_ID_CHARACTERS:,} characters."
            )
        ids = (str(label) if label in self._model.positions else self._label_ids[label] for label in raw_labels)
        return list(dict.fromkeys(filter(None, ids)))
