"""The base class and the helpers of the tasks' feedback validators."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from factorline.errors import InputError
from factorline.io.table import TableHeader
from factorline.settings import ReaderOptions
from factorline_service.db.feedback import FeedbackExample
from factorline_service.limits import MAX_ID_CHARACTERS

Row = Mapping[str, Any]


class ValidatedExample(NamedTuple):
    example: FeedbackExample
    notes: list[str]


class FeedbackValidator(ABC):
    """Validates the rows of one request. They mostly have the same keys, so the roles of the keys are cached."""

    @abstractmethod
    def validate_row(self, row: Row) -> ValidatedExample:
        """Return `row` as a training will read it. Raise InputError if a training could not read it."""

    def find_batch_error(self) -> tuple[int, InputError] | None:
        """Run the checks that are cheaper in a batch. Return the index of an invalid row, with the error."""
        return None


def build_header(keys: Iterable[str]) -> TableHeader:
    """Return a row's `keys` as a table header. Its error messages begin with "It"."""
    return TableHeader("It", keys)


def get_reader_options(settings: Mapping[str, Any]) -> ReaderOptions:
    return ReaderOptions.from_values(
        **{name: value for name, value in settings.items() if name in ReaderOptions.model_fields}
    )


def read_scalar(row: Row, column: str | None) -> str:
    """Return the cell as a file would hold it, or "" if there is none."""
    value = row[column] if column else None
    if isinstance(value, list | dict | bool):
        raise InputError(f"{column!r} must be a string or a number.")
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)


def read_identifier(row: Row, column: str | None) -> str:
    identifier = read_scalar(row, column).strip()
    if len(identifier) > MAX_ID_CHARACTERS:
        raise InputError(f"{column!r} is over the limit of {MAX_ID_CHARACTERS:,} characters.")
    return identifier


def describe_unused_columns(keys: Iterable[str], used_keys: Iterable[str | None]) -> list[str]:
    return [f"The column {key[:80]!r} is not used." for key in sorted(set(keys) - set(used_keys))]
