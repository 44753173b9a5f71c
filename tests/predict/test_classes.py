"""A table's target of K classes, through Python, the command and HTTP."""

import csv
import io
import json

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn import metrics as sklearn_metrics

import factorline
import factorline_training
from factorline.errors import InputError
from factorline.io.output import write_results
from factorline.io.table import open_table
from factorline.job_config import TrainingJobConfig
from factorline.quadratic import Quadratic
from factorline.scoring.one_vs_rest import OneVsRestQuadratic
from factorline.settings import Settings
from factorline_training.evaluation.row_metrics import BrierScore
from factorline_training.tasks.predict.calibration import cross_calibrate, fit_calibration
from support import ADMIN_HEADERS, get_problem_detail, run_factorline, run_test_server, wait_until, write_csv

CLASSES = ["Fair", "Good", "Ideal", "Premium", "Very Good"]


def generate_rows(count, seed=0, classes=CLASSES, noise=0.1):
    """The class is the sum of the user's and the item's number modulo K, which no additive model can learn."""
    random = np.random.default_rng(seed)
    rows = []
    for user, item in random.integers(0, 5, (count, 2)).tolist():
        class_index = random.integers(len(classes)) if random.random() < noise else (user + item) % len(classes)
        weight = round(random.random(), 4)
        rows.append({"user_id": f"u{user}", "item_id": f"i{item}", "weight_kg": weight, "y": classes[class_index]})
    return rows


def get_probability_matrix(response):
    return np.array([list(probabilities.values()) for probabilities in response["probabilities"]])


@pytest.mark.parametrize("model_name", [None, "fm", "convex", "polynomial", "mf", "deep-out", "deep-in", "neural"])
def test_each_model_learns_five_classes(model_name, train, write):
    trained = train(generate_rows(1500), model=model_name)
    model = factorline.load(trained.version_directory.path)
    rows = generate_rows(400, seed=1)
    response = model.score(rows)
    probabilities = get_probability_matrix(response)

    assert list(response["probabilities"][0]) == CLASSES
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-9)
    assert response["classes"] == [CLASSES[index] for index in probabilities.argmax(axis=1)]
    assert response["scores"] == probabilities.max(axis=1).tolist()
    np.testing.assert_allclose(get_probability_matrix(model.score(rows[:1])), probabilities[:1], atol=1e-5)
    assert np.isfinite(get_probability_matrix(model.score([{}, {"user_id": "new"}]))).all()
    assert model.score([]) == {
        "classes": [],
        "scores": [],
        "probabilities": [],
        "ignored": [],
        "blank": [],
        "out_of_range": [],
    }

    # The best possible accuracy is 0.92.
    assert model.report["metrics"]["accuracy"] > 0.85
    assert np.mean(response["scores"]) == pytest.approx(0.92, abs=0.08)
    report = factorline_training.evaluate(model.version_directory.path, write(rows))
    truth = [row["y"] for row in rows]
    assert report["metrics"]["accuracy"] > 0.85
    assert report["metrics"]["accuracy"] == pytest.approx(sklearn_metrics.accuracy_score(truth, response["classes"]))
    assert report["metrics"]["log_loss"] == pytest.approx(sklearn_metrics.log_loss(truth, probabilities))
    expected_f1 = sklearn_metrics.f1_score(truth, response["classes"], average="macro")
    assert report["metrics"]["macro_f1"] == pytest.approx(expected_f1)
    expected_counts = sklearn_metrics.confusion_matrix(truth, response["classes"], labels=CLASSES).tolist()
    assert report["confusion_matrix"] == {"classes": CLASSES, "counts": expected_counts}
    assert report["constant"]["log_loss"] == pytest.approx(np.log(5), abs=0.03)


def test_five_classes_through_the_command_and_http(tmp_path):
    home = tmp_path / "home"
    test_rows = generate_rows(200, seed=1)
    train_file = write_csv(tmp_path / "train.csv", generate_rows(1000))
    test_file = write_csv(tmp_path / "test.csv", test_rows)
    training = run_factorline(home, "train", "cuts", train_file, "--target", "y")
    assert "Macro-F1" in training.stdout and "Confusion matrix" in training.stdout
    report = json.loads(run_factorline(home, "evaluate", "cuts", test_file, "--json").stdout)
    assert report["metrics"]["accuracy"] > 0.85
    results = [json.loads(line) for line in run_factorline(home, "predict", "cuts", test_file).stdout.splitlines()]
    assert [list(result) for result in results] == [["class", "score", "probabilities"]] * 200

    def post_feedback(rows):
        return server.post("/v1/models/cuts/feedback", json={"examples": rows}, headers=ADMIN_HEADERS)

    with run_test_server(home) as server:
        response = server.post_model_request("score", "cuts", rows=test_rows)
        assert response["classes"] == [result["class"] for result in results]
        assert response["scores"] == pytest.approx([result["score"] for result in results])
        assert response["probabilities"][0] == pytest.approx(results[0]["probabilities"])
        pair = server.get("/v1/models/cuts/score", params={"user": "u1", "item": "i3"}).json()
        assert (pair["class"], pair["score"]) == ("Very Good", pair["probabilities"]["Very Good"])
        public_description = server.get("/v1/models/cuts").text
        assert "macro_f1" in public_description and "Very Good" not in public_description

        files = {"data": ("test.csv", test_file.read_bytes())}
        fields = {"part_rows": "100", "format": "csv"}
        job = server.post("/admin/models/cuts/predict", headers=ADMIN_HEADERS, files=files, data=fields).json()["job"]
        assert server.wait_for_job(job)["state"] == "succeeded"
        content = server.get(f"/admin/jobs/{job}/result", headers=ADMIN_HEADERS).content.decode("utf-8-sig")
        table = list(csv.DictReader(io.StringIO(content)))
        assert [row["class"] for row in table] == response["classes"]
        assert float(table[-1]["probability_Good"]) == pytest.approx(response["probabilities"][-1]["Good"])

        assert "must be one of 'Fair'" in get_problem_detail(post_feedback([test_rows[0] | {"y": "Superb"}]), 422)
        new_user_rows = [row | {"user_id": "new", "y": "very  GOOD"} for row in generate_rows(100, seed=2)]
        post_feedback(new_user_rows).raise_for_status()
        record = server.wait_for_job(server.post_retrain("cuts"))
        assert record["state"] == "succeeded", record
        wait_until(lambda: server.post_model_request("score", "cuts", rows=[])["version"] == "2")
        assert set(server.post_model_request("score", "cuts", rows=new_user_rows)["classes"]) == {"Very Good"}


def test_the_gate_compares_models_with_different_classes(train, write, tmp_path):
    rows = generate_rows(1500)
    active = train(rows[:1000])

    def run_gate(name, rows):
        config = TrainingJobConfig(
            data=[write(rows)],
            settings=Settings(target="y"),
            out=tmp_path / name,
            baseline=active.version_directory.path,
        )
        return factorline_training.run_job(config)["gate"]

    # "Best" sorts first, so every other class changes its index.
    new_class_rows = [row | {"user_id": "new", "y": "Best"} for row in generate_rows(100, seed=2)]
    extended = run_gate("extended", rows + new_class_rows)
    assert extended["passed"]
    assert "Brier score" in extended["detail"] and "for the active version" in extended["detail"]
    assert not run_gate("noise", generate_rows(1500, noise=1))["passed"]
    shifted_rows = [row | {"y": CLASSES[CLASSES.index(row["y"]) - 1]} for row in rows[:1000]]
    assert "Worse than earlier versions" in run_gate("shifted", shifted_rows)["detail"]
    renamed_rows = [row | {"y": row["y"] if row["y"] == "Fair" else f"{row['y']} cut"} for row in rows]
    assert "Most of the classes are lost" in run_gate("renamed", renamed_rows)["detail"]
    assert "other answers" in run_gate("binary", generate_rows(1000, classes=["no", "yes"]))["detail"]


def test_integers_are_classes_with_the_softmax_objective(train):
    rows = generate_rows(600, classes=[10, 2, 1])
    assert any("--objective softmax" in note for note in train(rows).report["notes"])
    rows[0]["y"] = f"{rows[0]['y']}.0"
    response = train(rows, objective="softmax").score([{"user_id": "u1", "item_id": "i0"}])
    assert response["classes"] == ["2"]
    assert list(response["probabilities"][0]) == ["1", "2", "10"]


def test_a_small_table_with_blanks_spellings_and_a_rare_class(train, write):
    rows = [{"side": "abc"[index % 3], "n": index, "y": ["Cat", "Dog", "Eel"][index % 3]} for index in range(90)]
    rows += [{"side": "a", "n": 90, "y": " CAT "}, {"side": "d", "n": 91, "y": "Fox"}, {"side": "a", "n": 92, "y": ""}]
    model = train(rows)
    assert model.report["training"]["class_shares"] == {"Cat": 31 / 92, "Dog": 30 / 92, "Eel": 30 / 92, "Fox": 1 / 92}
    assert any("'Fox'" in note and "macro-F1" in note for note in model.report["notes"])

    test_file = write([*rows[:3], rows[0] | {"y": "Gnu"}])
    report = factorline_training.evaluate(model.version_directory.path, test_file)
    assert report["metrics"]["accuracy"] == 0.75
    assert np.sum(report["confusion_matrix"]["counts"]) == 3
    assert any("a class that the model lacks (first on line 5)" in note for note in report["notes"])
    with pytest.raises(InputError, match="none of the model's classes"):
        factorline_training.evaluate(model.version_directory.path, write([rows[0] | {"y": "Gnu"}]))


def test_a_table_without_validation_rows_is_not_calibrated(train):
    model = train([{"side": side, "y": side * 3} for side in "abc" * 2])
    assert model.report["rows"] == 0
    assert sum(model.score([{"side": "a"}])["probabilities"][0].values()) == pytest.approx(1)


def generate_text_rows(count, seed, topics):
    random = np.random.default_rng(seed)
    rows = []
    for topic in random.choice(list(topics), count).tolist():
        words = [*random.choice(topics[topic], 2), *(f"word{index}" for index in random.integers(0, 50, 4))]
        rows.append({"text": " ".join(words), "y": topic})
    return rows


def test_a_text_column_predicts_more_classes_than_one_solver_batch(train):
    topics = {f"topic {index}": [f"key{index}x{suffix}" for suffix in "abc"] for index in range(12)}
    model = factorline.load(train(generate_text_rows(700, 0, topics)).version_directory.path)
    rows = generate_text_rows(100, 1, topics)
    assert model.report["training"]["features"] == 12
    assert np.mean([name == row["y"] for name, row in zip(model.score(rows)["classes"], rows, strict=True)]) > 0.95
    assert model.score([{"text": "qzx"}])["ignored"] == ["text: 'qzx'"]


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        ([f"c{index % 101}" for index in range(404)], {}, "101 distinct values, .* over the limit of 100 classes"),
        (list(range(404)), {"objective": "softmax"}, "over the limit of 100 classes"),
        ([f"name {index}" for index in range(40)], {}, "40 distinct values in 40 rows"),
        (["yes", "no"] * 20 + ["yse"], {}, "in only one row each 'yse'"),
        (CLASSES * 9, {"objective": "squared"}, "squared needs numbers"),
        (CLASSES * 9, {"objective": "logistic"}, "--positive"),
        (CLASSES * 9, {"objective": "softmax", "positive": "Fair"}, "no use for --positive"),
    ],
)
def test_invalid_class_targets_are_rejected(train, values, settings, message):
    with pytest.raises(InputError, match=message):
        train([{"side": "ab"[index % 2], "y": value} for index, value in enumerate(values)], **settings)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_table_of_results_has_a_column_for_each_class(suffix, tmp_path):
    result = {"class": "b c", "score": 0.75, "probabilities": {"a": 0.25, "b c": 0.75}}
    write_results([[], [result], [result]], tmp_path / f"results.{suffix}", "score")
    with open_table(tmp_path / f"results.{suffix}") as table:
        assert table.columns == ["row", "class", "score", "probability_a", "probability_b c"]
        assert table.read_columns(["row", "class", "probability_a"]) == [["1", "2"], ["b c"] * 2, ["0.25"] * 2]


def test_calibration_recovers_distorted_probabilities():
    random = np.random.default_rng(0)
    logits = 1.5 * random.standard_normal((6000, 4))
    expected = softmax(logits, axis=1)
    class_indices = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    distorted = softmax(2 * logits + [1, 0, -1, 0], axis=1)
    assert np.abs(distorted - expected).mean() > 0.08
    calibrated = fit_calibration(distorted, class_indices).calibrate_probabilities(distorted)
    assert np.abs(calibrated - expected).mean() < 0.012
    identity = fit_calibration(distorted[:0], class_indices[:0])
    np.testing.assert_allclose(identity.calibrate_probabilities(expected), expected, atol=1e-6)


def test_a_row_does_not_calibrate_itself():
    random = np.random.default_rng(0)
    probabilities = random.dirichlet(np.ones(3), 50)
    class_indices = random.integers(3, size=50)
    changed_indices = np.r_[(class_indices[0] + 1) % 3, class_indices[1:]]
    before = cross_calibrate(probabilities, class_indices, np.arange(50))
    after = cross_calibrate(probabilities, changed_indices, np.arange(50))
    assert np.array_equal(before[0], after[0])
    assert not np.allclose(before[1], after[1])


def test_stacked_classifiers_of_different_ranks_keep_their_probabilities():
    random = np.random.default_rng(0)
    classifiers = []
    for rank in (0, 2, 5):
        shapes = [(1,), (6, 1), (6, 1, rank), (rank,), (6, 1)]
        classifiers.append(Quadratic(*(random.standard_normal(shape, np.float32) / 2 for shape in shapes), "logistic"))
    x = csr_array(random.standard_normal((20, 6), np.float32))
    expected = np.column_stack([classifier.predict(x) for classifier in classifiers])
    actual = OneVsRestQuadratic.from_classifiers(classifiers).predict(x)
    np.testing.assert_allclose(actual, expected / expected.sum(axis=1, keepdims=True), atol=1e-5)


def test_the_brier_score_counts_a_class_that_the_model_lacks():
    metric = BrierScore(class_hashes=np.array([70, 30]))
    scores = metric.score_rows(np.arange(4), np.array([70, 30, 99]), np.tile([0.8, 0.2], (3, 1)))
    assert scores == pytest.approx([-(0.2**2 + 0.2**2), -(0.8**2 + 0.8**2), -(0.8**2 + 0.2**2 + 1)])
