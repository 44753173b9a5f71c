"""The items' attributes as one request sees them: the version's, overridden by live edits and the request's rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from factorline.arrays import IntArray
from factorline.errors import InputError
from factorline.schema.record import Schema
from factorline.tasks.recommend.filters import ColumnValues, EditedColumn, FilterIndex, build_filter_index, hash_value

_NEGATION_KEY = "not"


@dataclass(frozen=True)
class AttributeView:
    index: FilterIndex
    schema: Schema
    item_count: int
    layers: Sequence[Mapping[str, EditedColumn]] = ()
    """Each layer overrides the index and the earlier layers for some items, by column name."""

    def append_rows(self, rows: Sequence[Mapping[str, Any]]) -> Self:
        """Return a view that also has an item for each of `rows`, whose keys are the schema's column names."""
        items = self.item_count + np.arange(len(rows))
        layer = {}
        for name, column in self.schema.columns.items():
            schema = Schema({name: column})
            index = build_filter_index(schema, {name: [row.get(name) for row in rows]}, range(len(rows)), len(rows))
            layer[name] = EditedColumn(items, schema, index)
        return replace(self, item_count=self.item_count + len(rows), layers=[*self.layers, layer])

    def find_matching_items(self, conditions: Mapping[str, Any]) -> IntArray:
        """Return the sorted items that meet all `conditions`, of which there is at least one.

        A condition is a value, a list of alternatives, a number's `min` and `max`, or `not` with one of those.
        """
        matches = []
        for column_name, condition, is_negated in _split_negations(conditions):
            items = self._match_condition(self._find_column(column_name, "The filter"), condition)
            matches.append(np.delete(np.arange(self.item_count), items) if is_negated else items)
        return reduce(lambda first, second: np.intersect1d(first, second, assume_unique=True), matches)

    def list_unmatched_values(self, conditions: Mapping[str, Any]) -> Iterator[str]:
        """Yield a message for each value of `conditions` that no item has, which is most likely misspelled."""
        for column_name, condition, is_negated in _split_negations(conditions):
            name = self.schema.find_column(column_name)
            if not name or self.schema.columns[name].type == "number":
                continue
            indexes = [self.index, *(edited.filters for edited in self._list_edits(name))]
            values = self.schema.columns[name].parse_members(condition)
            for value in values if values or is_negated else [""]:
                key = hash_value(name, value)
                if not any(index.has_key(key) for index in indexes):
                    yield f"{name}: {value[:80]!r}"

    def get_column_values(self, column_name: str) -> ColumnValues:
        """Return the values of the column that `max_per` calls `column_name`."""
        name = self._find_column(column_name, "max_per")
        items, keys = self.index.get_column_values(self.schema, name)
        for edited in self._list_edits(name):
            edited_rows, edited_keys = edited.filters.get_column_values(edited.schema, name)
            is_current = ~np.isin(items, edited.items)
            items = np.concatenate((items[is_current], edited.items[edited_rows]))
            order = items.argsort(kind="stable")
            items = items[order]
            keys = np.concatenate((keys[is_current], edited_keys))[order]
        return ColumnValues(items, keys)

    def _match_condition(self, name: str, condition: Any) -> IntArray:
        items = self.index.match_column(self.schema, name, condition).astype(np.int64)
        for edited in self._list_edits(name):
            edited_matches = edited.items[edited.filters.match_column(edited.schema, name, condition)]
            items = np.union1d(np.setdiff1d(items, edited.items), edited_matches)
        return items

    def _list_edits(self, name: str) -> list[EditedColumn]:
        return [layer[name] for layer in self.layers if name in layer]

    def _find_column(self, column_name: str, subject: str) -> str:
        """Return the schema's name for `column_name`. `subject` names the parameter in the error message."""
        name = self.schema.find_column(column_name)
        if not name:
            names = ", ".join(self.schema.columns) or "none, as the model has no item table"
            raise InputError(f"{subject} names the column {str(column_name)[:80]!r}. The items' columns are: {names}.")
        return name


def _split_negations(conditions: Mapping[str, Any]) -> Iterator[tuple[str, Any, bool]]:
    """Yield (column name, condition, whether it is negated). `{"min": 1, "not": 5}` yields two conditions."""
    if not isinstance(conditions, Mapping):
        raise InputError("A filter maps column names to conditions.")
    for column_name, condition in conditions.items():
        if not isinstance(condition, Mapping) or _NEGATION_KEY not in condition:
            yield column_name, condition, False
            continue
        yield column_name, condition[_NEGATION_KEY], True
        if len(condition) > 1:
            yield column_name, {key: value for key, value in condition.items() if key != _NEGATION_KEY}, False
