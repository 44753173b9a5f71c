"""Importance, contributions, leakage warnings and unknown inputs, on tables with planted effects."""

import numpy as np
import pytest

import factorline_training
from factorline.settings import ReaderOptions
from factorline_training.evaluation.metrics import compute_reliability
from factorline_training.tasks.predict.evaluate import evaluate_predictor
from factorline_training.tasks.predict.summary import format_report
from support import write_csv

REGION_EFFECTS = {"north": -1.0, "south": 1.0}


def generate_rows(row_count, seed, kind):
    """`income` is skewed and matters most, then `region`, then `age`. `note` is often blank, and `noise` is nothing."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(row_count):
        income = round(float(random.exponential()), 3)
        age = round(float(random.uniform(20, 60)), 1)
        region = str(random.choice(list(REGION_EFFECTS)))
        note = str(random.choice(["", "called"]))
        score = 2.5 * income + REGION_EFFECTS[region] + (age - 40) / 20 - 4
        y = round(score + random.normal(0, 1), 3)
        if kind == "binary":
            y = "yes" if score + random.logistic() > 0 else "no"
        elif kind == "classes":
            y = ["low", "middle", "high"][np.digitize(score + random.logistic(), [-2.5, 0])]
        rows.append({"noise": random.normal(), "age": age, "region": region, "income": income, "note": note, "y": y})
    return rows


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("explanations")
    return {
        kind: factorline_training.train(
            write_csv(directory / f"{kind}.csv", generate_rows(3000, 0, kind)), directory / kind, target="y"
        )
        for kind in ("number", "binary", "classes")
    }


def omit_columns(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


@pytest.mark.parametrize("kind", ["number", "binary", "classes"])
def test_importance_ranks_planted_effects(models, kind, write):
    report = models[kind].report
    importance = {entry["column"]: entry["importance"] for entry in report["importance"]}
    assert list(importance)[:3] == ["income", "region", "age"]
    assert sum(importance.values()) == pytest.approx(1)
    assert max(importance["noise"], importance["note"]) < 0.07
    assert not any("gives the target away" in note for note in report["notes"])
    assert "income" in format_report(report)
    test_report = evaluate_predictor(models[kind], write(generate_rows(20, 1, kind)), ReaderOptions())
    assert test_report["importance"] == report["importance"]


@pytest.mark.parametrize("kind", ["number", "binary", "classes"])
def test_contributions_add_up_to_the_score(models, kind):
    rows = generate_rows(30, 1, kind)
    rows += omit_columns(rows[:5], "income", "age")
    response = models[kind].score(rows, explain=True)
    totals = np.array([sum(row.values()) for row in response["contributions"]]) + response["baselines"]
    assert totals == pytest.approx(response["scores"], abs=1e-5)
    assert response["scores"] == models[kind].score(rows)["scores"]
    assert response["contributions"][-1]["income"] == 0
    training = models[kind].report["training"]
    averages = (
        [training["class_shares"][name] for name in response["classes"]] if kind == "classes" else training["mean"]
    )
    assert response["baselines"] == pytest.approx(np.broadcast_to(averages, len(rows)), abs=1e-4)
    assert models[kind].score([], explain=True)["contributions"] == []


def test_contributions_are_the_planted_additive_effects(models):
    row = {"noise": 0.3, "age": 50, "region": "north", "income": 2.0, "note": "called"}
    (contributions,) = models["number"].score([row], explain=True)["contributions"]
    expected = {"noise": 0, "age": 0.5, "region": -1, "income": 2.5, "note": 0}
    assert contributions == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("names", [["income"], ["income", "region"]])
def test_predictions_without_a_column_stay_calibrated(models, names):
    rows = generate_rows(6000, 2, "binary")
    scores = np.array(models["binary"].score(omit_columns(rows, *names))["scores"])
    assert compute_reliability(np.array([row["y"] == "yes" for row in rows]), scores)[0] < 0.03

    rows = generate_rows(6000, 2, "number")
    scores = np.array(models["number"].score(omit_columns(rows, *names))["scores"])
    truth = np.array([row["y"] for row in rows])
    assert scores.mean() == pytest.approx(truth.mean(), abs=0.2)  # The median income would give 0.77 less.
    assert np.polyfit(scores, truth, 1)[0] == pytest.approx(1, abs=0.2)

    rows = generate_rows(6000, 2, "classes")
    response = models["classes"].score(omit_columns(rows, *names))
    correct_mask = np.array(response["classes"]) == [row["y"] for row in rows]
    assert compute_reliability(correct_mask, np.array(response["scores"]))[0] < 0.04


def test_an_unknown_number_is_inferred_from_a_correlated_one(train):
    random = np.random.default_rng(0)
    sizes = random.uniform(0, 10, (700, 1)) + random.normal(0, 0.1, (700, 2))
    rows = [{"length": length, "width": width, "y": (length + width) / 2} for length, width in sizes.tolist()]
    model = train(rows, model="bayesian")
    scores = model.score([{"width": 2}, {"width": 8}, {"length": 2}])["scores"]
    assert scores == pytest.approx([2, 8, 2], abs=0.3)
    assert min(entry["importance"] for entry in model.report["importance"]) > 0.1


def test_the_answer_names_blank_and_out_of_range_inputs(models):
    complete_row = {"noise": 0, "age": 30, "region": "north", "income": 1, "note": "called"}
    response = models["binary"].score([complete_row])
    assert (response["blank"], response["out_of_range"]) == ([], [])
    rows = [complete_row | {"age": "400", "region": " ", "noise": "NA"}, complete_row | {"income": -5, "note": None}]
    response = models["binary"].score(rows)
    assert response["blank"] == ["noise", "region", "note"]
    assert response["out_of_range"] == ["age", "income"]
    assert response["ignored"] == []


def test_an_unseen_value_of_a_small_category_is_unknown(models):
    row = {"noise": 0, "age": 30, "income": 1, "note": "called"}
    response = models["binary"].score([row | {"region": "west"}, row])
    assert response["scores"][0] == response["scores"][1]
    assert response["ignored"] == ["region: 'west'"]


def test_a_few_blanks_are_learned_only_if_their_effect_is_significant(train):
    random = np.random.default_rng(0)
    rows = [{"size": size, "code": size % 3, "y": size} for size in random.integers(20, size=1000).tolist()]
    for row in rows[:12]:
        row["size"] = ""
    for row in rows[12:32]:
        row |= {"code": "NA", "y": row["y"] + 15}
    stray, meaningful = train(rows, model="bayesian").score([{"code": 1}, {"size": 5}])["scores"]
    assert stray == pytest.approx(9.5, abs=1)
    assert meaningful > 13


def test_a_blank_that_training_saw_keeps_its_effect(train):
    rows = [{"size": index % 9 if index % 4 else "", "y": index % 5 + 10 * (index % 4 == 0)} for index in range(600)]
    assert train(rows).score([{}])["scores"] == pytest.approx([12], abs=0.5)


@pytest.mark.parametrize("kind", ["number", "binary"])
def test_training_warns_about_a_planted_leak(train, kind):
    rows = generate_rows(700, 0, kind)
    for index, row in enumerate(rows):
        if kind == "number":
            row["invoice"] = round(np.exp(row["y"] / 2), 4)
        else:  # Only a positive row has one, with a few errors.
            row["invoice"] = index % 90 if (row["y"] == "yes") != (index % 50 == 0) else ""
    report = train(rows).report
    (warning,) = [note for note in report["notes"] if "gives the target away" in note]
    assert "'invoice'" in warning
    assert report["importance"][0]["column"] == "invoice"


def test_evaluate_skips_the_row_of_totals_as_training_does(models, write):
    rows = generate_rows(40, 1, "number")
    totals_row = dict.fromkeys(rows[0], "") | {"noise": "Total", "y": 1e6}
    report = evaluate_predictor(models["number"], write([*rows, totals_row]), ReaderOptions())
    assert report["metrics"] == evaluate_predictor(models["number"], write(rows), ReaderOptions())["metrics"]
    assert "row of totals" in report["notes"][0]
