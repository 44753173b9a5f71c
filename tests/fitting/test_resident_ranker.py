"""The step that a GPU takes, in arrays of fixed size, against the step on batches that SciPy builds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from factorline_training.neural.device import CPU, MAX_STEP_ERROR, compute_step_error
from factorline_training.neural.models.factory import create_model, remove_dropout, run_trial_step
from factorline_training.neural.sampling import FixedGenerator, apply_dropout, create_sampler

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def compute_updates(spec, examples, use_fast_path, device):
    """After batches that shrink, outgrow the reserved capacity and repeat rows."""
    ranker = create_model(spec, examples, use_fast_path, device)
    ranker.precision = torch.float32
    initial_tensors = [values.clone() for values in ranker.get_state_tensors()]
    batches = [np.arange(start, start + 50) for start in (0, 50, 100)]
    batches += [np.array([7]), np.arange(200, 500), np.arange(100, 400), np.array([3, 3, 9])]
    for index, rows in enumerate(batches):
        ranker.train_step(rows, FixedGenerator(), temperature=4.0 + index, rate=1 / (1 + index))
    return [final - initial for final, initial in zip(ranker.get_state_tensors(), initial_tensors, strict=True)]


@pytest.mark.parametrize("device_name", ["cpu", pytest.param("cuda", marks=requires_gpu)])
def test_resident_steps_equal_host_steps(embedding_ranker_case, device_name):
    spec, examples = embedding_ranker_case
    spec = replace(remove_dropout(spec), query_groups=spec.query_groups)  # Their masks are in one order.
    expected = compute_updates(spec, examples, False, CPU)
    actual = compute_updates(spec, examples, True, torch.device(device_name))
    assert expected[0].norm() > 0
    for actual_update, expected_update in zip(actual, expected, strict=True):
        assert torch.dist(actual_update.cpu(), expected_update) <= 1e-3 * expected_update.norm()


@requires_gpu
@pytest.mark.parametrize("use_fast_path", [False, True])
def test_trial_step_on_gpu_passes_check(ranker_case, use_fast_path):
    spec, examples = ranker_case
    spec = remove_dropout(spec)
    actual = run_trial_step(spec, examples, use_fast_path, torch.device("cuda"))
    assert compute_step_error(actual, run_trial_step(spec, examples, False, CPU)) < MAX_STEP_ERROR


def test_trial_step_in_bfloat16_passes_check(ranker_case, monkeypatch):
    spec, examples = ranker_case
    spec = remove_dropout(spec)
    expected = run_trial_step(spec, examples, False, CPU)
    monkeypatch.setattr("factorline_training.neural.models.base.get_score_precision", lambda device: torch.bfloat16)
    monkeypatch.setattr("factorline_training.neural.models.factory.CPU", None)  # It alone is held to float32.
    actual = run_trial_step(spec, examples, not spec.cnns, CPU)
    assert 0 < compute_step_error(actual, expected) < MAX_STEP_ERROR


def test_dropout_zeroes_its_share_and_preserves_the_mean():
    torch.manual_seed(0)
    values = apply_dropout(torch.ones(300, 300), 0.55, create_sampler(np.random.default_rng(0), CPU))
    assert float((values == 0).float().mean()) == pytest.approx(0.55, abs=0.01)
    assert float(values.mean()) == pytest.approx(1, abs=0.02)
