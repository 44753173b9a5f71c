"""The timestamp parser, and its SQL fast path for whole columns."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.io.table import open_table
from factorline.io.values import read_days
from factorline.schema.timestamps import FORMAT_FAMILIES, infer_date_formats, parse_event_time, parse_timestamp

YEAR_FIRST_FORMATS = [
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S%z",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d %H:%M:%S",
]
ALL_FORMATS = [*YEAR_FIRST_FORMATS, *(time_format for family in FORMAT_FAMILIES.values() for time_format in family)]
UNAMBIGUOUS_TIME = datetime(2024, 1, 31, 11, 20, 5, tzinfo=UTC)
"""On the 31st, so a column that contains it has only one order of day and month."""

timestamps = st.builds(
    datetime.fromtimestamp,
    st.integers(10**9, 2 * 10**9),
    st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))]),
)


def read_day_column(cells, time_format=None):
    with open_table(pd.DataFrame({"x": cells})) as table:
        return read_days(table, "x", time_format)


def truncate_timestamp(timestamp, time_format):
    """Return what remains of `timestamp` when it is written with `time_format`."""
    if "%z" not in time_format:
        timestamp = timestamp.replace(tzinfo=UTC)
    if "%S" not in time_format:
        timestamp = timestamp.replace(second=0)
    if "%M" not in time_format:
        timestamp = timestamp.replace(hour=0, minute=0)
    return timestamp


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(timestamps, max_size=3), st.sampled_from(YEAR_FIRST_FORMATS) | st.sampled_from(ALL_FORMATS))
def test_logs_tables_and_feedback_parse_the_same_times(times, time_format):
    times = [UNAMBIGUOUS_TIME, *times]
    cells = [timestamp.strftime(time_format) for timestamp in times]
    expected = [truncate_timestamp(timestamp, time_format) for timestamp in times]

    log_seconds = read_day_column([*cells, ""]) * 86_400
    np.testing.assert_allclose(log_seconds, [*(timestamp.timestamp() for timestamp in expected), np.nan], rtol=1e-12)
    formats = tuple(infer_date_formats("x", cells, None))
    assert [parse_timestamp(cell, formats) for cell in cells] == expected
    assert [parse_event_time(cell, time_format) for cell in cells] == expected
    assert parse_event_time(cells[0]) == expected[0]


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.lists(st.integers(10**9, 2 * 10**9), min_size=1, max_size=4), st.sampled_from([1, 10**3, 10**6, 10**9]))
def test_unix_times_in_any_unit(seconds, ticks_per_second):
    cells = [str(second * ticks_per_second) for second in seconds]
    np.testing.assert_allclose(read_day_column(cells) * 86_400, seconds, rtol=1e-12)
    assert [parse_event_time(cell).timestamp() for cell in cells] == pytest.approx(seconds, abs=1e-3)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0123456789-/.: TZ+e", max_size=24) | st.text(max_size=12))
def test_any_event_time_is_in_range_or_rejected(cell):
    try:
        timestamp = parse_event_time(cell)
    except InputError as error:
        assert "is not plainly a time" in str(error)
    else:
        assert 1970 <= timestamp.year < 2200
        assert timestamp.tzinfo is UTC


def test_offsets_compact_days_spreadsheet_days_and_a_declared_format():
    assert list(read_day_column(["1970-01-02T02:00:00+02:00", "19700103"])) == [1, 2]
    assert list(read_day_column(["45000", "45000.5"])) == [19431, 19431.5]
    assert list(read_day_column(["02/01/1970"], "%d/%m/%Y")) == [1]


def test_cells_that_sql_rejects_use_the_scalar_parser():
    assert list(read_day_column(["1970-01-02", "1970-W02-1", "19700103T120000"])) == [1, 4, 2.5]
    assert list(read_day_column(["31/01/1970", "1970-01-02"])) == [30, 1]


def test_ambiguous_day_and_month_are_rejected_everywhere():
    with pytest.raises(InputError, match="fits both"):
        read_day_column(["01/02/2024"])
    with pytest.raises(InputError, match="fits both"):
        infer_date_formats("x", ["01/02/2024"], None)
    with pytest.raises(InputError, match="not plainly a time"):
        parse_event_time("01/02/2024")


def test_error_names_the_invalid_cell():
    with pytest.raises(InputError, match="row 2: 'soon'"):
        read_day_column(["2024-01-01", "soon"])
