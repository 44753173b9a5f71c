"""The estimators in scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer, OneHotEncoder

from factorline_training.estimators import TableClassifier, TableRegressor, TextClassifier
from factorline_training.estimators.base import encode_classes
from support import FILLER_TEXT, TOPICS, generate_bills, generate_documents


@pytest.fixture(scope="module")
def bills():
    """The customer matters more than the product, and that more than the guests."""
    frame = pd.DataFrame(generate_bills(240))
    frame.index = pd.Index(frame["total"], name="leak")  # An index is not a feature, even if it has a name.
    return frame.drop(columns="total"), frame["total"]


def test_a_regressor_is_cross_validated_and_its_columns_are_ranked(bills):
    X, y = bills
    regressor = TableRegressor(column_types={"customer": "category"})
    assert cross_val_score(regressor, X, y, cv=2).min() > 0.95
    regressor.fit(X, y)
    assert list(regressor.model_.columns) == list(regressor.feature_names_in_) == list(X.columns)
    assert regressor.report_["training"]["target"] == "total"
    importances = permutation_importance(regressor, X, y, n_repeats=2, random_state=0).importances_mean
    assert importances[0] > importances[1] > importances[2] > 0
    assert regressor.feature_importances_.argsort().tolist() == [2, 1, 0]

    expected = regressor.predict(X)
    assert pickle.loads(pickle.dumps(regressor)).predict(X).tolist() == expected.tolist()
    assert regressor.predict(pl.DataFrame(X.to_dict("list"))).tolist() == expected.tolist()
    with pytest.warns(UserWarning, match="feature names"):
        assert regressor.predict(X.to_numpy()).tolist() == expected.tolist()


def test_a_pipeline_may_pass_a_sparse_matrix(bills):
    X, y = bills
    encoder = make_column_transformer((OneHotEncoder(), list(X.columns)), sparse_threshold=1)
    assert make_pipeline(encoder, TableRegressor()).fit(X[:180], y[:180]).score(X[180:], y[180:]) > 0.95


@pytest.mark.parametrize("classes", [("no", "NA"), (True, False), (2.0, -1.0, 10.0), ("low", "Low", "high")])
def test_a_classifier_returns_the_values_of_y_with_probabilities_in_their_order(classes):
    X = pl.DataFrame({"target": ["red", "green", "blue"][: len(classes)] * 20})
    y = np.array(classes * 20)
    classifier = TableClassifier().fit(X, y)
    assert classifier.classes_.tolist() == sorted(classes)
    assert classifier.predict(X).tolist() == y.tolist()
    assert classifier.predict_proba(X).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("classes", "expected_names"),
    [
        (["ham", "spam"], ["ham", "spam"]),
        ([-1.0, 2.0], ["-1", "2"]),
        (["01", "1"], ["class_0", "class_1"]),
        (["", "a"], ["class_0", "class_1"]),
    ],
)
def test_a_served_model_has_the_classes_own_names_where_they_are_unambiguous(classes, expected_names):
    assert encode_classes(np.array(classes))[1] == expected_names


@pytest.mark.parametrize(
    ("estimator", "X", "message"),
    [
        (TableRegressor(dimensions=0), [[1], [2]], "dimensions"),
        (TableRegressor(settings={"colour": 1}), [[1], [2]], "colour"),
        (TextClassifier(), [[1, 2], [3, 4]], "sequence of texts"),
        (TextClassifier(), ["a", 2], r"X\[1\] must be a string"),
    ],
)
def test_invalid_parameters_and_inputs_raise_value_errors(estimator, X, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, [0, 1])


def test_a_text_classifier_predicts_one_class_in_a_pipeline():
    documents = pd.DataFrame(generate_documents(400)).query("not labels.str.contains(';')")
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame["text"]), TextClassifier(dimensions=32))
    pipeline = clone(pipeline).fit(documents, documents["labels"])
    classifier = pickle.loads(pickle.dumps(pipeline[-1]))
    assert classifier.predict(list(TOPICS.values())).tolist() == list(TOPICS)
    probabilities = classifier.predict_proba([FILLER_TEXT, None])
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities[1] == pytest.approx(documents["labels"].value_counts(normalize=True).sort_index())


@pytest.mark.long
def test_a_text_classifier_takes_an_indicator_matrix_and_feature_columns():
    documents = pd.DataFrame(generate_documents(500)).assign(id="same", noise=["a", "b"] * 250)
    y = MultiLabelBinarizer().fit_transform(documents["labels"].str.split(";"))
    X = documents[["id", "text", "noise"]]
    classifier = TextClassifier(text_columns=["text"], feature_columns=["noise"], dimensions=32).fit(X[:400], y[:400])
    assert classifier.report_["training"]["documents"] == 400
    assert classifier.score(X[400:], y[400:]) > 0.8
    importances = permutation_importance(classifier, X[400:], y[400:], n_repeats=1, random_state=0).importances_mean
    assert importances.argmax() == 1


@pytest.mark.long
def test_a_grid_search_runs_in_worker_processes(bills):
    X, totals = bills
    y = totals > 40
    grid = {"column_types": [{"customer": "ignore"}, {"customer": "category"}], "dimensions": np.array([8])}
    search = GridSearchCV(TableClassifier(), grid, cv=2, scoring="roc_auc", n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_params_["column_types"] == {"customer": "category"}
    assert search.best_score_ > 0.95
    importances = permutation_importance(search.best_estimator_, X, y, n_repeats=1, n_jobs=2, random_state=0)
    assert importances.importances_mean.argmax() == 0


@pytest.mark.long
def test_a_text_classifier_is_tuned_in_worker_processes():
    documents = pd.DataFrame(generate_documents(400)).query("not labels.str.contains(';')")
    search = GridSearchCV(TextClassifier(), {"dimensions": [32]}, cv=2, n_jobs=2, refit=False, error_score="raise")
    assert search.fit(documents["text"].tolist(), documents["labels"]).best_score_ > 0.8


def test_columns_that_differ_only_in_letter_case_keep_their_importances():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "A"])
    importances = TableRegressor().fit(X, 3 * X["A"]).feature_importances_
    assert importances[1] > 10 * abs(importances[0])
