"""Validate all the feedback of a request, and store it."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import orjson

from factorline.errors import InputError
from factorline.tasks.model import Model
from factorline_service.db.feedback import FeedbackExample
from factorline_service.feedback.task_behaviors import TASK_BEHAVIORS
from factorline_service.feedback.validator import Row
from factorline_service.home import Home

MAX_EXAMPLES = 10_000
MAX_EXAMPLE_MB = 8
_MAX_FIELD_COUNT = 2000
_MAX_NOTE_COUNT = 20


class FeedbackBatch(NamedTuple):
    task: str
    examples: list[FeedbackExample]
    digest: str
    """The hash of the rows as they were sent."""
    notes: list[str]


class IngestionResult(NamedTuple):
    """The field names are those of the HTTP response."""

    stored: int
    dropped: int
    """The number of examples about a deleted user or document."""
    repeated: bool
    notes: list[str]


def validate_feedback(model: Model, rows: Sequence[Row]) -> FeedbackBatch:
    """Return `rows` in their stored form. Raise InputError, with the row's number, if any of them is invalid."""
    if not 1 <= len(rows) <= MAX_EXAMPLES:
        raise InputError(f"Send from 1 to {MAX_EXAMPLES:,} examples at once.")
    validator = TASK_BEHAVIORS[model.task].create_validator(model)
    digest = sha256()
    examples: list[FeedbackExample] = []
    notes: dict[str, None] = {}
    for row_index, row in enumerate(rows):
        try:
            digest.update(_serialize_row(row))
            example, row_notes = validator.validate_row(row)
        except InputError as error:
            raise _create_example_error(row_index, error) from None
        examples.append(example)
        notes.update(dict.fromkeys(row_notes))
    batch_error = validator.find_batch_error()
    if batch_error:
        raise _create_example_error(*batch_error)
    return FeedbackBatch(model.task, examples, digest.hexdigest(), list(notes)[:_MAX_NOTE_COUNT])


def store_feedback(home: Home, name: str, batch: FeedbackBatch, key: str | None = None) -> IngestionResult:
    """Store `batch` durably under the idempotency key `key`."""
    receipt = home.feedback.add_examples(name, batch.task, batch.examples, key, batch.digest)
    home.notify_change()
    dropped_count = len(batch.examples) - receipt.stored_count
    return IngestionResult(receipt.stored_count, dropped_count, receipt.is_repeated, batch.notes)


def _create_example_error(row_index: int, error: InputError) -> InputError:
    return InputError(f"Example {row_index + 1}: {error} Nothing was stored.")


def _serialize_row(row: Row) -> bytes:
    try:
        content = orjson.dumps(row, option=orjson.OPT_SORT_KEYS)
    except TypeError as error:
        raise InputError(f"It cannot be kept as JSON: {error}. Send ids as strings.") from None
    if len(content) > MAX_EXAMPLE_MB * 1_000_000 or len(row) > _MAX_FIELD_COUNT:
        raise InputError(f"It is over the limit of {MAX_EXAMPLE_MB} MB or {_MAX_FIELD_COUNT:,} fields.")
    return content
