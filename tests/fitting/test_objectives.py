"""The ranking objectives against naive loops in float64, on batches as the device gathers them."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from factorline_training.neural.objectives import TargetPairs, compute_binary_loss, compute_softmax_loss
from factorline_training.neural.resident.matrix import ResidentMatrix

few_examples = settings(max_examples=40, deadline=None, derandomize=True)
batches = st.tuples(st.integers(0, 2**31), st.integers(1, 5), st.integers(2, 7), st.sampled_from([0.1, 0.5, 0.9]))


def create_batch(seed, row_count, label_count, density):
    """Scores, each pair's weight as a matrix, and the same pairs padded to a fixed size."""
    random = np.random.default_rng(seed)
    weights = (random.random((8, label_count)) < density) * (0.1 + random.random((8, label_count)))
    weights = weights.astype(np.float32)
    weights[0, 0] = 1
    rows = random.permutation(8)[:row_count]
    entries = ResidentMatrix(csr_array(weights), torch.device("cpu")).gather_rows(torch.tensor(rows), capacity=40)
    pairs = entries.pattern.rows, entries.pattern.columns, entries.values
    scores = torch.tensor(3 * random.standard_normal((row_count, label_count)), requires_grad=True)
    return scores, weights[rows], TargetPairs(*pairs, torch.zeros(len(pairs[0])))


def assert_same_loss(actual, expected, scores):
    expected = expected + 0 * scores.sum()
    assert torch.allclose(actual.double(), expected, atol=2e-4)
    assert torch.allclose(*(torch.autograd.grad(2 * loss, scores)[0] for loss in (actual, expected)), atol=1e-4)


@few_examples
@given(batches)
def test_any_rows_of_one_number_give_their_pairs_in_one_shape(shape):
    _, weights, targets = create_batch(*shape)
    dense_weights = torch.zeros(weights.shape)
    dense_weights.index_put_((targets.queries, targets.candidates), targets.weights, accumulate=True)
    assert np.array_equal(dense_weights, weights)
    assert len(targets.weights) == 40


@few_examples
@given(batches, st.booleans())
def test_binary_is_the_mean_loss_over_negatives_that_exclude_the_true_labels(shape, uniform):
    scores, weights, targets = create_batch(*shape)
    noise = torch.ones(shape[2]).double() if uniform else torch.arange(1.0, shape[2] + 1).double()
    sampling_probabilities = torch.linspace(1, 0.2, shape[2]).double()
    probabilities, expected = (scores - noise.log()).sigmoid(), 0
    for row, true in zip(*weights.nonzero(), strict=True):
        false = (weights[row] == 0).nonzero()[0]
        expected -= weights[row, true] * probabilities[row, true].log()
        for negative in false:
            share = (noise / sampling_probabilities)[negative] / (noise / sampling_probabilities)[false].sum()
            expected -= weights[row, true] * share * (1 - probabilities[row, negative]).log()
    assert_same_loss(
        compute_binary_loss(
            (scores - sampling_probabilities.log()).float(),
            targets,
            noise.float(),
            sampling_probabilities.log().float(),
        ),
        expected,
        scores,
    )


@few_examples
@given(batches, st.sampled_from([0, 120, -120]))
def test_softmax_takes_scores_of_any_size(shape, offset):
    scores, weights, targets = create_batch(*shape)
    expected = 0
    for row, true in zip(*weights.nonzero(), strict=True):
        false_sum = sum((scores[row, false] - scores[row, true]).exp() for false in (weights[row] == 0).nonzero()[0])
        expected += weights[row, true] * torch.as_tensor(1.0 + false_sum).log()
    assert_same_loss(compute_softmax_loss((scores + offset).float(), targets, bounded=False), expected, scores)
