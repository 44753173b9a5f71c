"""A schema names and types the columns of a table. A record is one row, keyed by the schema's column names."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from factorline.errors import InputError
from factorline.schema.lists import NO_SEPARATOR, parse_list, split_cell
from factorline.schema.values import flatten_value

Record = dict[str, Any]
"""Unparsed values by column name: strings from a file, or JSON values from a request. A missing key is a blank."""

MULTI_VALUED_TYPES = ("set", "vector", "sparse")
_MAX_COMPOSED_LENGTH = 200


def normalize_column_name(name: str) -> str:
    """Return a key that is equal for `Document ID`, `document-id`, `documentId` and `document_id`."""
    return "".join(name.casefold().replace("_", "").replace("-", "").split())


@dataclass(frozen=True)
class Column:
    """A column's type, and how its values are written."""

    type: str
    """One of `factorline.settings.ColumnType`."""
    separator: str = NO_SEPARATOR
    """The delimiter between the members of a set."""
    decimal_mark: str = "."
    date_formats: tuple[str, ...] = ()

    def parse_members(self, value: Any) -> list[str]:
        """Return the case-folded scalars of `value`. A string is split only in a multi-valued column."""
        if isinstance(value, str) and self.type in MULTI_VALUED_TYPES:
            elements = parse_list(value.strip())
            value = split_cell(value, self.separator) if elements is None else elements
        members = (" ".join(_compose_unicode(scalar).casefold().split()) for scalar in flatten_value(value))
        return [member for member in members if member]


@dataclass(frozen=True)
class Schema:
    """The columns of a table, by name."""

    columns: dict[str, Column]

    def find_column(self, name: Any) -> str | None:
        """Return the column that `name` refers to, ignoring letter case, spaces, hyphens and underscores."""
        if name in self.columns:
            return str(name)
        return self._names_by_key.get(normalize_column_name(str(name)))

    def list_columns(self, column_type: str) -> list[str]:
        """Return the names of the columns of `column_type`, in order."""
        return [name for name, column in self.columns.items() if column.type == column_type]

    def create_record(self, row: Mapping[str, Any], ignored: dict[str, None]) -> Record:
        """Return `row` with the schema's column names. Each other key adds a message to the ordered set `ignored`."""
        if not isinstance(row, Mapping):
            raise InputError(f"A row maps column names to values, and {str(row)[:40]!r} does not. Pass a list of rows.")
        record = {}
        columns = self.columns
        for key, value in row.items():
            name = key if key in columns else self.find_column(key)
            if name is None:
                ignored[f"column {str(key)[:80]!r}"] = None
            else:
                record[name] = value
        return record

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        return {normalize_column_name(name): name for name in self.columns}


def _compose_unicode(value: str) -> str:
    """Apply NFKC to a short `value`. A long one is text, whose tokens are normalised one by one."""
    return unicodedata.normalize("NFKC", value) if len(value) <= _MAX_COMPOSED_LENGTH else value
