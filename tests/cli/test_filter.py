import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline_cli.predict import parse_boost, parse_cap, parse_filter

columns = st.text("ab Å_", min_size=1).map(str.strip).filter(bool)
values = st.text("ab =<>,\n1", min_size=1).map(str.strip).filter(bool)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(columns, st.lists(values, min_size=1, max_size=3), max_size=3))
def test_values_with_operator_characters_round_trip(expected):
    assert parse_filter([f"{column}={value}" for column in expected for value in expected[column]]) == expected


def test_negations_boosts_and_caps_are_parsed():
    assert parse_filter(["size != 1", "size!=2", "size<=5"]) == {"size": {"not": ["1", "2"], "max": "5"}}
    assert parse_boost("slot=9:30:-0.5") == {"filter": {"slot": ["9:30"]}, "weight": -0.5}
    assert parse_cap("brand = 2") == ("brand", 2)
    for parse_option, text in ((parse_boost, "brand=acme"), (parse_boost, "brand:1"), (parse_cap, "brand=-1")):
        with pytest.raises(InputError, match="Write"):
            parse_option(text)


def test_bounds_make_a_range_that_does_not_mix_with_values():
    assert parse_filter(["price >= 1", "price<=2.5"]) == {"price": {"min": "1", "max": "2.5"}}
    with pytest.raises(InputError, match="not both"):
        parse_filter(["price=1", "price<=2"])
