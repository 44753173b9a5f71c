"""An inverted index of the items' attributes, for filters and for `max_per`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.errors import InputError
from factorline.schema.numbers import coerce_number
from factorline.schema.record import Schema


def hash_value(column: str, value: str) -> int:
    digest = blake2b(f"{column}\t{value}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class ColumnValues(NamedTuple):
    """One entry for each value that an item has in a column, sorted by item. A blank cell has none."""

    items: IntArray
    keys: IntArray
    """Equal for equal values."""

    def list_keys(self, item: int) -> set[int]:
        return set(self.keys[self.items.searchsorted(item) : self.items.searchsorted(item, "right")].tolist())


class EditedColumn(NamedTuple):
    """The live edits of one column."""

    items: IntArray
    """The sorted items whose value was edited."""
    schema: Schema
    """Restricted to this column."""
    filters: "FilterIndex"
    """An index of the new values. Its items are indices into `items`."""


@dataclass(frozen=True)
class FilterIndex:
    keys: IntArray
    """The sorted `hash_value` of each value of each item."""
    items: IntArray
    """The item of each key."""
    numbers: FloatArray
    """Number columns by items."""
    columns: IntArray | None = None
    """The column of each key, as an index into the schema's. It is optional, and only `max_per` reads it."""

    def has_key(self, key: int) -> bool:
        return bool(self.keys.searchsorted(key) < self.keys.searchsorted(key, "right"))

    def get_column_values(self, schema: Schema, name: str) -> ColumnValues:
        """Return the values of the column `name` of `schema`. They are cached."""
        if name not in self._values_by_column:
            self._values_by_column[name] = self._collect_column_values(schema, name)
        return self._values_by_column[name]

    @cached_property
    def _values_by_column(self) -> dict[str, ColumnValues]:
        return {}

    def _collect_column_values(self, schema: Schema, name: str) -> ColumnValues:
        number_columns = schema.list_columns("number")
        if name in number_columns:
            numbers = self.numbers[number_columns.index(name)]
            items = (~np.isnan(numbers)).nonzero()[0]
            return ColumnValues(items, (numbers[items] + 0.0).view(np.int64))  # The sum turns -0.0 into 0.0.
        if self.columns is not None:
            entries = (self.columns == list(schema.columns).index(name)).nonzero()[0]
        elif len(schema.columns) == len(number_columns) + 1:
            entries = np.arange(len(self.keys))
        else:
            raise InputError(f"This version has no index of values by column. Retrain to use max_per on {name!r}.")
        entries = entries[self.items[entries].argsort(kind="stable")]
        return ColumnValues(self.items[entries].astype(np.int64), self.keys[entries])

    def match_column(self, schema: Schema, name: str, condition: Any) -> IntArray:
        """Return the sorted items whose value in the column `name` of `schema` meets `condition`."""
        if schema.columns[name].type == "number":
            return self._match_numbers(schema, name, condition)
        if isinstance(condition, Mapping):
            raise InputError(
                f"The column {name!r} does not hold numbers. Filter it by a value, a list of them, or `not`."
            )
        values = schema.columns[name].parse_members(condition)
        keys = np.array([hash_value(name, value) for value in values], dtype=np.int64)
        ranges = zip(self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right"), strict=True)
        return np.unique(np.concatenate([self.items[:0], *(self.items[start:stop] for start, stop in ranges)]))

    def _match_numbers(self, schema: Schema, name: str, condition: Any) -> IntArray:
        number_columns = schema.list_columns("number")
        item_numbers = self.numbers[number_columns.index(name)]
        is_range = isinstance(condition, Mapping)
        values = condition if isinstance(condition, list) else [condition]
        if is_range:
            values = list(condition.values())
        numbers = [coerce_number(value, schema.columns[name].decimal_mark) for value in values]
        if np.isnan(numbers).any() or (is_range and not condition.keys() <= {"min", "max"}):
            raise InputError(f"Filter the column {name!r} by a number, a list of numbers, or `min` and `max`.")
        if not is_range:
            return np.isin(item_numbers, numbers).nonzero()[0]
        limits = dict(zip(condition, numbers, strict=True))
        in_range = (item_numbers >= limits.get("min", -np.inf)) & (item_numbers <= limits.get("max", np.inf))
        return in_range.nonzero()[0]


def build_filter_index(
    schema: Schema, columns: Mapping[str, Sequence[Any]], row_items: Iterable[int], item_count: int
) -> FilterIndex:
    """Index `item_count` items. `row_items` has the item that each row of `columns` describes."""
    items = np.fromiter(row_items, dtype=np.int32)
    key_arrays = [np.zeros(0, dtype=np.int64)]
    item_arrays = [items[:0]]
    column_arrays = [items[:0]]
    number_rows = []
    for column_index, (name, column) in enumerate(schema.columns.items()):
        if column.type == "number":
            numbers = np.full(item_count, np.nan)
            numbers[items] = [coerce_number(cell, column.decimal_mark) for cell in columns[name]]
            number_rows.append(numbers)
        else:
            value_lists = [column.parse_members(cell) for cell in columns[name]]
            keys_by_value = {value: hash_value(name, value) for value in set(chain.from_iterable(value_lists))}
            key_arrays.append(np.fromiter(map(keys_by_value.__getitem__, chain.from_iterable(value_lists)), np.int64))
            item_arrays.append(items.repeat(list(map(len, value_lists))))
            column_arrays.append(np.full_like(item_arrays[-1], column_index))
    keys = np.concatenate(key_arrays)
    order = keys.argsort(kind="stable")
    return FilterIndex(
        keys=keys[order],
        items=np.concatenate(item_arrays)[order],
        numbers=np.array(number_rows).reshape(-1, item_count),
        columns=np.concatenate(column_arrays)[order],
    )
