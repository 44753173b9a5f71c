"""One class a document, and negative examples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

import factorline_training
from factorline.errors import NotFoundError
from factorline.scoring.calibration import Calibration
from factorline_training.tasks.label.calibration import create_prior_calibration
from factorline_training.tasks.label.summary import format_report

CLASS_COUNT = 14


def generate_rows(row_count, seed, negative_share=0.0):
    """Return rows whose one topic word reveals their class, except that classes 0 and 1 share theirs."""
    random = np.random.default_rng(seed)
    rows = []
    for class_index in random.integers(CLASS_COUNT, size=row_count).tolist():
        filler = " ".join(f"w{number}" for number in random.integers(60, size=5))
        if random.random() < negative_share:
            rows.append({"text": f"{filler} topic{class_index} unsubscribe", "labels": []})
        else:
            rows.append({"text": f"{filler} topic{max(class_index, 1)}", "labels": [f"c{class_index}"]})
    return rows


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    frame = pd.DataFrame(generate_rows(1600, 0, negative_share=0.15))
    return factorline_training.train(frame, tmp_path_factory.mktemp("classes") / "version")


def test_scores_sum_to_at_most_one_for_every_top(classifier, jobs):
    texts = ["topic2 w1 w2 w3 w4 w5", "topic2 topic3 topic4 w1 w2 w3", "w1 w2 w3 w4 w5 w6"]
    results = classifier.label(texts, top=100)["results"]
    for result, short_result in zip(results, classifier.label(texts, top=3)["results"], strict=True):
        assert len(result["labels"]) == CLASS_COUNT
        assert sum(label["score"] for label in result["labels"]) <= 1
        assert result["labels"][:3] == short_result["labels"]
    assert results[0]["labels"][0]["score"] > 0.8
    assert "accuracy" not in jobs.report["metrics"]
    assert sum(label["score"] for label in jobs.label("Python and SQL developer")["results"][0]["labels"]) > 1


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(-8, 8), min_size=1, max_size=60), st.floats(-5, 10))
def test_exclusive_probabilities_keep_their_order_and_sum_to_at_most_one(scores, intercept):
    calibration = Calibration(**vars(create_prior_calibration()) | {"intercept": intercept, "is_exclusive": True})
    ranked_scores = np.sort(scores)[None, ::-1]
    features = np.ones((1, 4))
    (probabilities,) = calibration.compute_probabilities(ranked_scores, features)
    assert probabilities.sum() <= 1
    assert (np.diff(probabilities) <= 1e-12).all()
    assert probabilities[:12] == pytest.approx(calibration.compute_probabilities(ranked_scores[:, :12], features)[0])


def test_class_metrics_match_scikit_learn(classifier):
    rows = generate_rows(400, 1)
    report = factorline_training.evaluate(classifier, pd.DataFrame(rows))
    true_classes = [row["labels"][0] for row in rows]
    predicted = [result["labels"][0]["id"] for result in classifier.label([row["text"] for row in rows])["results"]]
    assert report["metrics"]["accuracy"] == pytest.approx(accuracy_score(true_classes, predicted))
    assert report["metrics"]["macro_f1"] == pytest.approx(f1_score(true_classes, predicted, average="macro"))
    for confusions in (report["confusions"], classifier.report["confusions"]):
        assert {confusions[0]["true"], confusions[0]["predicted"]} == {"c0", "c1"}
    assert "Most confused: 'c" in format_report(report)


def test_negative_examples_teach_that_nothing_applies(classifier):
    texts = ["w1 w2 w3 w4 w5 topic5", "w1 w2 w3 w4 w5 topic5 unsubscribe"]
    results = classifier.label(texts, threshold=classifier.threshold)["results"]
    assert [[label["id"] for label in result["labels"]] for result in results] == [["c5"], []]
    assert classifier.report["negative_documents"] > 20
    assert classifier.report["metrics"]["negative_recall"] > 0.9
    assert classifier.report["metrics"]["accuracy"] > 0.85


def test_the_null_label_is_never_listed(classifier):
    assert len(classifier.entries()) == classifier.label_count == classifier.report["training"]["labels"] == CLASS_COUNT
    assert len(classifier.similar("c2", top=100)["items"]) == CLASS_COUNT - 1
    with pytest.raises(NotFoundError):
        classifier.similar("")


def test_a_metric_that_does_not_apply_is_none(classifier, jobs):
    report = factorline_training.evaluate(classifier, pd.DataFrame(generate_rows(30, 2, negative_share=1)))
    assert report["metrics"]["negative_recall"] > 0.9
    assert [report["metrics"][name] for name in ("auc", "ndcg@5", "f1")] == [None] * 3
    assert report["metrics"]["rare"]["recall"] is None

    report = factorline_training.evaluate(jobs, pd.DataFrame({"text": ["We sail."], "labels": ["never-seen"]}))
    assert report["metrics"]["auc"] is report["popular"]["auc"] is None
    assert next(line for line in format_report(report).splitlines() if "AUC" in line).split()[-2:] == ["n/a", "n/a"]
