"""The timestamp parser, for logs, tables, requests and feedback.

Results are time-zone aware: a timestamp keeps its written offset, and one without an offset is UTC.
`factorline.io.values` converts a whole column in SQL with the formats defined here, as a fast path.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

from factorline.errors import InputError
from factorline.schema.numbers import coerce_number, is_missing
from factorline.schema.values import format_cell

DateFormats = tuple[str, ...]
"""`strptime` formats that a column accepts in addition to ISO 8601."""

ISO_8601 = "ISO 8601"
_NUMERIC_DAYS = ("%d/%m/%y", "%m/%d/%y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y")
_NAMED_DAYS = ("%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S %z")
FORMAT_FAMILIES: dict[str, DateFormats] = {
    day: tuple(day + clock for clock in _CLOCKS) for day in (*_NUMERIC_DAYS, *_NAMED_DAYS, "%Y/%m/%d")
}
"""For each format of the day, that format followed by each format of the time of day."""
UNIX_TIME_UNITS = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3))
"""(threshold, ticks per second): a Unix time above a threshold is in nanoseconds, microseconds or milliseconds."""
COMPACT_DAY = r"(19|20)\d{6}"
"""A number such as 20240131, which is a day and not a Unix time."""

_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[ T](\d\d?)(:[\d:.]+) ?(?:UTC|(Z|[-+][\d:]+))?)?")
_DATE_PREFIX = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d|.{0,20}(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).{0,12}\d\d"
)
_MAX_TIMESTAMP_LENGTH = 63
_FORMAT_SAMPLE_SIZE = 50
_MIN_PARSED_FRACTION = 0.9
_EVENT_YEARS = range(1970, 2200)


def parse_timestamp(value: Any, formats: DateFormats = ()) -> datetime | None:
    """Parse `value` as ISO 8601 or with one of `formats`. Return None if it is missing.

    Raises:
        ValueError: No format matches. The message names the expected one.
    """
    if is_missing(value):
        return None
    return _parse_cell(value.isoformat() if isinstance(value, date) else format_cell(value), formats)


def is_timestamp(cell: str, formats: DateFormats) -> bool:
    """Return whether `parse_timestamp` accepts `cell` with `formats`."""
    try:
        parse_timestamp(cell, formats)
    except ValueError:
        return False
    return True


def list_interpretations(cell: str) -> dict[str, datetime]:
    """Return each timestamp that `cell` can denote in a log, keyed by `ISO_8601` or a key of `FORMAT_FAMILIES`.

    Unix times are listed under `ISO_8601`, because a column may mix the two.
    """
    if len(cell) > _MAX_TIMESTAMP_LENGTH:
        return {}
    timestamp = _parse_unix_time(cell) or _parse_iso(cell)
    if timestamp:
        return {ISO_8601: timestamp}
    interpretations = {}
    words = cell.split()
    for day_format, formats in FORMAT_FAMILIES.items():
        day = " ".join(words[: day_format.count(" ") + 1])
        # Testing the day alone rules out a family with one `strptime` call instead of seven.
        timestamp = _parse_with_formats(day, (day_format,)) and _parse_with_formats(cell, formats)
        if timestamp:
            interpretations[day_format] = timestamp
    return interpretations


def parse_event_time(cell: str, time_format: str | None = None) -> datetime:
    """Parse the time of a single event into UTC, trying `time_format` first.

    No other cell shows the order of day and month, so an ambiguous `cell` raises an InputError.
    """
    timestamp = None
    if time_format and len(cell) <= _MAX_TIMESTAMP_LENGTH:
        timestamp = _parse_with_formats(cell, (time_format,))
    candidates = {timestamp} if timestamp else set(list_interpretations(cell).values())
    if len(candidates) == 1:
        with suppress(OverflowError):
            timestamp = candidates.pop().astimezone(UTC)
            if timestamp.year in _EVENT_YEARS:
                return timestamp
    raise InputError(
        f"{cell[:40]!r} is not plainly a time between {_EVENT_YEARS[0]} and {_EVENT_YEARS[-1]}. "
        "Write it like 2025-01-31T14:30:00Z, or as a Unix time."
    )


def find_candidate_formats(cells: Sequence[str], time_format: str | None) -> list[DateFormats]:
    """Return each set of formats that parses at least 90% of `cells`. A matching `time_format` is the only result."""

    def parses_most_cells(formats: DateFormats) -> bool:
        if not any(is_timestamp(cell, formats) for cell in cells[:2]):
            return False
        return sum(is_timestamp(cell, formats) for cell in cells) >= _MIN_PARSED_FRACTION * len(cells)

    if time_format and parses_most_cells((time_format,)):
        return [(time_format,)]
    date_like_count = sum(len(cell) < 40 and bool(_DATE_PREFIX.match(cell)) for cell in cells)
    if 2 * date_like_count <= len(cells):
        return []
    if parses_most_cells(()):
        return [()]
    return list(filter(parses_most_cells, FORMAT_FAMILIES.values()))


def infer_date_formats(column: str, values: Sequence[str], time_format: str | None, strict: bool = True) -> list[str]:
    """Return the formats, besides ISO 8601, of a date column.

    Args:
        column: The column's name, for the error message.
        values: Its distinct values.
        time_format: The user's format, if any.
        strict: Whether to raise an InputError if both day-first and month-first parse all `values`, with different
            results. Otherwise day-first is used.
    """
    values = [value for value in values if not is_missing(value)]
    candidates = find_candidate_formats(values[:: 1 + len(values) // _FORMAT_SAMPLE_SIZE], time_format)
    if not candidates:
        return [time_format] if time_format else []
    if len(candidates) > 1:
        complete = [formats for formats in candidates if all(is_timestamp(value, formats) for value in values)]
        candidates = complete or candidates[:1]
    formats, *alternatives = candidates
    for alternative in alternatives if strict else ():
        for value in values:
            if parse_timestamp(value, alternative) != parse_timestamp(value, formats):
                raise InputError(
                    f"{value!r} in column {column!r} fits both {formats[0]} and {alternative[0]}. "
                    "Say which with --time-format."
                )
    return list(formats)


@lru_cache(maxsize=1024)
def _parse_cell(cell: str, formats: DateFormats) -> datetime:
    timestamp = _parse_iso(cell) if not formats or cell[4:5] == "-" else None
    timestamp = timestamp or _parse_with_formats(cell, formats)
    if not timestamp:
        raise ValueError(f"a date like {formats[0] if formats else '2024-01-31'}")
    return timestamp


def _parse_iso(cell: str) -> datetime | None:
    """Parse ISO 8601, also with slashes, without leading zeros, or followed by `UTC`."""
    with suppress(ValueError):
        return _assume_utc(datetime.fromisoformat(cell))
    match = _YEAR_FIRST.fullmatch(cell)
    if match:
        year, month, day, hour, minutes, offset = match.groups("")
        with suppress(ValueError):
            return _assume_utc(datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{minutes}{offset}"))
    return None


def _parse_with_formats(cell: str, formats: DateFormats) -> datetime | None:
    for time_format in formats:
        with suppress(ValueError, re.error):
            return _assume_utc(datetime.strptime(cell, time_format))
    return None


def _parse_unix_time(cell: str) -> datetime | None:
    ticks = coerce_number(cell, ".")
    if math.isnan(ticks) or re.fullmatch(COMPACT_DAY, cell):
        return None
    ticks_per_second = next((unit for threshold, unit in UNIX_TIME_UNITS if ticks > threshold), 1)
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(ticks / ticks_per_second, UTC)
    return None


def _assume_utc(timestamp: datetime) -> datetime:
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
