"""Data frames in and out, for each task and each library."""

import inspect
import json
import subprocess
import sys
from dataclasses import fields

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from factorline.bulk import BulkOptions
from factorline.errors import InputError, InputWarning
from factorline.io.table import open_table
from factorline.tasks.model import Model
from support import TOPICS, generate_bills

pytestmark = pytest.mark.filterwarnings("error::factorline.errors.InputWarning")


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.Table.from_pylist], ids=["pandas", "polars", "pyarrow"])
def create_frame(request):
    return request.param


def to_columns(frame):
    return pa.table(frame).to_pydict()


def predict_columns(model, frame, **options):
    predictions = model.predict(frame, **options)
    assert type(predictions) is type(frame)
    return to_columns(predictions)


def test_table_scores_equal_those_of_dictionaries(predictor, create_frame):
    rows = generate_bills(20, seed=4)
    rows[3]["guests"] = None
    expected = predictor.score(rows)["scores"]
    assert predictor.score(create_frame(rows))["scores"] == expected
    with pytest.warns(InputWarning, match="Blank in some rows: 'guests'"):
        assert predict_columns(predictor, create_frame(rows)) == {"score": expected}


def test_contributions_are_columns(predictor, create_frame):
    rows = generate_bills(5)
    expected = predictor.score(rows, explain=True)
    assert predict_columns(predictor, create_frame(rows), explain=True) == {
        "score": expected["scores"],
        "baseline": expected["baselines"],
        **{f"contribution_{name}": [row[name] for row in expected["contributions"]] for name in predictor.columns},
    }


def test_labels_are_lists_in_one_row_for_each_document(labeller, create_frame):
    rows = [{"text": text} for text in [*TOPICS.values(), None]]
    results = labeller.label([row["text"] or "" for row in rows], top=2)["results"]
    assert predict_columns(labeller, create_frame(rows), top=2) == {
        name: [[label[field] for label in result["labels"]] for result in results]
        for name, field in {"labels": "id", "scores": "score", "label_names": "name"}.items()
    }


def test_recommendations_and_pair_scores_equal_those_of_the_methods(recommender, create_frame):
    rows = [{"user_id": "007", "history": None}, {"user_id": None, "history": ["i8", "i12"]}]
    options = {"top": 3, "filter": {"category": "camping"}}
    responses = [recommender.recommend(row["user_id"], row["history"], **options) for row in rows]
    columns = predict_columns(recommender, create_frame(rows), **options)
    assert columns["items"] == [[item["id"] for item in response["items"]] for response in responses]
    assert columns["source"] == ["personal", "personal"]

    pairs = [row | {"item_id": "i16"} for row in rows]
    expected = recommender.score(pairs)
    assert recommender.score(create_frame(pairs)) == expected
    assert predict_columns(recommender, create_frame(pairs)) == {"score": expected["scores"]}


def test_evidence_is_objects_in_pandas_and_json_in_polars(labeller):
    rows = [{"text": TOPICS["baking"]}]
    expected = [label["evidence"] for label in labeller.label(rows, top=2, explain=True)["results"][0]["labels"]]
    assert labeller.predict(pd.DataFrame(rows), top=2, explain=True)["evidence"][0] == expected
    assert json.loads(labeller.predict(pl.DataFrame(rows), top=2, explain=True)["evidence"][0]) == expected


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 7, 2]),
        pd.Index(["c", "a", "b"], name="order"),
        pd.MultiIndex.from_tuples([(1, "a"), (1, "a"), (0, "b")], names=["day", "till"]),
    ],
)
def test_the_pandas_index_and_the_kept_columns_are_unchanged(predictor, index):
    frame = pd.DataFrame(generate_bills(3), index=index).astype({"product": "category"})
    frame["score"] = [2**62, 2, 3]
    frame[0] = "x"
    original = frame.copy()
    predictions = predictor.predict(frame, keep_columns=True)
    pd.testing.assert_frame_equal(frame, original)
    pd.testing.assert_frame_equal(predictions.drop(columns="score"), frame.rename(columns={"score": "input_score"}))
    pd.testing.assert_frame_equal(predictor.predict(frame), predictions[["score"]], check_column_type=False)
    assert predictions["score"].tolist() == predictor.score(generate_bills(3))["scores"]


def test_kept_columns_precede_the_results_also_without_rows(labeller, create_frame):
    frame = create_frame([{"id": 7, "text": TOPICS["baking"], "labels": "old"}])
    columns = predict_columns(labeller, frame, top=1, keep_columns=True)
    assert list(columns) == ["id", "text", "input_labels", "labels", "scores", "label_names"]
    assert (columns["id"], columns["input_labels"], columns["labels"]) == ([7], ["old"], [["baking"]])
    assert predict_columns(labeller, frame[:0], keep_columns=True) == {name: [] for name in columns}


def test_unknown_values_give_one_warning_at_the_callers_line(predictor):
    frame = pd.DataFrame(generate_bills(5)).assign(product="boats")
    with pytest.warns(InputWarning, match="product: 'boats'") as warnings:
        predictor.predict(frame)
    assert [warning.filename for warning in warnings] == [__file__]


def test_another_text_column_can_be_named_and_progress_is_reported(labeller):
    messages = []
    frame = pd.DataFrame({"note": [TOPICS["sailing"]]})
    assert labeller.predict(frame, top=1, text_columns=["note"], progress=messages.append)["labels"][0] == ["sailing"]
    assert [message.fraction for message in messages] == [1]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ([{"guests": 2}], {}, "call label, recommend or score"),
        (pd.Series([1]), {}, r"to_frame\(\)"),
        (pl.LazyFrame({"guests": [1]}), {}, r"collect\(\)"),
        (pd.DataFrame({"guests": [1]}), {}, "lacks the column"),
        (pd.DataFrame(generate_bills(1)), {"threshold": 0.5}, "threshold has no use"),
        (pd.DataFrame(generate_bills(1)), {"treshold": 0.5}, "treshold"),
    ],
)
def test_invalid_arguments_are_named(predictor, frame, options, message):
    with pytest.raises(InputError, match=message):
        predictor.predict(frame, **options)


def test_every_option_of_the_command_is_a_keyword_of_predict():
    assert inspect.signature(Model.predict).parameters.keys() >= {field.name for field in fields(BulkOptions)}


def test_polars_needs_no_other_optional_library(predictor):
    script = """
import sys
sys.modules.update(pandas=None, pyarrow=None, sklearn=None, IPython=None)
import factorline, factorline_training, polars
frame = polars.DataFrame({"customer": ["007"], "product": ["toys"], "guests": [2]})
print(factorline.load(sys.argv[1]).predict(frame)["score"][0])
try:
    import factorline_training.estimators
except ImportError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script, predictor.version_directory.path], text=True)
    score, message = output.splitlines()
    assert [float(score)] == predictor.score([{"customer": "007", "product": "toys", "guests": 2}])["scores"]
    assert "factorline[sklearn]" in message


def test_periods_intervals_and_a_partly_repeated_index_are_read():
    frame = pd.DataFrame({"shop": ["a", "b"], "till": [7, 8], "bin": pd.cut([1, 5], [0, 2])})
    frame["month"] = pd.period_range("2020-01", periods=2, freq="M")
    frame = frame.set_index("shop", drop=False).set_index("till", append=True)
    with open_table(frame) as table:
        assert table.columns == ["till", "shop", "bin", "month"]
        assert list(map(list, table.read_columns(["bin", "month"]))) == [["(0, 2]", None], ["2020-01", "2020-02"]]
