"""What a catalogue edit says about an item. Serving and training read an entry the same way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

import numpy as np
import orjson

from factorline.arrays import IntArray
from factorline.artifacts.stored_keys import stored_as
from factorline.errors import InputError
from factorline.schema.numbers import parse_number
from factorline.schema.record import Column, normalize_column_name

Columns = Mapping[str, Column]
_NAME_COLUMN_KEYS = ("name", "title", "itemname", "productname", "headline")
_MAX_NAME_LENGTH = 200


def find_name_column(columns: Iterable[str]) -> str | None:
    columns_by_key = {normalize_column_name(column): column for column in columns}
    return next((columns_by_key[key] for key in _NAME_COLUMN_KEYS if key in columns_by_key), None)


def find_description_column(columns: Columns) -> str | None:
    """Return the column called description, or else the first text column other than the name's."""
    for name in columns:
        if normalize_column_name(name) == "description":
            return name
    name_column = find_name_column(columns)
    return next((name for name, column in columns.items() if column.type == "text" and name != name_column), None)


class EntrySchema:
    """Maps an entry's fields to the item table's columns. `name` and `description` are aliases of two of those."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._cell_columns = columns.keys() - {"id", "hidden"}
        self.name_column = find_name_column(columns) or "name"
        self.description_column = find_description_column(columns) or "description"
        self._fields_by_key = {normalize_column_name(column): column for column in columns} | {
            "id": "id",
            "itemid": "id",
            "hidden": "hidden",
            "name": self.name_column,
            "description": self.description_column,
        }

    def normalize_entry(self, entry: Mapping[str, Any], lenient: bool = False) -> dict[str, Any]:
        """Validate `entry`, and return it with the columns' names. With `lenient`, invalid fields are dropped."""
        normalized = {}
        for key, value in entry.items():
            field = self._fields_by_key.get(normalize_column_name(key))
            error = self._find_error(field, value)
            if not error:
                normalized[field or key] = value
            elif not lenient:
                raise InputError(f"{key[:80]!r} {error}.")
        return normalized

    def select_cells(self, normalized_entry: Mapping[str, Any]) -> dict[str, Any]:
        """Return the fields of `normalized_entry` that are attribute columns."""
        return {field: value for field, value in normalized_entry.items() if field in self._cell_columns}

    def _find_error(self, field: str | None, value: Any) -> str | None:
        if field is None:
            return f"is no field of an item. The fields are: {', '.join(dict.fromkeys(self._fields_by_key.values()))}"
        if value is None:
            return None
        if field == "hidden":
            return None if isinstance(value, bool) else "must be true or false"
        if field != "id" and field in self._columns and self._columns[field].type == "number":
            try:
                parse_number(value, self._columns[field].decimal_mark)
            except ValueError:
                return "must be a number"
        elif field in (self.name_column, self.description_column) and not isinstance(value, str):
            return "must be a string"
        return None


def compute_fingerprint(item_id: str, cells: Mapping[str, Any]) -> str:
    return blake2b(orjson.dumps([item_id, cells], option=orjson.OPT_SORT_KEYS), digest_size=8).hexdigest()


@dataclass(frozen=True)
class ItemNames:
    """The names as concatenated UTF-8. It is memory-mapped, and takes no memory until the catalogue is listed."""

    text: IntArray
    offsets: IntArray = stored_as("bounds")
    edit_fingerprints: list[str] = stored_as("learned")
    """Of the edits that the version was trained with."""

    @classmethod
    def from_names(cls, names: Iterable[str], edit_fingerprints: list[str]) -> Self:
        encoded_names = [name.strip()[:_MAX_NAME_LENGTH].encode(errors="replace") for name in names]
        text = np.frombuffer(b"".join(encoded_names) + b"\0", np.uint8)
        return cls(text, np.cumsum([0, *map(len, encoded_names)]), edit_fingerprints)

    def get_name(self, item: int) -> str:
        """Return an empty string if `item` has no stored name."""
        if item + 1 >= len(self.offsets):
            return ""
        return self.text[self.offsets[item] : self.offsets[item + 1]].tobytes().decode()
