"""The simple baselines in the report, in `evaluate` and in the gate."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse import csr_array

import factorline_training
from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS
from factorline.errors import InputError
from factorline.scoring.csr import CsrMatrix
from factorline.tasks.recommend.scorer import UserProfile
from factorline_training.tasks.recommend.baselines import rank_cooccurring_items
from factorline_training.tasks.recommend.gate_inputs import check_baselines
from factorline_training.tasks.recommend.summary import format_report, list_warnings
from factorline_training.tasks.registry import get_task

USER_COUNT = 120
TRAINING_DAY_COUNT = 100


@pytest.fixture(scope="module")
def grocery_log():
    """Each user buys their own three staples again and again, and the fashionable items change every 30 days."""
    random = np.random.default_rng(0)
    rows = []
    for user in range(USER_COUNT):
        staples = random.choice(60, 3, replace=False)
        for day in range(user % 5, TRAINING_DAY_COUNT + 10, 5):
            rows.append((f"u{user}", f"staple-{random.choice(staples)}", day))
            rows.append((f"u{user}", f"fashion-{(day + 10) // 30}-{random.integers(14)}", day))
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "day"])
    return log.assign(timestamp=1_700_000_000 + 86_400 * log.day)


@pytest.fixture(scope="module")
def grocery(grocery_log, tmp_path_factory):
    training_log = grocery_log[grocery_log.day < TRAINING_DAY_COUNT]
    return factorline_training.train(training_log, tmp_path_factory.mktemp("grocery") / "v")


def compute_ndcg(ranking, expected_items, depth):
    discounts = 1 / np.log2(np.arange(depth) + 2)
    hits = [id in expected_items for id in ranking[:depth]]
    return discounts[: len(hits)] @ hits / discounts[: len(expected_items)].sum()


def test_the_report_has_tuned_baselines_and_the_share_of_repeats(grocery):
    report = grocery.report
    bestsellers = report["baselines"]["bestsellers"]
    assert bestsellers["window_days"] <= 14
    assert bestsellers["metrics"]["ndcg@10"] > 0.4
    repeats = report["repeats"]
    assert 0.4 < repeats["share"] < 0.8
    assert list(repeats["baselines"]) == ["bestsellers", "own_most_chosen", "cooccurrence"]
    assert repeats["baselines"]["own_most_chosen"]["metrics"]["ndcg@10"] > 0.3
    assert any("--include-seen" in note for note in report["notes"])
    assert "the user's own most chosen items" in format_report(report)


def test_a_log_without_repeats_or_times_has_no_view_with_seen_items(books):
    assert books.report["repeats"] == {"share": 0}
    assert books.report["baselines"]["bestsellers"]["window_days"] is None
    assert books.report["baselines"]["bestsellers"]["interval"][0] > 0


@pytest.mark.parametrize("include_seen", [False, True])
def test_evaluate_matches_an_independent_comparison_with_bestsellers(grocery, grocery_log, include_seen):
    past = grocery_log[grocery_log.day < TRAINING_DAY_COUNT]
    test = grocery_log[grocery_log.day >= TRAINING_DAY_COUNT]
    report = factorline_training.evaluate(grocery, test, include_seen=include_seen)
    baseline = report["baselines"]["bestsellers"]

    recent = past[past.day > past.day.max() - (baseline["window_days"] or np.inf)]
    counts = pd.concat([part.groupby("item_id").user_id.nunique() for part in (recent, past)], axis=1, keys=["a", "b"])
    bestsellers = counts.fillna(0).sort_index().sort_values(["a", "b"], ascending=False).index
    seen_items = past.groupby("user_id").item_id.agg(set)
    model_scores = []
    baseline_scores = []
    for user, items in test.groupby("user_id").item_id.agg(set).items():
        excluded = set() if include_seen else seen_items[user]
        if items - excluded:
            ranking = [item["id"] for item in grocery.recommend(user, include_seen=include_seen)["items"]]
            model_scores.append(compute_ndcg(ranking, items - excluded, 10))
            baseline_scores.append(compute_ndcg([id for id in bestsellers if id not in excluded], items - excluded, 10))
    assert report["users"]["known"] == len(model_scores)
    assert report["metrics"]["known"]["ndcg@10"] == pytest.approx(np.mean(model_scores))
    assert baseline["metrics"]["ndcg@10"] == pytest.approx(np.mean(baseline_scores))
    expected_interval = stats.ttest_rel(model_scores, baseline_scores).confidence_interval()
    assert baseline["interval"] == pytest.approx(list(expected_interval), abs=0.002)
    test_pairs = test[["user_id", "item_id"]].drop_duplicates().to_numpy()
    assert report["repeats"]["share"] == pytest.approx(np.mean([id in seen_items[user] for user, id in test_pairs]))
    assert any("--include-seen" in note for note in report["notes"]) != include_seen


def test_include_seen_is_refused_for_another_task():
    with pytest.raises(InputError, match="--include-seen has no use"):
        get_task("label").evaluate_with_seen_items(SimpleNamespace(task="label"), "test.csv", None)


@pytest.mark.parametrize("density", [0.01, 0.3])
def test_cooccurrence_ranks_by_the_sum_of_item_cosines(density):
    random = np.random.default_rng(0)
    user_items = (random.random((300, 200)) < density).astype(float)
    normalized = user_items / np.sqrt(np.maximum(user_items.sum(axis=0), 1))
    histories = [np.sort(random.choice(200, 12, replace=False)) for _ in range(70)]
    profiles = [UserProfile(items, random.random(12), EMPTY_INDICES, EMPTY_WEIGHTS) for items in histories]
    fallback = np.full((len(profiles), 5), -1)
    ranked = rank_cooccurring_items(CsrMatrix.from_scipy(csr_array(user_items)), profiles, histories, fallback)
    for profile, items in zip(profiles, ranked, strict=True):
        scores = profile.weights @ (normalized.T @ normalized)[profile.items]
        scores[profile.items] = 0
        np.testing.assert_allclose(scores[items], np.sort(scores)[::-1][:5], rtol=1e-5)


def create_report(name, difference):
    baseline = {
        "metrics": {"ndcg@10": 0.3},
        "difference": difference,
        "interval": [difference - 0.02, difference + 0.02],
    }
    if name == "bestsellers":
        return {"baselines": {name: baseline | {"window_days": 7}}, "repeats": {"share": 0}}
    return {"baselines": {}, "repeats": {"share": 0.1, "baselines": {name: baseline}}}


@pytest.mark.parametrize(
    ("name", "difference", "active_difference", "active_score", "expected"),
    [
        ("bestsellers", -0.05, 0.05, 0.35, "0.250 against 0.300 for bestsellers of the last 7 days"),
        ("bestsellers", -0.05, 0.05, 0.25, None),
        ("bestsellers", -0.01, 0.05, 0.35, None),
        ("own_most_chosen", -0.05, 0.05, 0.35, "with seen items included is 0.250"),
        ("own_most_chosen", -0.05, 0.01, 0.35, None),
    ],
)
def test_the_gate_rejects_losing_to_a_baseline_that_the_active_version_beats(
    name, difference, active_difference, active_score, expected
):
    validation = SimpleNamespace(
        active=SimpleNamespace(comparable_mask=np.ones(50, dtype=bool), predictions=np.full(50, active_score)),
        baselines={"recommending recent bestsellers": np.full(50, 0.3)},
        score_predictions=np.asarray,
    )
    context = SimpleNamespace(active=SimpleNamespace(report=create_report(name, active_difference)))
    report = create_report(name, difference)
    rejection = check_baselines(report, validation, context)
    assert expected in rejection if expected else rejection is None
    assert bool(list_warnings(report)) == (difference == -0.05)
