"""One value means one thing, in every file, request and version."""

import json
from datetime import date, timedelta

import numpy as np
import pytest

import factorline_training
from factorline.errors import InputError
from factorline.job_config import TrainingJobConfig
from factorline.settings import ReaderOptions, Settings


def create_binary_rows(common, rare, size=300):
    return [{"side": "ab"[at % 3 == 0], "n": at, "y": (common, rare)[at % 3 == 0]} for at in range(size)]


def create_price_rows(mark, start=0):
    return [{"price": str(at % 64 / 8).replace(".", mark), "n": at, "y": at % 64} for at in range(start, start + 256)]


@pytest.fixture
def run_gate(write, tmp_path):
    def get_gate_result(active, rows):
        settings, out = Settings(target="y"), tmp_path / "next"
        recipe = TrainingJobConfig(
            data=[write(rows)], settings=settings, out=out, baseline=active.version_directory.path
        )
        return factorline_training.run_job(recipe)["gate"]

    return get_gate_result


@pytest.mark.parametrize(
    ("common", "rare", "yes"),
    [
        ("yes", "none", "yes"),
        ("other", "no", "other"),
        ("positive", "negative", "positive"),
        ("ja", "nein", "ja"),
        ("spam", "not spam", "spam"),
        ("stayed", "left", "left"),
        ("pass", "fail", "pass"),
        ("m", "f", "f"),
    ],
)
def test_a_word_that_says_yes_or_no_is_believed_however_rare(train, common, rare, yes):
    assert train(create_binary_rows(common, rare)).report["training"]["yes"] == yes


def test_blanks_that_may_mean_no_are_named(train):
    with pytest.raises(InputError, match="if they mean no"):
        train(create_binary_rows("yes", ""))


def test_figures_without_a_yes_come_with_a_warning(train, write):
    model = train([{"n": at, "y": int(at in (3, 77))} for at in range(300)])
    measured = factorline_training.evaluate(model.version_directory.path, write([{"n": 1, "y": 0}] * 9))
    for report in (model.report, measured):
        assert any("too few for the figures" in note for note in report["notes"])


@pytest.mark.parametrize(("trained", "scored"), [",.", ".,"])
def test_a_file_is_scored_by_its_own_decimal_mark(train, write, trained, scored):
    model, path = train(create_price_rows(trained)), write(create_price_rows(scored))
    asked = [row | {"price": float(row["price"])} for row in create_price_rows(".")]
    lines = path.with_suffix(".jsonl")
    lines.write_text("\n".join(map(json.dumps, asked)))
    for file in (path, lines):
        assert next(model.score_file(file)) == model.score(asked)["scores"]


def test_files_with_different_decimal_marks_train_as_clean_ones_do(train, write):
    mixed, clean = (train([write(create_price_rows(".")), write(create_price_rows(mark, 256))]) for mark in ",.")
    assert mixed.score(create_price_rows(".")) == clean.score(create_price_rows("."))


def test_one_stray_comma_changes_no_other_number(train):
    stray, clean = ([*create_price_rows("."), {"price": price, "n": 0, "y": 12}] for price in ("1,5", "1.5"))
    assert train(stray).score(clean) == train(clean).score(clean)


def test_ids_that_pandas_saved_as_floats(train, write):
    items = write([{"item_id": at, "genre": ["jazz", "folk"][at % 2]} for at in range(5)])
    model = train([{"item_id": float(at % 5), "n": at, "y": at % 5} for at in range(300)], items=items)
    answer = model.score([{"item_id": id, "n": 100} for id in (4, 4.0, "4", "4.0")])
    assert answer == {"scores": pytest.approx([4] * 4, abs=0.2), "ignored": [], "blank": [], "out_of_range": []}


def test_an_index_with_fractions_is_no_row_number(train):
    rows = [{"index": 90 + at / 7, "row": at, "y": at} for at in range(100)]
    assert train(rows).columns == {"index": "number"}


@pytest.mark.parametrize("settings", [{"id_column": "serial"}, {}])
def test_a_running_number_does_not_part_copies(train, settings):
    noise = [{"shop_id": at, "y": y} for at, y in enumerate(np.random.default_rng(0).normal(size=300))]
    report = train([row | {"serial": at} for at, row in enumerate(noise * 3)], **settings).report
    assert report["metrics"]["rmse"] > 0.95 * report["constant"]["rmse"]


def test_the_gate_stops_a_scrap_of_the_data(train, run_gate):
    assert not run_gate(train(create_binary_rows("no", "yes")), create_binary_rows("no", "yes", size=20))["passed"]


def test_the_gate_compares_versions_in_any_boolean_format(train, run_gate):
    assert (
        "for the active version" in run_gate(train(create_binary_rows("no", "yes")), create_binary_rows(0, 1))["detail"]
    )


def test_the_gate_names_the_mean_as_the_baseline(train, run_gate):
    values = np.random.default_rng(0).uniform(1, 5, 300)
    noise = [row | {"y": y} for row, y in zip(create_binary_rows(1, 5), values, strict=True)]
    assert "for guessing the mean" in run_gate(train(create_binary_rows(1, 5)), noise)["detail"]


@pytest.mark.parametrize("spelling", [("No", "Yes"), ("n", "y"), ("FALSE", "TRUE")])
def test_true_is_the_yes_of_a_category(train, spelling):
    model = train([{"member": spelling[at % 3 == 0], "n": at, "y": 5 * (at % 3 == 0)} for at in range(300)])
    answer = model.score([{"member": value, "n": 9} for value in (False, "no", 0, True, "true", "yes")])
    assert answer == {
        "scores": pytest.approx([0] * 3 + [5] * 3, abs=0.3),
        "ignored": [],
        "blank": [],
        "out_of_range": [],
    }
    assert model.inputs() == [
        {"name": "member", "type": "category", "values": list(spelling)},
        {"name": "n", "type": "number"},
    ]


def test_whole_numbers_beyond_a_float_stay_distinct(train):
    first = 2**60
    rows = [{"account": first + at % 2, "n": at, "y": first + at % 2} for at in range(300)]
    model = train(rows, positive=str(first + 1))
    no, yes = model.score([{"account": first}, {"account": str(first + 1)}])["scores"]
    assert no < 0.2 < 0.8 < yes
    with pytest.raises(InputError, match="sent as a string"):
        model.score([{"account": float(first + 1)}])


def test_a_file_is_scored_by_its_own_spelling_of_dates(train, write):
    days = [date(2024, 1, 1) + timedelta(at) for at in range(200)]
    model = train([{"day": day, "n": 1 + at % 2, "y": at + 30 * day.weekday()} for at, day in enumerate(days)])

    def score_days(days, spelling, **layout):
        rows = [{"day": f"{day:{spelling}}", "n": 1} for day in days] + [{"day": "", "n": 1}]
        return next(model.score_file(write(rows), ReaderOptions(**layout)))

    for spelling in ("%d %b %Y", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y"):
        assert score_days(days, spelling) == score_days(days, "%F")
    with pytest.raises(InputError, match="--time-format"):
        score_days(days[:9], "%m/%d/%Y")
    assert score_days(days[:9], "%m/%d/%Y", time_format="%m/%d/%Y") == score_days(days[:9], "%F")


def test_every_blank_is_one_in_a_file_that_spells_dates_its_own_way(train, write):
    model = train([{"day": date(2024, 1, 1) + timedelta(at), "y": at} for at in range(200)])
    scored = write([{"day": day, "note": "x"} for day in ("25/01/2024", "26/03/2024", "?", "#N/A")])
    days = ("2024-01-25", "2024-03-26", None, None)
    assert next(model.score_file(scored)) == model.score([{"day": day} for day in days])["scores"]
