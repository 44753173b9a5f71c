"""A featurizer maps a value of one column to a few indexed features, identically in training and in a request."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from factorline.arrays import FloatArray
from factorline.artifacts.stored_keys import stored_as
from factorline.schema.numbers import parse_number
from factorline.schema.record import Column
from factorline.schema.timestamps import parse_timestamp
from factorline.schema.values import BOOLEAN_WORDS, format_cell, normalize_category, parse_sparse_pairs, parse_vector

SparseCell = tuple[list[int], list[float]]
"""Feature indices and their values. If one feature has the largest value, it comes first."""
TextEmbedder = Callable[[Sequence[str]], FloatArray]
"""A network that maps each text to a vector."""

MAX_COMMON_VALUES = 30
FEATURIZER_CLASSES: dict[str, type["Featurizer"]] = {}
"""Every imported subclass of `Featurizer` that declares a `stored_kind`, by that kind."""
_MAX_SCALED_VALUE = 100.0
"""Scaled values are clipped to this magnitude, so that no request can overflow a score."""


@dataclass(frozen=True)
class Featurizer:
    """The base class. A subclass's dataclass fields are its fitted state, and are stored as JSON."""

    stored_kind: ClassVar[str]
    column: str

    def __init_subclass__(cls) -> None:
        if "stored_kind" in vars(cls):
            FEATURIZER_CLASSES[cls.stored_kind] = cls

    @property
    def size(self) -> int:
        """The number of features."""
        raise NotImplementedError

    @property
    def input_columns(self) -> list[str]:
        """The columns whose values are encoded into this featurizer's features."""
        return [self.column]

    def describe_column(self) -> Column:
        """Return the schema entry of the input columns."""
        raise NotImplementedError

    def encode(self, value: Any, unknown: list[str]) -> SparseCell:
        """Return the features of `value`, and append its out-of-vocabulary parts to `unknown`.

        Raises:
            ValueError: `value` has the wrong type. The message names the expected one.
        """
        raise NotImplementedError

    def get_feature_name(self, index: int) -> str:
        """Return a readable name for the feature `index`, or an empty string if it has none."""
        return f"{self.column}: {index}"


@dataclass(frozen=True)
class TextFeaturizer(Featurizer):
    """Encodes texts in batches, because the overhead of a call exceeds the work for one text."""

    def describe_column(self) -> Column:
        return Column("text")

    def encode_texts(
        self, texts: list[str], unknown: list[str], pretrained: TextEmbedder | None = None
    ) -> list[SparseCell]:
        """Return the features of each of `texts`, and append those without any known word to `unknown`."""
        raise NotImplementedError


@dataclass(frozen=True)
class VocabularyFeaturizer(Featurizer):
    """Has one feature for each of `values`."""

    values: list[str]

    @property
    def size(self) -> int:
        return len(self.values)

    @cached_property
    def value_indices(self) -> dict[str, int]:
        return {value: index for index, value in enumerate(self.values)}

    def extract_keys(self, value: Any) -> list[str]:
        """Return the vocabulary keys that `value` contains, whether or not they are in `values`."""
        raise NotImplementedError

    def get_feature_name(self, index: int) -> str:
        return f"{self.column}: {self.values[index]}"


@dataclass(frozen=True)
class CategoryFeaturizer(VocabularyFeaturizer):
    """One-hot encoding. A blank is the value "", and the last feature stands for all unseen values."""

    stored_kind = "Category"
    is_id: bool = stored_as("exact")
    """Ids are case-sensitive."""
    common_values: list[str] = stored_as("common", default_factory=list)
    """The most frequent values in their original spelling, for a form to suggest."""

    @property
    def size(self) -> int:
        return len(self.values) + 1

    @cached_property
    def value_indices(self) -> dict[str, int]:
        """A boolean column, which may have one further value, accepts every boolean spelling, such as JSON's true."""
        indices = {value: index for index, value in enumerate(self.values)}
        booleans = BOOLEAN_WORDS | {"1": 1, "0": 0}
        boolean_indices = {booleans[value]: index for value, index in indices.items() if value in booleans}
        if self.is_id or len(boolean_indices) < 2 or len(indices.keys() - {""}) > 3:
            return indices
        return {word: boolean_indices[boolean] for word, boolean in booleans.items()} | indices

    def describe_column(self) -> Column:
        return Column("id" if self.is_id else "category")

    def normalize_value(self, value: Any) -> str:
        """Return the vocabulary key of `value`."""
        cell = format_cell(value)
        return cell if self.is_id else normalize_category(cell)

    def extract_keys(self, value: Any) -> list[str]:
        key = self.normalize_value(value)
        return [key] if key else []

    def encode(self, value: Any, unknown: list[str]) -> SparseCell:
        key = self.normalize_value(value)
        index = self.value_indices.get(key, len(self.values))
        if index == len(self.values) and key:
            unknown.append(format_cell(value))
        return [index], [1.0]


@dataclass(frozen=True)
class SetFeaturizer(VocabularyFeaturizer):
    """Multi-hot encoding, scaled to unit length."""

    stored_kind = "Set"
    separator: str
    column_type: str = field(default="set", kw_only=True)
    """The recommender also encodes the elements of `vector` and `sparse` columns as members."""

    @cached_property
    def _column(self) -> Column:
        return self.describe_column()

    def describe_column(self) -> Column:
        return Column(self.column_type, separator=self.separator)

    def extract_keys(self, value: Any) -> list[str]:
        return list(dict.fromkeys(map(normalize_category, self._column.parse_members(value))))

    def encode(self, value: Any, unknown: list[str]) -> SparseCell:
        members = self.extract_keys(value)
        value_indices = self.value_indices
        unknown += [member for member in members if member not in value_indices]
        indices = [value_indices[member] for member in members if member in value_indices]
        return indices, [len(indices) ** -0.5 for _ in indices]


@dataclass(frozen=True)
class SparseFeaturizer(VocabularyFeaturizer):
    """Features that the user has indexed, as in a libFM file. Each is divided by its entry in `scales`."""

    stored_kind = "Pairs"
    scales: list[float]

    def describe_column(self) -> Column:
        return Column("sparse", separator=" ")

    def encode(self, value: Any, unknown: list[str]) -> SparseCell:
        indices = []
        scaled_amounts = []
        for key, amount in parse_sparse_pairs(value).items():
            index = self.value_indices.get(key)
            if index is None:
                unknown.append(key)
            else:
                indices.append(index)
                scaled_amounts.append(min(max(amount / self.scales[index], -_MAX_SCALED_VALUE), _MAX_SCALED_VALUE))
        return indices, scaled_amounts


@dataclass(frozen=True)
class VectorFeaturizer(Featurizer):
    """One standardised feature for each dimension of a dense vector."""

    stored_kind = "Vector"
    means: list[float] = stored_as("centre")
    scales: list[float] = stored_as("scales")

    @property
    def size(self) -> int:
        return len(self.means)

    def describe_column(self) -> Column:
        return Column("vector")

    def encode(self, value: Any, unknown: list[str]) -> SparseCell:
        vector = parse_vector(value)
        if vector is None:
            return [], []
        if len(vector) != self.size:
            raise ValueError(f"a list of {self.size} numbers")
        standardized = np.clip((vector - self.means) / self.scales, -_MAX_SCALED_VALUE, _MAX_SCALED_VALUE)
        return list(range(self.size)), standardized.tolist()


@dataclass(frozen=True)
class PiecewiseLinearFeaturizer(Featurizer):
    """Encodes a quantity as interpolation weights on the two nearest `knots`.

    A linear model of these features is piecewise linear in the quantity, and insensitive to its scale and to
    outliers. The last feature stands for a missing value.
    """

    knots: list[float]

    @property
    def size(self) -> int:
        return len(self.knots) + 1

    def parse_quantity(self, value: Any) -> float:
        """Return the quantity in `value`, or NaN if it is missing."""
        raise NotImplementedError

    def encode(self, value: Any, unknown: list[str]) -> SparseCell:
        return self.encode_quantity(self.parse_quantity(value))

    def encode_quantity(self, quantity: float) -> SparseCell:
        knots = self.knots
        if math.isnan(quantity):
            return [len(knots)], [1.0]
        upper = bisect(knots, quantity)
        lower = upper - 1
        if upper in (0, len(knots)) or quantity == knots[lower]:
            return [max(lower, 0)], [1.0]
        fraction = (quantity - knots[lower]) / (knots[upper] - knots[lower])
        if fraction > 0.5:
            return [upper, lower], [fraction, 1 - fraction]
        return [lower, upper], [1 - fraction, fraction]


@dataclass(frozen=True)
class NumberFeaturizer(PiecewiseLinearFeaturizer):
    stored_kind = "Number"
    decimal_mark: str

    def describe_column(self) -> Column:
        return Column("number", decimal_mark=self.decimal_mark)

    def parse_quantity(self, value: Any) -> float:
        return parse_number(value, self.decimal_mark)


DATE_PARTS: dict[str, Callable[[datetime], float]] = {
    "time": lambda timestamp: timestamp.replace(tzinfo=UTC).timestamp(),
    "month": lambda timestamp: timestamp.month,
    "weekday": datetime.weekday,
    "hour": lambda timestamp: timestamp.hour,
}
"""Quantities of the local time as it is written. The UTC offset is ignored."""


@dataclass(frozen=True)
class DateFeaturizer(PiecewiseLinearFeaturizer):
    """Encodes one of the `DATE_PARTS`. A date column has a featurizer for each part that varies."""

    stored_kind = "Date"
    part: str
    formats: list[str]

    def describe_column(self) -> Column:
        return Column("date", date_formats=tuple(self.formats))

    def parse_quantity(self, value: Any) -> float:
        timestamp = parse_timestamp(value, tuple(self.formats))
        return DATE_PARTS[self.part](timestamp) if timestamp else math.nan
