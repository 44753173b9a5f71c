"""Each fast path against the papers' sums, written out in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.special import expit, ndtr
from scipy.stats import truncnorm

from factorline.quadratic import Quadratic
from factorline_training.shallow.bayesian import sample_latent_targets
from factorline_training.shallow.data import Scaling, TrainingRows
from factorline_training.shallow.lanczos import find_extreme_eigenpairs
from factorline_training.shallow.objective import ConvexObjective, DesignOperator, LowRankModel
from factorline_training.shallow.posterior import PosteriorEnsemble, PosteriorMean
from factorline_training.shallow.simd import allocate_matrix
from factorline_training.shallow.sweep import FeatureSweeper

fast_settings = settings(derandomize=True, max_examples=25, deadline=None, database=None)
seeds = st.integers(0, 2**32)
sizes = st.integers(1, 7)
ranks = st.integers(0, 35)


def sample_normal(random, *shape):
    return random.standard_normal(shape, dtype=np.float32)


def create_sparse_rows(random, row_count, feature_count):
    x = sample_normal(random, row_count, feature_count) * (random.random((row_count, feature_count)) < 0.6)
    return x.astype(np.float64), TrainingRows(csr_array(x), sample_normal(random, row_count), binary=False)


def compute_reference_scores(x, bias, linear, vectors, values, diagonal=False):
    z = (vectors.astype(np.float64) * values) @ vectors.T
    scores = bias + x @ linear
    for j in range(x.shape[1]):
        for k in range(x.shape[1]):
            if diagonal or j != k:
                scores += z[j, k] * x[:, j] * x[:, k]
    return scores


def compute_reference_fm_scores(x, bias, weights):
    return compute_reference_scores(x, bias, weights[:, 0], weights[:, 1:], 0.5)


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max(initial=0)))


@fast_settings
@given(
    seeds, sizes, sizes, ranks, st.integers(1, 3), st.sampled_from(["identity", "logistic", "probit"]), st.booleans()
)
def test_a_served_model_is_the_mean_of_its_members(seed, row_count, feature_count, rank, member_count, link, diagonal):
    random = np.random.default_rng(seed)
    x, rows = create_sparse_rows(random, row_count, feature_count)
    bias = sample_normal(random, member_count)
    linear = sample_normal(random, feature_count, member_count)
    factors = sample_normal(random, feature_count, member_count, rank) / 3
    values = sample_normal(random, rank)
    scaling = Scaling(0.5, 2.0, random.uniform(0.5, 1, feature_count))
    model = scaling.export_quadratic(bias, linear, factors, values, link, diagonal)
    scores = [
        compute_reference_scores(x * scaling.feature_scales, bias[m], linear[:, m], factors[:, m], values, diagonal)
        for m in range(member_count)
    ]
    apply_link = {"identity": np.asarray, "logistic": expit, "probit": ndtr}[link]
    assert_close(model.predict(rows.x), apply_link(0.5 + 2 * np.array(scores)).mean(axis=0))


def test_a_row_scores_the_same_alone_and_in_a_batch_of_many_blocks():
    random = np.random.default_rng(0)
    _, rows = create_sparse_rows(random, 2000, 6)
    shapes = [(40,), (6, 40), (6, 40, 15), (15,), (6, 40)]
    model = Quadratic(*(sample_normal(random, *shape) for shape in shapes), "probit")
    batch_scores = model.predict(rows.x)
    assert [model.predict(rows.x[i : i + 1])[0] for i in range(0, 2000, 37)] == batch_scores[::37].tolist()
    assert model.predict(rows.x[:0]).shape == (0,)
    repeated = csr_array(([1.0, 2.0], [3, 3], [0, 2]), shape=(1, 6))
    assert model.predict(repeated) == model.predict(csr_array([[0, 0, 0, 3, 0, 0]]))


@fast_settings
@given(seeds, sizes, sizes, ranks, st.booleans())
def test_the_convex_scores_and_gradient(seed, row_count, feature_count, rank, diagonal):
    random = np.random.default_rng(seed)
    x, rows = create_sparse_rows(random, row_count, feature_count)
    model = LowRankModel(
        0.3,
        sample_normal(random, feature_count),
        sample_normal(random, feature_count, rank),
        sample_normal(random, rank),
    )
    design = DesignOperator(rows, diagonal)
    gradients = sample_normal(random, row_count)
    scores = compute_reference_scores(x, 0.3, model.linear, model.vectors, model.values, diagonal)
    assert_close(design.compute_scores(model), scores)

    gradient = np.zeros((feature_count, feature_count))
    for j in range(feature_count):
        for k in range(feature_count):
            gradient[j, k] = gradients @ (x[:, j] * x[:, k]) if diagonal or j != k else 0
    assert_close(design.multiply_gradient(gradients, model.vectors), gradient @ model.vectors)

    nuclear = np.linalg.norm((model.vectors * model.values) @ model.vectors.T, "nuc")
    value = np.square(scores - rows.y).sum() / 2 + model.linear @ model.linear + 3 * nuclear
    assert_close(ConvexObjective(design, 2.0, 3.0).evaluate_model(model.diagonalize_interactions())[0], value)


@fast_settings
@given(seeds, st.sampled_from([3, 40, 400]), sizes, st.sampled_from([1, 4, 15, 20]), st.sampled_from([1, 1.6]))
def test_a_sweep_samples_each_feature_from_its_conditional(seed, row_count, feature_count, rank, relaxation):
    random = np.random.default_rng(seed)
    x, rows = create_sparse_rows(random, row_count, feature_count)
    weights = allocate_matrix(feature_count, rank + 1)
    noise = allocate_matrix(feature_count, rank + 1)
    weights[:, : rank + 1], noise[:, : rank + 1] = sample_normal(random, 2, feature_count, rank + 1) / 3
    groups = random.integers(0, 2, feature_count)
    input_weights = random.uniform(0.5, 1, random.choice([1, row_count]))
    row_weights = np.broadcast_to(input_weights, row_count)
    contrasts = np.pad(sample_normal(random, 2, rank + 1), [(0, 0), (0, weights.shape[1] - rank - 1)])
    penalty = 5 * np.eye(weights.shape[1]) + contrasts[:, :, None] * contrasts[:, None]

    expected = weights.astype(np.float64)
    bias = (
        0.2
        + np.average(rows.y - compute_reference_fm_scores(x, 0.2, expected), weights=row_weights**2)
        + 0.7 / np.linalg.norm(row_weights)
    )
    for j in range(feature_count):
        scores = compute_reference_fm_scores(x, bias, expected)
        jacobian = np.zeros((row_count, weights.shape[1]))
        for s in range(rank + 1):
            perturbed = expected.copy()
            perturbed[j, s] += 1
            jacobian[:, s] = row_weights * (compute_reference_fm_scores(x, bias, perturbed) - scores)
        precision = penalty[groups[j]] + jacobian.T @ jacobian
        rhs = jacobian.T @ (row_weights * (rows.y - scores)) - penalty[groups[j]] @ expected[j]
        expected[j] += relaxation * np.linalg.solve(precision, rhs)
        expected[j] += np.linalg.solve(np.linalg.cholesky(precision).T, noise[j])

    sweeper = FeatureSweeper(rows, groups, 0.2, weights)
    sweeper.sweep_features(rows.y, input_weights, penalty, noise, 0.7, relaxation)
    assert_close(weights, expected, 1e-3)
    assert_close(sweeper.scores, compute_reference_fm_scores(x, sweeper.bias, weights))


@pytest.mark.parametrize("binary", [False, True])
def test_a_posterior_predicts_the_mean_of_its_samples_predictions(binary):
    random = np.random.default_rng(0)
    x, rows = create_sparse_rows(random, 30, 8)
    samples = sample_normal(random, 12, 8, 4)
    first, second = (
        PosteriorEnsemble(8) if binary else PosteriorMean(rows.squared_column_norms, 8, "identity") for _ in range(2)
    )
    for index, weights in enumerate(samples):
        (first if index < 5 else second).add_sample(index / 10, weights[:, 0], weights[:, 1:])
    first.merge_samples(second)
    scores = np.array([compute_reference_fm_scores(x, index / 10, weights) for index, weights in enumerate(samples)])
    assert_close(
        first.export_quadratic(Scaling(0, 1, np.ones(8))).predict(rows.x),
        (ndtr(scores) if binary else scores).mean(axis=0),
    )


@pytest.mark.parametrize("score", [-12.0, -1.0, 0.0, 3.0])
def test_latent_targets_follow_the_truncated_gaussian(score):
    random = np.random.default_rng(0)
    ones = np.ones(20_000)
    for latent in (
        sample_latent_targets(score * ones, ones, random),
        -sample_latent_targets(-score * ones, 0 * ones, random),
    ):
        assert latent.min() >= 0
        assert_close([latent.mean(), latent.var()], truncnorm.stats(-score, np.inf, loc=score), 0.03)


def test_lanczos_finds_both_of_a_pair_of_opposite_eigenvalues():
    random = np.random.default_rng(0)
    block = sample_normal(random, 200, 300) + np.outer(sample_normal(random, 200), sample_normal(random, 300)) / 4
    matrix = np.block([[np.zeros((200, 200)), block], [block.T, np.zeros((300, 300))]]).astype(np.float32)
    values, vectors = find_extreme_eigenpairs(matrix.__matmul__, np.zeros((500, 0), np.float32), random)
    largest = np.linalg.norm(block, 2)
    assert_close(np.sort(values[:2]), [-largest, largest], 1e-3)
    assert np.linalg.norm(matrix @ vectors[:, 0] - values[0] * vectors[:, 0]) < 0.02 * largest
