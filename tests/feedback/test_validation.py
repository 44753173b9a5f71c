"""What feedback is accepted, and the form in which it is stored."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factorline
from factorline.errors import InputError
from factorline.schema.timestamps import parse_event_time
from factorline_service.feedback.ingestion import validate_feedback


@pytest.fixture(scope="module")
def models(trained_home, shop_home, bills_home):
    homes = {"topics": trained_home, "shop": shop_home, "bills": bills_home}
    return {name: factorline.load(home / "models" / name / "versions" / "1") for name, home in homes.items()}


@pytest.mark.parametrize(
    ("name", "row", "expected_row"),
    [
        ("topics", {"Text": "keel", "labels": "Topic sailing; 007"}, {"labels": ["sailing", "007"]}),
        ("topics", {"title": "keel", "tags": '["NA", "NA", 7]'}, {"text": "keel", "labels": ["NA", "7"]}),
        ("topics", {"id": 5, "text": "a", "rejected": "7"}, {"id": "5", "accepted": [], "rejected": ["7"]}),
        ("shop", {"Customer ID": 7, "sku": " 007 "}, {"user_id": "7", "item_id": "007"}),
        ("shop", {"user": "a", "item": "b", "count": "2,5", "ts": 86_400}, {"weight": 2.5}),
        ("shop", {"user": "7.0", "item": "8.0", "Quantity": -1}, {"user_id": "7", "item_id": "8", "weight": 0}),
        ("bills", {"Guests": "2", "customer": 7, "target": "$1,200.50"}, {"customer": "7", "total": 1200.5}),
    ],
)
def test_rows_are_stored_with_standard_names(models, name, row, expected_row):
    assert validate_feedback(models[name], [row]).examples[0].row.items() >= expected_row.items()


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("topics", {"labels": ["7"]}, "no `text`"),
        ("topics", {"text": " \n", "labels": ["7"]}, "text is empty"),
        ("topics", {"text": "a"}, "Give its `labels`"),
        ("topics", {"text": "a", "labels": ""}, "names no label"),
        ("topics", {"text": "a", "labels": [["7"]]}, "plain list"),
        ("topics", {"text": "a", "labels": ["7"], "rejected": ["NA"]}, "not both"),
        ("topics", {"text": "a", "accepted": ["7"], "rejected": ["Topic 7"]}, "under both"),
        ("topics", {"text": "\ud800", "labels": ["7"]}, "cannot be kept"),
        ("shop", {"user_id": "a"}, "no `item_id`"),
        ("shop", {"user_id": float("nan"), "item_id": "b"}, "no `user_id`"),
        ("shop", {"user_id": ["a"], "item_id": "b"}, "must be a string"),
        ("shop", {"user_id": "a", "item_id": "b", "weight": -1}, "must be a number from 0"),
        ("shop", {"user_id": "a", "item_id": "b", "time": "01/02/2024"}, "not plainly a time"),
        ("bills", {"guests": 2}, "no value for the target"),
        ("bills", {"guests": 2, "total": "lots"}, "must be a number"),
        ("bills", {"guests": "many", "total": 1}, "guests"),
        ("bills", {"product": ["tea"], "total": 1}, "'product' is not a single value"),
        ("bills", {"colour": "red", "total": 1}, "none of the model's columns"),
    ],
)
def test_an_invalid_row_gets_a_specific_error(models, name, row, cause):
    good = {"text": "a", "labels": "7", "user_id": "a", "item_id": "b", "guests": 1, "total": 1}
    with pytest.raises(InputError, match=f"^Example 2: .*{cause}"):
        validate_feedback(models[name], [good, row])


def test_notes_name_what_is_new_or_unused(models):
    notes = validate_feedback(models["topics"], [{"text": "a", "labels": "7;zig", "source": "web"}]).notes
    assert notes == ["The label 'zig' is new to the model.", "The column 'source' is not used."]


@pytest.mark.parametrize(
    "written", ["2024-01-31", "2024-01-31T02:00+02:00", "1706659200", "1706659200000", "20240131", "31/01/2024 00:00"]
)
def test_timestamp_formats(written):
    assert parse_event_time(written) == datetime(2024, 1, 31, tzinfo=UTC)


_CELLS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
_FIELDS = ["id", "text", "labels", "accepted", "user_id", "item_id", "event", "time", "weight", "guests", "total"]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.dictionaries(st.sampled_from(_FIELDS), _CELLS, max_size=3))
def test_a_row_is_rejected_or_its_validation_is_idempotent(models, changes):
    row = {"text": "a", "labels": "7", "user_id": "a", "item_id": "b", "guests": 1, "total": 1} | changes
    for model in models.values():
        try:
            (example,) = validate_feedback(model, [row]).examples
        except InputError:
            continue
        assert validate_feedback(model, [example.row]).examples == [example]
