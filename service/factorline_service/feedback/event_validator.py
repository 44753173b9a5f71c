"""Feedback for a `recommend` model: an event of a user and an item."""

from typing import TYPE_CHECKING, Any, NamedTuple

from factorline.errors import InputError
from factorline.io.columns import find_columns
from factorline.io.events import AMOUNT_NAMES, EVENT_COLUMN_NAMES, QUANTITY_NAMES
from factorline.io.scan import quote_values
from factorline.schema.numbers import coerce_number, is_missing
from factorline.schema.timestamps import parse_event_time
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

if TYPE_CHECKING:
    from factorline.tasks.recommend.recommender import Recommender

MAX_AMOUNT = 1e9
_MAX_RATING_RANGES_OUTSIDE = 10


class _ColumnRoles(NamedTuple):
    """The key that has each role in a row, or None."""

    user: str | None
    item: str | None
    event: str | None
    time: str | None
    weight: str | None
    quantity: str | None
    target: str | None


class EventValidator(FeedbackValidator):
    def __init__(self, model: "Recommender") -> None:
        self._model = model
        self._options = get_reader_options(model.settings)
        self._roles_by_keys: dict[tuple[str, ...], tuple[_ColumnRoles, list[str]]] = {}

    def validate_row(self, row: Row) -> ValidatedExample:
        keys = tuple(row)
        roles, notes = self._roles_by_keys.get(keys) or self._find_roles(keys)
        event: dict[str, Any] = {
            "user_id": read_identifier(row, roles.user),
            "item_id": read_identifier(row, roles.item),
        }
        for field, value in event.items():
            if not value:
                raise InputError(f"It has no `{field}`. Its fields are {quote_values(keys, 30) or 'none'}.")
        event["user_id"], event["item_id"] = self._model.resolve_ids(event["user_id"], event["item_id"])
        event_type = read_identifier(row, roles.event)
        if event_type:
            event["event"] = event_type
        time_text = read_scalar(row, roles.time).strip()
        if not is_missing(time_text):
            event["timestamp"] = parse_event_time(time_text, self._options.time_format).isoformat()
        weight = _read_number(row, roles.weight, 0)
        if (_read_number(row, roles.quantity, -MAX_AMOUNT) or 0) < 0:
            weight = 0.0  # A return.
        if weight is not None:
            event["weight"] = weight
        rating = _read_number(row, roles.target, -MAX_AMOUNT)
        if self._options.target and rating is not None:
            self._validate_rating(rating, roles.target)
            event[self._options.target] = rating
        item_id = event["item_id"]
        if not self._model.has_item(item_id):
            notes = [*notes, f"The item {item_id[:80]!r} is not in the catalogue, so it counts after a training."]
        return ValidatedExample(FeedbackExample(event, [hash_subject("user", event["user_id"])]), notes)

    def _find_roles(self, keys: tuple[str, ...]) -> tuple[_ColumnRoles, list[str]]:
        """Return and cache the roles of `keys`, with notes on the unused ones."""
        header = build_header(keys)
        options = self._options
        target = header.find_column(options.target) if options.target else None

        def find_key(*names: str | None) -> str | None:
            return next((key for key in find_columns(header, list(filter(None, names))) if key != target), None)

        roles = _ColumnRoles(
            user=find_key(options.user_column, *EVENT_COLUMN_NAMES["user"]),
            item=find_key(options.item_column, *EVENT_COLUMN_NAMES["item"]),
            event=find_key(options.event_column, *EVENT_COLUMN_NAMES["event"]),
            time=find_key(options.time_column, *EVENT_COLUMN_NAMES["time"]),
            weight=find_key(*AMOUNT_NAMES),
            quantity=find_key(*QUANTITY_NAMES),
            target=target,
        )
        return self._roles_by_keys.setdefault(keys, (roles, describe_unused_columns(keys, roles)))

    def _validate_rating(self, rating: float, column: str | None) -> None:
        """Reject an outlier: one would distort all predicted ratings, and the gate checks only the ranking."""
        ratings = self._model.ratings
        if not ratings:
            return
        margin = _MAX_RATING_RANGES_OUTSIDE * max(ratings.max_rating - ratings.min_rating, 1)
        if not ratings.min_rating - margin <= rating <= ratings.max_rating + margin:
            raise InputError(
                f"{column!r} is {rating:g}, far from the {ratings.min_rating:g} to {ratings.max_rating:g} that the "
                "model has learned. If that is right, bring it in a data file."
            )


def _read_number(row: Row, column: str | None, minimum: float) -> float | None:
    """Return the number in `column`, which must be from `minimum` to MAX_AMOUNT, or None if the cell is blank."""
    text = read_scalar(row, column)
    if is_missing(text):
        return None
    value = coerce_number(text, ".")
    if not minimum <= value <= MAX_AMOUNT:
        raise InputError(f"{column!r} must be a number from {minimum:,.0f} to {MAX_AMOUNT:,.0f}.")
    return value
