"""Column types of a table, and missing, unseen and invalid values."""

import json
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factorline_training
from factorline.errors import InputError
from factorline.features.featurizers import NumberFeaturizer
from factorline_training.features.columns import encode_quantities
from factorline_training.tasks.predict import pipeline

WORDS = ["table", "chair", "window", "street", "garden", "river", "market", "engine", "paper", "bottle"]


def generate_rows(row_count=1500, seed=0):
    """Every column but the ids adds 1 to the target's variance."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(row_count):
        day = date(2024, 1, 1) + timedelta(int(rng.integers(300)))
        vector = rng.normal(size=3).round(3)
        colour = rng.integers(2)
        tags = rng.permutation(["a", "b", "c", "d"])[:2]
        sentiment = rng.integers(2)
        amount = rng.random()
        words = " ".join(rng.choice(WORDS, 8))
        y = 2 * (colour + ("a" in tags) + (day.weekday() > 3) + sentiment) + 3.5 * amount + vector[0]
        rows.append(
            {
                "id": f"{seed}-{index}",
                "shop_id": str(rng.integers(20)),
                "colour": ["Red", "Blue"][colour],
                "amount": round(1e9 + amount, 4) if index % 50 else "",
                "tags": "|".join(tags),
                "day": day.isoformat(),
                "note": f"{words} was {['awful', 'lovely'][sentiment]}",
                "vector": json.dumps(vector.tolist()),
                "y": round(1e9 + y, 3),
            }
        )
    return rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return factorline_training.train(
        pd.DataFrame(generate_rows()).astype(str), tmp_path_factory.mktemp("m") / "v", target="y"
    )


def test_infers_and_learns_from_every_type(model):
    expected_types = ["ignore", "id", "category", "number", "set", "date", "text", "vector"]
    assert list(model.report["training"]["columns"].values()) == expected_types
    assert "id" not in model.columns
    rows = generate_rows(300, seed=1)
    assert np.std(np.array(model.score(rows)["scores"]) - [row["y"] for row in rows]) < 0.6


def test_request_accepts_native_json_and_python_types(model):
    row = generate_rows(2, seed=1)[1]
    typed = row | {
        "shop_id": float(row["shop_id"]),
        "amount": str(row["amount"]),
        "tags": row["tags"].split("|"),
        "day": date.fromisoformat(row["day"]),
        "vector": json.loads(row["vector"]),
        "colour": f" {row['colour'].upper()}",
    }
    assert model.score([{name.title(): value for name, value in typed.items()}]) == model.score([row])


def test_unseen_values_are_reported(model):
    response = model.score([{"colour": "Teal", "tags": ["a", "z"], "note": "qzx", "size": 3, "amount": float("nan")}])
    assert response["ignored"] == ["column 'size'", "colour: 'Teal'", "tags: 'z'", "note: 'qzx'"]
    assert 1e9 < response["scores"][0] < 1e9 + 12


@pytest.mark.parametrize(
    "row",
    [{"amount": "lots"}, {"amount": float("inf")}, {"amount": [1]}, {"day": "soon"}, {"vector": [1]}, {"colour": {}}],
)
def test_invalid_value_error_names_row_and_column(model, row):
    with pytest.raises(InputError, match=f"Row 2: .* in column '{next(iter(row))}' is not"):
        model.score([{}, row])


_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(row=st.dictionaries(st.sampled_from(list(generate_rows(1)[0])), _JSON, max_size=2))
def test_any_json_gets_a_finite_score_or_an_input_error(model, row):
    try:
        assert np.isfinite(model.score([row])["scores"]).all()
    except InputError as error:
        assert "in column" in str(error)


def test_invalid_file_error_names_the_line(model, train, write):
    rows = generate_rows(300)
    rows[201]["amount"] = "twelve"
    with pytest.raises(InputError, match="line 203: 'twelve' in column 'amount' is not a number"):
        train(rows)
    with pytest.raises(InputError, match="line 203: 'twelve'"):
        list(model.score_file(write(rows)))
    with pytest.raises(InputError, match="lacks the column 'colour'"):
        list(model.score_file(write([{k: v for k, v in rows[0].items() if k != "colour"}])))


def test_declared_types_override_inference(train):
    model = train(generate_rows(200), column_types={"Shop ID": "number", "note": "ignore"})
    assert model.columns["shop_id"] == "number"
    assert "note" not in model.columns
    with pytest.raises(InputError, match="names the column 'shop'"):
        train(generate_rows(200), column_types={"shop": "id"})


def test_ambiguous_dates_need_a_format(train):
    rows = [{"day": f"{1 + index % 12:02}/{1 + index % 7:02}/2024", "y": index % 12} for index in range(200)]
    with pytest.raises(InputError, match=r"fits both .* --time-format"):
        train(rows)
    model = train(rows, time_format="%d/%m/%Y")
    assert model.score([{"day": "03/02/2024"}]) == model.score([{"day": "2024-02-03"}])


def test_ids_stay_distinct(train):
    ids = ["007", "7", "9007199254740993", "9007199254740992", "NA", "na", "a/b", "Åsa"]
    model = train([{"shop_id": ids[index % 8], "y": index % 8 + index % 3 / 100} for index in range(400)])
    assert model.score([{"shop_id": id} for id in ids])["scores"] == pytest.approx(range(8), abs=0.2)


def test_training_and_requests_encode_alike(train, monkeypatch):
    designs = []
    fit = pipeline.fit_shallow
    monkeypatch.setattr(pipeline, "fit_shallow", lambda *arguments: designs.append(arguments[1]) or fit(*arguments))
    rows = [
        row | {"y": row["y"] + 9 * (int(row["shop_id"]) % 2 == (row["colour"] == "Red"))} for row in generate_rows(2000)
    ]
    for overrides in ({"column_types": {"note": "ignore"}}, {"model": "bayesian", "dimensions": 8}):
        model = train(rows, **overrides)
        assert bool(model.features.crosses) == ("model" not in overrides)
        assert abs(model.features.encode_records(rows, {}) - designs[-1].x).max() < 1e-5


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sets(st.integers(-50, 50), min_size=1), st.floats(-60, 60))
def test_number_is_interpolated_between_knots(knots, number):
    knots = sorted(knots)
    indices, weights = NumberFeaturizer("n", knots, ".").encode(number, [])
    assert sum(weights) == pytest.approx(1)
    assert weights[0] == max(weights)
    matrix = encode_quantities(NumberFeaturizer("n", knots, "."), np.array([number, np.nan])).toarray()
    assert matrix[0, indices] == pytest.approx(weights, abs=1e-6)
    assert matrix[1, -1] == 1
    assert np.array(knots)[indices] @ weights == pytest.approx(np.clip(number, knots[0], knots[-1]), abs=1e-9)


def test_codes_with_underscores_are_not_numbers(train):
    codes = ["1_2", "12", "3_4"]
    rows = [{"code": codes[index % 3], "codes": f"[{codes[index % 2]}, 5]", "y": index % 3} for index in range(90)]
    model = train(rows)
    assert model.report["training"]["columns"] == {"code": "category", "codes": "set"}
    assert model.score(rows[:3])["scores"] == pytest.approx([0, 1, 2], abs=0.2)
    with pytest.raises(InputError, match="'1_2', which is no number"):
        train(rows, target="code")


def test_title_row_may_contain_the_target_name(train, tmp_path):
    path = tmp_path / "titled.csv"
    path.write_text("Sales,\nshop,sales\n" + "north,3\nsouth,5\n" * 20)
    assert list(train(path, target="sales").columns) == ["shop"]
