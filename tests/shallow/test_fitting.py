"""The contract of every shallow solver."""

from functools import cache, partial

import numpy as np
import orjson
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

from factorline.artifacts.directory import VersionDirectory
from factorline.errors import InputError
from factorline.quadratic import Quadratic
from factorline_training.shallow.bayesian import fit_bayesian
from factorline_training.shallow.convex import fit_convex
from factorline_training.shallow.descent import fit_fm

parametrize_solvers = pytest.mark.parametrize(
    "fit",
    [fit_bayesian, fit_fm, fit_convex, partial(fit_convex, diagonal=True, refit="diagonal")],
    ids=["bayesian", "fm", "convex", "convex-diagonal"],
)
GROUPS = np.repeat([0, 1], [40, 41])  # The last item has no rows.
VALIDATION = np.arange(4000) % 8 == 0


def encode_one_hot(users, items):
    return csr_array(np.hstack([np.eye(40)[users], np.eye(41)[items]]), dtype=np.float32)


@cache
def create_synthetic_data(binary):
    """Return training rows, their targets, test rows and their expected values, from an interaction of rank two."""
    random = np.random.default_rng(0)
    users, items = random.integers(0, 40, (2, 5000))
    truth = (random.standard_normal((40, 2)) @ random.standard_normal((2, 40)))[users, items]
    truth = expit(2 * truth) if binary else truth
    y = (random.random(5000) < truth).astype(float) if binary else truth + random.standard_normal(5000) / 2
    x = encode_one_hot(users, items)
    return x[:4000], y[:4000], x[4000:], truth[4000:]


def fit_model(fit, x, y, binary=False, validation=VALIDATION, groups=GROUPS, seed=0, **options):
    return fit(x, y, groups=groups, binary=binary, validation=validation, seed=seed, **options)


@parametrize_solvers
@pytest.mark.parametrize("binary", [False, True])
def test_a_solver_learns_an_interaction_and_its_model_round_trips(fit, binary, tmp_path):
    x, y, test_x, truth = create_synthetic_data(binary)
    fractions = []
    result = fit_model(fit, x, y, binary, progress=fractions.append)
    predicted = result.model.predict(test_x)
    assert np.square(predicted - truth).mean() < (0.2 if binary else 0.03) * truth.var()
    assert np.corrcoef(result.held_out, y[VALIDATION])[0, 1] > 0.5
    assert fractions == sorted(fractions) and fractions[-1] == 1
    assert orjson.loads(orjson.dumps(result.details)) == result.details

    VersionDirectory(tmp_path).write_component("form", result.model)
    assert np.array_equal(VersionDirectory(tmp_path).read_component("form", Quadratic).predict(test_x), predicted)
    assert np.array_equal(fit_model(fit, x, y, binary).model.predict(test_x), predicted)

    unseen = encode_one_hot(np.arange(40), np.full(40, 40))
    absent = csr_array(np.eye(40, 81))
    np.testing.assert_allclose(result.model.predict(unseen), result.model.predict(absent), atol=1e-3)


@parametrize_solvers
def test_the_model_learns_from_validation_rows_but_their_predictions_do_not(fit):
    x, y, _, _ = create_synthetic_data(False)
    item_mask = x[:, [40]].toarray().ravel() > 0
    result = fit_model(fit, x, y + 3 * item_mask, validation=VALIDATION | item_mask)
    assert abs(result.held_out[item_mask[VALIDATION | item_mask]].mean()) < 1
    assert result.model.predict(x[item_mask]).mean() > 2


@parametrize_solvers
def test_the_scale_of_targets_and_numbers_does_not_matter(fit):
    random = np.random.default_rng(0)
    x = random.standard_normal((600, 5))
    truth = x[:, 0] * x[:, 1] + x[:, 2]
    y = 1e9 + 1e3 * (truth + random.standard_normal(600) / 10)
    x = csr_array(x * [1, 1e9, 50, 1, 1], dtype=np.float32)
    result = fit_model(fit, x[:500], y[:500], validation=np.zeros(500, bool), groups=np.arange(5))
    assert result.held_out.shape == (0,)
    assert np.square((result.model.predict(x[500:]) - 1e9) / 1e3 - truth[500:]).mean() < 0.02


@parametrize_solvers
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("x", [np.eye(2), np.ones((30, 1)), np.zeros((30, 3)), np.ones((1, 4)), np.ones((9, 0))])
def test_a_constant_target_on_degenerate_rows_gives_that_constant(fit, x, binary, tmp_path):
    x, no_validation = csr_array(x, dtype=np.float32), np.zeros(len(x), bool)
    result = fit_model(fit, x, np.ones(len(no_validation)), binary, no_validation, np.zeros(x.shape[1], int))
    VersionDirectory(tmp_path).write_component("form", result.model)
    np.testing.assert_allclose(
        VersionDirectory(tmp_path).read_component("form", Quadratic).predict(x), 1, atol=0.45 if binary else 0
    )


def test_the_convex_rank_is_small_for_a_small_signal_and_certified():
    x, y, _, _ = create_synthetic_data(False)
    details = fit_model(fit_convex, x, y).details
    assert details["optimal"]
    assert 2 <= details["rank"] < 30
    assert min(point["validation_loss"] for point in details["path"]) < details["path"][0]["validation_loss"] / 4


@parametrize_solvers
def test_invalid_input_is_rejected(fit):
    x, y, _, _ = create_synthetic_data(False)
    with pytest.raises(InputError, match="finite"):
        fit_model(fit, x, np.r_[np.nan, y[1:]])
    with pytest.raises(InputError, match="no rows"):
        fit_model(fit, x, y, validation=np.ones(4000, bool))
    with pytest.raises(InputError, match="rank is 0"):
        fit_model(fit, x, y, rank=0)


@parametrize_solvers
def test_a_solver_learns_from_more_words_than_rows(fit):
    random = np.random.default_rng(0)
    frequencies = 1 / np.arange(30, 8030)
    words = random.choice(8000, 1000 * 25, p=frequencies / frequencies.sum())
    x = csr_array((np.full(len(words), 0.2), (np.arange(len(words)) // 25, words)), (1000, 8000), dtype=np.float32)
    truth = x @ (random.standard_normal(8000) * (np.arange(8000) < 200))
    y = truth + random.standard_normal(1000) / 10
    result = fit_model(fit, x[:800], y[:800], validation=VALIDATION[:800], groups=np.zeros(8000, int))
    assert np.square(result.model.predict(x[800:]) - truth[800:]).mean() < 0.6 * truth.var()


@pytest.mark.parametrize("binary", [False, True])
def test_a_validation_only_fit_gives_the_same_held_out_predictions(binary):
    x = csr_array(np.hstack([np.eye(6, dtype=np.float32)[indices] for indices in np.divmod(range(36), 6)]))
    y = x @ np.arange(12.0)
    y = (y > y.mean()).astype(float) if binary else y
    arguments = {"groups": np.arange(12) // 6, "binary": binary, "validation": np.arange(36) % 5 == 0, "seed": 0}
    expected = fit_bayesian(x, y, **arguments).held_out
    assert np.array_equal(fit_bayesian(x, y, validation_only=True, **arguments).held_out, expected)
