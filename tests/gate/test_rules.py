"""The gate's rules and their arithmetic, on generated scores and without a training."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_rel
from sklearn.metrics import ndcg_score

from factorline.artifacts.directory import VersionDirectory
from factorline.scored_rows import ScoredRows
from factorline_training.evaluation.comparison import estimate_difference
from factorline_training.evaluation.gate import evaluate_gate
from factorline_training.evaluation.outliers import find_outliers
from factorline_training.evaluation.row_metrics import Ndcg, SquaredError
from factorline_training.evaluation.validation_set import ActivePredictions, ValidationSet, hash_ids, hash_rows

ROW_COUNT = 2000
SIGNAL = np.random.default_rng(0).normal(0, 3, 2 * ROW_COUNT)
TRUTH = SIGNAL + np.random.default_rng(1).normal(0, 1, 2 * ROW_COUNT)
ERRORS = np.random.default_rng(2).normal(0, 1, 2 * ROW_COUNT)


class Lineage:
    """Successive versions of a table model, given by their predictions for the first rows of `TRUTH`."""

    def __init__(self, directory):
        self.directory = directory
        self.active = None
        self.active_predictions = None
        self._numbers = count()

    def offer_version(self, predictions, truth=TRUTH, row_count=ROW_COUNT, promote=False):
        version = VersionDirectory(self.directory / str(next(self._numbers)))
        version.path.mkdir()
        all_rows = np.ones(row_count, dtype=bool)
        active = None
        if self.active:
            active = ActivePredictions(self.active_predictions[:row_count], all_rows, ~all_rows, 0.0, 0)
        validation = ValidationSet(
            name="target",
            row_noun="rows",
            metric=SquaredError(),
            keys=np.arange(row_count),
            truth_indptr=np.arange(row_count + 1),
            truth=truth[:row_count],
            subject_hashes=np.zeros((row_count, 2), dtype=np.int64),
            predictions=predictions[:row_count],
            baselines={"guessing the mean": np.zeros(row_count)},
            feedback_mask=all_rows,
            active=active,
        )
        context = SimpleNamespace(active=self.active, job=SimpleNamespace(replaces_data=False))
        result = evaluate_gate([validation], None, context, version)
        if result.passed or promote:
            self.active = SimpleNamespace(version_directory=version)
            self.active_predictions = predictions
        return result


@pytest.fixture
def lineage(tmp_path):
    lineage = Lineage(tmp_path)
    assert lineage.offer_version(SIGNAL).passed
    return lineage


def add_error(rmse_increase):
    return SIGNAL + ERRORS * np.sqrt((1 + rmse_increase) ** 2 - 1)


def test_small_losses_add_up_against_the_reference_set(lineage):
    results = [lineage.offer_version(add_error(0.024 * step)) for step in (1, 2)]
    assert [result.passed for result in results] == [True, False]
    assert "2,000 reference rows" in results[1].detail


def test_a_promoted_version_is_the_new_reference(lineage):
    assert not lineage.offer_version(add_error(0.2), promote=True).passed
    assert lineage.offer_version(add_error(0.21)).passed


def test_the_reference_follows_improvements(tmp_path):
    lineage = Lineage(tmp_path)
    for increase in (0.3, 0, 0, 0, 0, 0, 0, 0.024):
        assert lineage.offer_version(add_error(increase)).passed
    assert not lineage.offer_version(add_error(0.048)).passed


def test_feedback_does_not_rewrite_the_reference(lineage):
    assert "reference rows" in lineage.offer_version(SIGNAL + 1, TRUTH + 1).detail


def test_drift_in_added_rows_passes_and_a_constant_prediction_does_not(lineage):
    is_added = np.arange(2 * ROW_COUNT) >= ROW_COUNT
    constant = lineage.offer_version(SIGNAL + 1, np.where(is_added, 12, TRUTH), 2 * ROW_COUNT)
    drifted = lineage.offer_version(SIGNAL + 1, TRUTH + 2 * is_added, 2 * ROW_COUNT)
    assert not constant.passed
    assert drifted.passed
    assert "drifted" in drifted.detail
    assert lineage.offer_version(SIGNAL + 1, TRUTH + 2 * is_added, 2 * ROW_COUNT).passed


@pytest.mark.parametrize(("rmse_increase", "expected"), [(0.0, True), (0.2, False)])
@pytest.mark.parametrize("candidate_error", [0, 2000])
def test_one_row_neither_decides_nor_hides(tmp_path, rmse_increase, expected, candidate_error):
    lineage = Lineage(tmp_path)
    is_first = np.arange(2 * ROW_COUNT) == 0
    lineage.offer_version(SIGNAL + 1000 * is_first)
    assert lineage.offer_version(add_error(rmse_increase) + candidate_error * is_first).passed == expected


def test_a_few_rows_do_not_excuse_a_model_at_the_baseline(lineage):
    assert "baseline" in lineage.offer_version(np.zeros(12), row_count=12).detail
    assert lineage.offer_version(SIGNAL, row_count=12).passed


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.sets(st.integers(0, 11), min_size=1), min_size=1, max_size=6), st.integers(0, 100))
def test_ndcg_matches_scikit_learn(true_sets, seed):
    scores = np.random.default_rng(seed).random((len(true_sets), 12))
    indptr = np.cumsum([0, *map(len, true_sets)])
    ids = [f"label {index}" for index in range(12)]
    truth = hash_ids(ids, np.concatenate(list(map(list, true_sets))))
    actual = Ndcg(5).score_rows(indptr, truth, hash_ids(ids, np.argsort(-scores)))
    relevance = [[index in true_set for index in range(12)] for true_set in true_sets]
    expected = [ndcg_score([row], [row_scores], k=5) for row, row_scores in zip(relevance, scores, strict=True)]
    np.testing.assert_allclose(actual, expected)


def test_the_standard_error_matches_a_paired_t_test():
    scores, other_scores = np.random.default_rng(0).integers(0, 2, (2, 200)).astype(float)
    estimate = estimate_difference(scores, other_scores)
    assert estimate.mean / estimate.standard_error == pytest.approx(ttest_rel(scores, other_scores).statistic)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.lists(st.integers(0, 9), max_size=4), st.booleans()), max_size=8))
def test_selecting_and_appending_keep_each_row_whole(entries):
    truths = [truth for truth, _ in entries]
    mask = np.array([is_selected for _, is_selected in entries], dtype=bool)
    keys = np.arange(len(entries))
    values = np.array([value for truth in truths for value in truth], dtype=np.int64)
    indptr = np.cumsum([0, *map(len, truths)])
    rows = ScoredRows(keys, indptr, values, keys / 2, keys / 3, np.column_stack((keys, keys)))
    joined = rows.select_rows(mask).append_rows(rows.select_rows(~mask))
    assert sorted(hash_rows(joined)) == sorted(hash_rows(rows))
    for index, key in enumerate(joined.keys):
        assert joined.truth[joined.truth_indptr[index] : joined.truth_indptr[index + 1]].tolist() == truths[key]
        assert joined.scores[index] == key / 2


@pytest.mark.parametrize("distribution", ["pareto", "lognormal", "normal", "poisson"])
def test_natural_tails_have_almost_no_outliers(distribution):
    random = np.random.default_rng(0)
    draw_values = {
        "pareto": lambda: random.pareto(1.2, 2000),
        "lognormal": lambda: random.lognormal(0, 2, 2000),
        "normal": lambda: random.normal(0, 1, 2000),
        "poisson": lambda: random.poisson(0.05, 2000),
    }[distribution]
    samples = [draw_values() for _ in range(200)]
    assert sum(len(find_outliers(values - np.median(values))) > 0 for values in samples) <= 4


def test_several_outliers_do_not_mask_each_other():
    values = np.random.default_rng(0).normal(1000, 300, 2000)
    values[[5, 700, 701]] *= [100, 100, 1000]
    assert find_outliers(values - np.median(values)).tolist() == [5, 700, 701]


def test_slow_drift_passes_while_wrong_predictions_with_the_same_loss_do_not(lineage):
    is_added = np.arange(2 * ROW_COUNT) >= ROW_COUNT
    drifted_truth = TRUTH + 0.2 * SIGNAL * is_added
    wrong_truth = np.where(is_added & (ERRORS > 0.5), np.roll(TRUTH, 1), TRUTH)
    assert lineage.offer_version(1.07 * SIGNAL, drifted_truth, 2 * ROW_COUNT).passed
    assert "reference rows" in lineage.offer_version(1.1 * SIGNAL, wrong_truth, 2 * ROW_COUNT).detail
    assert lineage.offer_version(1.1 * SIGNAL, drifted_truth, 2 * ROW_COUNT).passed
