"""The number parser."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.io.table import open_table
from factorline.io.values import read_numbers
from factorline.schema.numbers import coerce_number, infer_decimal_mark, is_missing, parse_number


@pytest.mark.parametrize(
    ("cell", "mark", "expected"),
    [
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("1.234", ".", 1.234),
        ("1,5", ".", 1.5),
        ("1.5", ",", 1.5),
        ("1.234,5", ".", 1234.5),
        ("1,234.5", ",", 1234.5),
        ("1.234.567", ".", 1234567),
        ("₹12,34,567.5", ".", 1234567.5),
        ("$1 200.50", ".", 1200.5),
        ("1\u202f200,50\u00a0€", ".", 1200.5),
        ("−3%", ".", -3),
        ("($1,200.50)", ".", -1200.5),
        ("11,5-", ".", -11.5),
        ("１．５", ".", 1.5),
        (1.234, ",", 1.234),
    ],
)
def test_parses_localized_numbers(cell, mark, expected):
    assert parse_number(cell, mark) == expected


@pytest.mark.parametrize(
    "cell", ["1,2,3", "1.2.3", "12,34.5", "inf", "1e999", "3 4", "(-3)", "5²", "lots", [1], 10**400]
)
def test_rejects_invalid_numbers(cell):
    for mark in ".,":
        with pytest.raises(ValueError, match="a number"):
            parse_number(cell, mark)
        assert math.isnan(coerce_number(cell, mark))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.integers(-(10**12), 10**12), max_size=4),
    st.sampled_from([(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ","), ("", ".")]),
    st.integers(0, 3),
)
def test_column_round_trips_in_any_locale(integers, marks, decimals):
    values = [integer / 10**decimals for integer in integers]
    cells = [*(f"{value:,.{decimals}f}" for value in values), "0.5"]  # The last cell determines the decimal mark.
    cells = [cell.translate({ord(","): marks[0], ord("."): marks[1]}) for cell in cells]
    assert [parse_number(cell, infer_decimal_mark(cells)) for cell in cells] == [*values, 0.5]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.floats(-1e149, 1e149), st.sampled_from(".,"))
def test_json_number_is_independent_of_the_decimal_mark(number, mark):
    assert parse_number(number, mark) == number
    assert parse_number(repr(number).replace(".", mark), mark) == number


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0123456789.,-+eE ()$%'na") | st.text(max_size=8), st.sampled_from(".,"))
def test_any_string_is_finite_missing_or_rejected(cell, mark):
    try:
        number = parse_number(cell, mark)
    except ValueError:
        assert not is_missing(cell)
        assert math.isnan(coerce_number(cell, mark))
    else:
        assert math.isnan(number) if is_missing(cell) else math.isfinite(number * number)


def read_number_column(cells):
    with open_table(pd.DataFrame({"x": cells})) as table:
        return read_numbers(table, "x")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "-2e3", "NA"], [1.5, -2000, np.nan]),
        (["1,5", "1.234,5"], [1.5, 1234.5]),
        (["1,234.5", "1,000"], [1234.5, 1000]),
        (["1.234"], [1.234]),
    ],
)
def test_reads_a_column_with_one_decimal_mark(cells, expected):
    np.testing.assert_array_equal(read_number_column(cells), expected)


@pytest.mark.parametrize(
    ("cells", "message"), [(["2", "1,234"], "row 2: '1,234'.*fits both"), (["2", "many"], "row 2: 'many'")]
)
def test_error_names_the_ambiguous_or_invalid_cell(cells, message):
    with pytest.raises(InputError, match=message):
        read_number_column(cells)
