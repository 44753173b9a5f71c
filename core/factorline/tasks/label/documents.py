"""The documents of a label request: a text, or a row with the columns of the training file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple, Self

from factorline.artifacts.directory import VersionDirectory
from factorline.errors import InputError
from factorline.schema.markup import strip_markup
from factorline.schema.numbers import is_missing
from factorline.schema.record import Record, normalize_column_name

Document = str | Mapping[str, Any]

TEXT_KEY = "text"
"""The key of a document's joined text."""
_COMPONENT = "document-schema"


class Documents(NamedTuple):
    """Documents as a scorer takes them."""

    texts: Sequence[str]
    """Each document's text fields, joined by line breaks."""
    records: Sequence[Record] | None = None
    """Each document's separate text fields and feature values. None is equivalent to empty records."""

    def select_rows(self, rows: Sequence[int]) -> "Documents":
        """Return the documents with the indices `rows`."""
        records = None if self.records is None else [self.records[row] for row in rows]
        return Documents([self.texts[row] for row in rows], records)

    def strip_markup(self, text_columns: Sequence[str]) -> "Documents":
        """Return the documents with any HTML in `texts`, and in the `text_columns` of `records`, read as text."""
        texts = list(map(strip_markup, self.texts))
        if self.records is None:
            return Documents(texts)
        records = list(self.records)
        for row, record in enumerate(records):
            if texts[row] is not self.texts[row]:
                records[row] = record | {name: strip_markup(record[name]) for name in text_columns if record.get(name)}
        return Documents(texts, records)


@dataclass(frozen=True)
class DocumentSchema:
    """The input columns of a labeller, in the spelling of its training files."""

    text_columns: list[str]
    feature_columns: list[str]

    @classmethod
    def load(cls, version: VersionDirectory, settings: Mapping[str, Any]) -> Self:
        """Read the schema of `version`. If it stores none, the text columns are those of its `settings`."""
        if version.has_component(_COMPONENT):
            return version.read_component(_COMPONENT, cls)
        return cls(list(settings.get("text_columns") or [TEXT_KEY]), [])

    def save(self, version: VersionDirectory) -> None:
        version.write_component(_COMPONENT, self)

    @cached_property
    def field_names(self) -> list[str]:
        """All input columns, or an empty list if one text column is the only input."""
        names = [*self.text_columns, *self.feature_columns]
        return names if len(names) > 1 else []

    def select_fields(self, row: Mapping[str, Any]) -> Record:
        """Return the values of `row` whose keys name one of `field_names`, under those names."""
        pairs = ((self._find_column(key), value) for key, value in row.items())
        return {name: value for name, value in pairs if name in self.field_names}

    def find_text_field(self, text: str, record: Record, offset: int) -> str | None:
        """Return the text column of `record` that holds `text[offset]`, or None unless `text` joins them all."""
        fields = {name: record[name] for name in self.text_columns if record.get(name)}
        if len(self.text_columns) < 2 or sum(map(len, fields.values())) + len(fields) - 1 != len(text):
            return None
        end_offsets = accumulate(len(value) + 1 for value in fields.values())
        return next(name for name, end in zip(fields, end_offsets, strict=True) if offset < end)

    def parse_documents(
        self, documents: Iterable[Document], ignored: dict[str, None]
    ) -> tuple[list[str | None], Documents]:
        """Return the ids and the contents of `documents`. Each unused key adds a message to the ordered set `ignored`.

        Raises:
            InputError: A document has no text where the model has no other input, or a text of the wrong type.
        """
        if hasattr(documents, "columns"):  # Iterating over a data frame would label its column names.
            raise InputError("Pass the data frame's text column, or its rows as dictionaries, not the frame itself.")
        ids: list[str | None] = []
        texts: list[str] = []
        records: list[Record] = []
        for number, document in enumerate(documents, 1):
            document_id = None
            record: Record = {}
            if isinstance(document, str):
                text = document
            elif hasattr(document, "get"):
                document_id = document.get("id")
                text = document.get(TEXT_KEY)  # type: ignore[assignment]
                if not isinstance(text, str) or len(document) > 1 + ("id" in document):
                    text, record = self._parse_row(document, number, ignored)
            else:
                raise self._create_missing_text_error(number)
            ids.append(None if document_id is None else str(document_id))
            texts.append(text)
            records.append(record)
        return ids, Documents(texts, records if self.field_names else None)

    def _parse_row(self, row: Mapping[str, Any], number: int, ignored: dict[str, None]) -> tuple[str, Record]:
        """Return the joined text and the record of `row`, which is document `number` of its request."""
        record: Record = {}
        for key, value in row.items():
            name = self._find_column(key)
            if name is not None:
                record[name] = value
            elif key != "id":
                ignored[f"column {str(key)[:80]!r}"] = None

        text_names = [name for name in dict.fromkeys([*self.text_columns, self._text_name]) if name in record]
        if not self.field_names and not any(isinstance(record[name], str) for name in text_names):
            raise self._create_missing_text_error(number)
        for name in text_names:
            record[name] = _parse_text(record[name], name, number)

        # Unless `text` is itself one of the fields, it replaces their concatenation.
        if self._text_name not in self.text_columns and record.get(self._text_name):
            if len(self.text_columns) == 1 and record.get(self.text_columns[0]):
                ignored[f"column {self.text_columns[0]!r}"] = None
            return record.pop(self._text_name), record
        return "\n".join(filter(None, map(record.get, self.text_columns))), record

    def _find_column(self, key: Any) -> str | None:
        return self._names_by_key.get(key) or self._names_by_key.get(normalize_column_name(str(key)))

    def _create_missing_text_error(self, number: int) -> InputError:
        keys = " or ".join(map(repr, dict.fromkeys([self._text_name, *self.text_columns])))
        return InputError(f"Document {number} has no text: pass a string or a dictionary with {keys}.")

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        names = [TEXT_KEY, *self.text_columns, *self.feature_columns]
        return {normalize_column_name(name): name for name in names}

    @cached_property
    def _text_name(self) -> str:
        """`TEXT_KEY`, or the training file's spelling of it."""
        return self._names_by_key[TEXT_KEY]


def _parse_text(value: Any, column: str, number: int) -> str:
    """Return `value`, the text field `column` of document `number`, as a file would hold it."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value).removesuffix(".0")
    raise InputError(f"Document {number}: {column!r} must be a string or a number, not {type(value).__name__}.")
