"""The CNN ranker: what it learns and serves, and its fused step."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from factorline_training.neural.device import CPU
from factorline_training.neural.models.factory import create_model
from fitting.cases import create_planted_cnn, train_model

LABEL_COUNT = 6


@torch.no_grad()
def compute_validation_scores(model):
    scores = model.score_validation_rows(model.spec.validation_rows, model.is_warm)
    return (scores.dot_products + scores.biases)[:, :LABEL_COUNT].numpy()


@pytest.mark.parametrize(
    "options", [(24, "binary", "uniform"), (24, "softmax"), (0, "binary", "empirical"), (0, "softmax")]
)
def test_served_scores_equal_the_trainers_and_find_the_planted_answer(options):
    spec, examples = create_planted_cnn(*options)
    model = train_model(spec, examples).model
    ranker = model.export_model(1.0, 0.0)
    served_scores = ranker.cnn.encode(examples.sequences[spec.validation_rows]) @ ranker.vectors.T + ranker.biases
    np.testing.assert_allclose(served_scores[:, :LABEL_COUNT], compute_validation_scores(model), atol=1e-3)
    assert (served_scores.argmax(axis=1) == spec.validation_rows % LABEL_COUNT).mean() > 0.95


def test_partial_labels_teach_a_label_that_the_targets_omit():
    spec, examples = create_planted_cnn()
    partial_labels = examples.targets.copy()
    partial_labels.data *= partial_labels.indices == 0
    partial_labels.eliminate_zeros()
    examples.targets.data *= examples.targets.indices != 0
    model = train_model(spec, replace(examples, partial_labels=partial_labels)).model
    assert (compute_validation_scores(model).argmax(axis=1) == spec.validation_rows % LABEL_COUNT).mean() > 0.95
    assert not (compute_validation_scores(train_model(spec, examples).model).argmax(axis=1) == 0).any()


def measure_fused_step_error():
    """In a process where Triton interprets, return the relative error of the fused step's gradient."""
    gradients = []
    for fused in (False, True):
        model = create_model(*create_planted_cnn(), fused, CPU)
        model.precision = torch.float32  # The interpreter has no bfloat16.
        model.train_step(np.array([7, 2, 299]), None, 1.0, 1.0)
        gradients.append(model._optimizer.gradient)
    return float((gradients[1] - gradients[0]).norm() / gradients[0].norm())
