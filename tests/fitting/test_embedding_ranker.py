"""The hand-written gradients against autograd on the plain formulas, and served scores against the trainer's."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from factorline.errors import InputError
from factorline_training.neural.device import CPU
from factorline_training.neural.interactions import normalize_softly
from factorline_training.neural.models.factory import create_model
from factorline_training.neural.objectives import TargetPairs, compute_softmax_loss
from factorline_training.neural.parameters import EmbeddingTable
from factorline_training.sparse import compute_row_norms, drop_entries
from factorline_training.specs import EmbeddingSpec
from fitting.cases import create_labeller, create_matrix, create_planted_ranker, create_weighted_labeller, train_model


@pytest.mark.parametrize("seed", range(5))
def test_softmax_equals_its_formula(seed):
    torch.manual_seed(seed)
    scores = (3 * torch.randn(6, 9)).requires_grad_()
    log_odds = -torch.rand(9)
    is_true = torch.rand(6, 9) < 0.3
    rows, columns = is_true.nonzero(as_tuple=True)
    weights = torch.rand(len(rows))
    expected = 0
    for row, column, weight in zip(rows, columns, weights, strict=True):
        margins = (scores[row] - log_odds - scores[row, column])[~is_true[row]]
        expected += weight * torch.log(1 + margins.exp().sum())
    actual = compute_softmax_loss(scores - log_odds, TargetPairs(rows, columns, weights, log_odds[columns]))
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, scores), torch.autograd.grad(expected, scores))


def test_normalization_has_the_right_gradient():
    vectors = torch.randn(4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda inputs: normalize_softly(inputs, 0.3), vectors)
    torch.testing.assert_close(normalize_softly(2 * vectors, 1e-6), torch.nn.functional.normalize(vectors))


@pytest.mark.parametrize("parts", [None, create_matrix(12, 12, 4, seed=1)])
def test_sparse_step_equals_dense_adagrad(parts):
    table = EmbeddingTable(EmbeddingSpec(12, 1.0, 0.5, parts), 4, CPU)
    features = create_matrix(5, 12, 4, seed=2)
    dense = table.weight.clone().requires_grad_()
    expected_sums = torch.tensor((features if parts is None else features @ parts).toarray()) @ dense
    actual_sums = table.sum_features(drop_entries(features, 0, None), None)
    torch.testing.assert_close(actual_sums, expected_sums)
    for sums in (expected_sums, actual_sums):
        sums.sin().sum().backward()
    table.apply_gradients(0.2)
    expected = dense - 0.1 * dense.grad / (30 + dense.grad.square().sum(1, keepdim=True)).sqrt()
    torch.testing.assert_close(table.weight, expected.detach())


@torch.no_grad()
def score_validation_rows(model):
    return model.score_validation_rows(model.spec.validation_rows, model.is_warm)


@pytest.mark.parametrize("objective", ["softmax", "binary"])
@pytest.mark.parametrize("candidate_count", [30, 5000], ids=["all scored", "negatives sampled"])
def test_served_scores_equal_the_trainers_and_find_the_planted_answer(candidate_count, objective):
    spec, examples = create_planted_ranker(candidate_count)
    if objective == "binary":
        counts = np.where(np.arange(candidate_count) < 30, 17, 0.01).astype(np.float32)
        spec = replace(spec, objective="binary", negatives="empirical", counts=counts)
    model = train_model(spec, examples).model
    ranker = model.export_model(8.0, 0.0)
    batch = examples.get_batch(spec.validation_rows, None)
    served_scores = 8 * ranker.tables["x"].encode(batch.features["x"]) @ ranker.vectors.T + ranker.biases
    scores = score_validation_rows(model)
    np.testing.assert_allclose(served_scores[:, scores.candidates], 8 * scores.dot_products + scores.biases, atol=0.05)
    assert (served_scores.argmax(axis=1) == batch.targets.indices).mean() > 0.95


def test_weighted_interaction_starts_as_the_dot_product():
    spec, examples = create_weighted_labeller()
    actual = score_validation_rows(create_model(spec, examples, False, CPU))
    expected = score_validation_rows(create_model(replace(spec, interaction="dot"), examples, False, CPU))
    torch.testing.assert_close(actual.dot_products, expected.dot_products)


def test_pair_weights_and_layers_are_learned_and_served():
    spec, examples = create_weighted_labeller()
    model = train_model(spec, examples).model
    ranker = model.export_model(1.0, 0.0)
    assert ranker.pair_weights.shape == (2, 2)
    assert len(np.unique(ranker.pair_weights)) == 4
    assert ranker.pair_weights.min() >= 0
    assert ranker.combiner.layers[1].weights.any()
    table = ranker.tables["text"]
    group_vectors = []
    for group in spec.query_groups:
        features = examples.features[group.name][spec.validation_rows]
        input_norms = np.maximum(compute_row_norms(features, table.lengths), 1e-6)
        group_vectors.append(group.weight * (features @ (table.rows * table.scales[:, None])) / input_norms[:, None])
    served_scores = ranker.combiner.combine_groups(group_vectors) @ ranker.vectors.T
    np.testing.assert_allclose(served_scores, score_validation_rows(model).dot_products, atol=0.02)


@pytest.mark.parametrize("uses_signals", [True, False])
def test_signals_have_weights_only_if_used(uses_signals):
    model = train_model(*create_labeller(40, uses_signals=uses_signals)).model
    assert model.export_model(1.0, 0.0).sparse_weights.any() == uses_signals


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_missing_gpu_is_reported():
    spec, examples = create_planted_ranker(30)
    with pytest.raises(InputError, match="no GPU"):
        train_model(replace(spec, device="cuda"), examples)
