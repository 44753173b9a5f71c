"""Targets, files, side tables, the split and the gate."""

from datetime import date, timedelta
from unicodedata import normalize

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import factorline_training
from factorline.errors import InputError, TrainingError
from factorline.io.table import open_table
from factorline.job_config import TrainingJobConfig
from factorline.settings import Settings
from factorline_training.tasks import detection
from factorline_training.tasks.predict.metrics import compute_auc


def create_sign_rows(answers, size=200):
    return [{"side": "ab"[at % 2], "n": at, "y": answers[at % 2]} for at in range(size)]


@pytest.mark.parametrize(
    ("answers", "settings"),
    [
        (("no", "Yes"), {}),
        (("FALSE", "TRUE"), {}),
        (("0.0", "1.0"), {}),
        (("-1", "+1"), {}),
        (("stayed", "left"), {"positive": "left"}),
        (("1", "2"), {"objective": "logistic"}),
    ],
)
def test_yes_and_no(train, answers, settings):
    no, yes = train(create_sign_rows(answers), **settings).score([{"side": "a", "n": 4}, {"side": "b", "n": 5}])[
        "scores"
    ]
    assert 0 <= no < 0.2 < 0.8 < yes <= 1


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (create_sign_rows(("yes", "yes")), {}, "only the value 'yes' in 200 rows"),
        (create_sign_rows(("", "")), {}, "has no values"),
        ([*create_sign_rows(("cat", "dog")), {"y": "eel"}], {}, "--positive"),
        ([*create_sign_rows((3, 4)), {"y": "five"}], {}, "line 202: 'five' in column 'y' is not a number"),
        (create_sign_rows((3, 4)), {"target": "z"}, "no column 'z'"),
        ([{"id": at, "same": 1, "y": at} for at in range(50)], {}, "no column to predict 'y' from"),
        (create_sign_rows((3, 4)), {"model": "mf"}, "needs users and items"),
        (create_sign_rows((3, 4)), {"model": "fm", "interaction": "neural"}, "has no interaction"),
        (create_sign_rows((3, 4)), {"non_negative": True}, "for deep-out"),
        (create_sign_rows((3, 4)), {"model": "deep-in-cnn"}, "needs a column of text"),
        (create_sign_rows((3, 4)), {"encoders": {"side": "cnn"}}, "the group .side. has none"),
        (create_sign_rows((3, 4)), {"filters": 8}, "filters is for the text CNN"),
        (create_sign_rows((0, 1)), {"objective": "binary"}, "logistic for yes and no"),
        (create_sign_rows((0, 1)), {"negatives": "uniform"}, "negatives is for labelling"),
        (create_sign_rows((0, 1)), {"model": "tagspace"}, "tagspace is for labelling"),
        (create_sign_rows((3, 4)), {"groups": {"a": ["n"], "b": ["n"]}}, "'n' twice"),
        (create_sign_rows((3, 4)), {"encoders": {"z": "layer"}}, "groups are 'side', 'n'"),
    ],
)
def test_refusals(train, rows, settings, message):
    with pytest.raises(InputError, match=message):
        train(rows, **settings)


def test_a_huge_learning_rate_gives_finite_scores_or_names_itself(train, planted):
    try:
        model = train(planted(300), model="neural", learning_rate=1e6, epochs=2)
    except TrainingError as error:
        assert "learning_rate" in str(error)
    else:
        assert np.isfinite(model.score(planted(20))["scores"]).all()


def test_a_tiny_table_trains_unmeasured(train):
    model = train([*create_sign_rows((3, 4), size=4), {"side": "a", "y": ""}])
    assert model.report["rows"] == 0
    assert any("Skipped 1 rows with no target" in note and "line 6" in note for note in model.report["notes"])
    assert 3 <= model.score([{"side": "a"}])["scores"][0] <= 4


def test_copies_do_not_flatter_the_report_and_order_moves_no_row(train):
    random = np.random.default_rng(0)
    noise = [{"shop_id": at, "y": random.normal()} for at in range(500)]
    report, shuffled = train(noise * 2).report, train((noise * 2)[::-1]).report
    assert report["metrics"]["rmse"] > 0.95 * report["constant"]["rmse"]
    assert report["constant"] == pytest.approx(shuffled["constant"])


def test_one_seed_gives_one_model(train, planted):
    first, second = train(planted(300)), train(planted(300))
    assert first.report["metrics"] == second.report["metrics"]
    assert first.score(planted(9)) == second.score(planted(9))


def test_newer_rows_replace_those_with_their_id(train, write):
    old, new = ([row | {"id": row["n"]} for row in create_sign_rows(answers)] for answers in ((3, 4), (8, 7)))
    model = train([write(old), write(new[10:], delimiter=";")])
    assert model.report["training"]["rows"] == 200
    assert model.score([{"side": "a", "n": 100}])["scores"] == pytest.approx([8], abs=0.5)


def test_side_tables_describe_new_items(train, write):
    items = [{"item_id": f"i{at}", "genre": ["jazz", "folk"][at % 2]} for at in range(101)]
    rows = [{"user_id": f"u{at % 7}", "item_id": f"i{at % 100}", "y": 1 + 4 * (at % 2)} for at in range(700)]
    model = train(rows, items=write(items), task="predict")
    asked = [{"user_id": "u1", "item_id": "i100"}, {"user_id": "u1", "item_id": "new", "genre": "folk"}]
    listed, described = model.score(asked)["scores"]
    assert listed < 2 < 4 < described


def test_the_gate(train, planted, write, tmp_path):
    rows = [row | {"y": row["y"] + 10 * (row["shade"] == "red")} for row in planted(1500)]
    active, random = train(rows[:1000]), np.random.default_rng(0)

    def get_gate_result(name, rows, **settings):
        settings = Settings(target="y", **settings)
        recipe = TrainingJobConfig(
            data=[write(rows)], settings=settings, out=tmp_path / name, baseline=active.version_directory.path
        )
        return factorline_training.run_job(recipe)["gate"]

    more = get_gate_result("more", rows)
    assert more["passed"]
    assert "for the active version" in more["detail"]
    assert not get_gate_result("noise", [row | {"y": random.normal()} for row in rows])["passed"]
    weak = get_gate_result("weak", rows, column_types={"shade": "ignore"})
    assert "Worse than the active" in weak["detail"]
    assert "for the active version" in get_gate_result("wider", [row | {"more": 1} for row in rows])["detail"]


def test_libfm(train, tmp_path):
    random = np.random.default_rng(0)
    pairs = random.integers(0, 6, (600, 2)).tolist()
    lines = [f"{1 if (a + b) % 2 else -1} qid:3 {6 + b}:1\t{a}:1.0 99:{1e9 + a}  # row\r\n" for a, b in pairs]
    path = tmp_path / "train.libfm"
    path.write_text("# made by hand\n\n" + "".join(lines) + "0\n")
    model = train(path, target=None, objective="logistic")
    assert model.columns == {"features": "sparse"}
    assert factorline_training.evaluate(model.version_directory.path, path)["metrics"]["auc"] > 0.98
    answer = model.score([{"features": "0:1 7:1 99:1e9 500:1"}, {"features": {"7": 1, "00": 1, "99": 1e9}}])
    assert answer["scores"][0] == pytest.approx(answer["scores"][1])
    assert answer["ignored"] == ["features: '500'"]
    path.write_text("1 0:1\n\n0 3:1 x:2\n")
    with pytest.raises(InputError, match="line 3: 'x:2' does not fit"):
        train(path, target=None)


@pytest.mark.parametrize(
    ("columns", "settings", "task"),
    [
        ("user_id item_id y timestamp", {"target": "y"}, "recommend"),
        ("user_id item_id y", {"target": "y", "model": "mf"}, "predict"),
        ("user_id item_id y text", {"target": "y"}, "predict"),
        ("text labels y", {"target": "y"}, "predict"),
    ],
)
def test_the_task_is_worked_out(write, columns, settings, task):
    with open_table(write([dict.fromkeys(columns.split(), 1)])) as table:
        assert detection.choose_task(table, Settings(**settings), set()) == task


def test_auc_counts_ties_as_half():
    random = np.random.default_rng(0)
    truth, scores = random.integers(2, size=200), random.integers(5, size=200)
    assert compute_auc(truth, scores) == pytest.approx(roc_auc_score(truth, scores))


def test_a_spreadsheet_gives_the_same_model_as_a_clean_file(train, write):
    days = [date(2024, 1, 1) + timedelta(at) for at in range(200)]
    clean = [
        {"city": ["Malmö", "Paris"][at % 2], "day": day.isoformat(), "price": 1000.5 + at % 17, "y": at % 17 + at / 4}
        for at, day in enumerate(days)
    ]
    saved = [
        {
            "City": normalize("NFD", row["city"]),
            "Day": f"{day:%d.%m.%Y}",
            "Price": f"1.{row['price'] - 1000:05.1f} €".replace(".5", ",5"),
            "Y": str(row["y"]).replace(".", ","),
        }
        for row, day in zip(clean, days, strict=True)
    ]
    model = train(write([*saved, {"City": "Total", "Y": "6.500,5"}], delimiter=";"))
    assert model.score(clean) == train(clean).score(clean)


@pytest.mark.parametrize("binary", [False, True])
def test_many_numbers_and_few_rows_get_a_regression(train, binary):
    random = np.random.default_rng(0)
    x = random.normal(size=(700, 60))
    truth = x @ random.normal(size=60) / 60**0.5
    rows = [{f"c{at}": value for at, value in enumerate(row)} for row in x.tolist()]
    model = train([row | {"y": y > 0 if binary else y} for row, y in zip(rows[:500], truth.tolist(), strict=False)])
    scores = np.array(model.score(rows[500:])["scores"])
    assert model.report["training"]["model"] == "additive"
    assert compute_auc(truth[500:], scores) > 0.97 if binary else np.std(scores - truth[500:]) < 0.1
