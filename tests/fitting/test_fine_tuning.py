"""A batch that is split into micro-batches gives the step of the whole batch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from factorline.settings import Settings
from factorline_training.coordination.fine_tuning import create_fine_tuning_spec
from factorline_training.neural.device import CPU
from factorline_training.neural.models.fine_tuning import RankingHead, RowHead, batch_by_length, split_by_token_count
from factorline_training.neural.optimizers import AccumulatingAdam
from factorline_training.neural.trainer import compute_rate_factor


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 300), st.integers(2, 256), st.integers(256, 4096))
def test_micro_batches_stay_small_and_cover_every_row_once(row_count, max_length, max_token_count):
    random = np.random.default_rng(0)
    lengths = random.integers(1, max_length, row_count) + 1
    batches = batch_by_length(np.arange(row_count), lengths, 64, random)
    assert sorted(np.concatenate(batches)) == list(range(row_count))
    for rows in batches:
        micro_batches = split_by_token_count(rows, lengths[rows].max(), max_token_count)
        np.testing.assert_array_equal(np.concatenate(micro_batches), rows)
        for micro_batch in micro_batches:
            assert 0 < len(micro_batch) * lengths[micro_batch].max() <= max_token_count


def test_losses_of_micro_batches_add_up_to_that_of_the_batch():
    vectors = torch.randn(12, 8, generator=torch.Generator().manual_seed(0))
    rows = np.arange(12)
    labels = csr_array(np.eye(4, dtype=np.float32)[rows % 4])
    heads = [
        RankingHead(vectors, labels),
        RowHead(8, rows * 1.0, "squared", CPU),
        RowHead(8, rows % 2, "logistic", CPU),
    ]
    for head in heads:
        losses = [head(vectors[micro_batch], micro_batch) for micro_batch in np.split(rows, [5, 6])]
        torch.testing.assert_close(sum(losses), head(vectors, rows))


def test_accumulating_adam_equals_adamw_with_clipping():
    torch.manual_seed(0)
    actual = torch.nn.Linear(5, 3)
    expected = torch.nn.Linear(5, 3)
    expected.load_state_dict(actual.state_dict())
    optimizer = AccumulatingAdam(actual.parameters(), weight_decay=0.1)
    reference_optimizer = torch.optim.AdamW(expected.parameters(), lr=0.05, weight_decay=0.1, fused=True)
    for scale in (0.01, 3.0, 0.1, 10.0):
        inputs = torch.randn(8, 5)
        for micro_batch in inputs.chunk(2):
            (scale * actual(micro_batch).square().sum()).backward()
        optimizer.apply_gradients(0.05, max_norm=1.0)
        (scale * expected(inputs).square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(expected.parameters(), 1.0)
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_learning_rate_warms_up_and_then_decays():
    schedule = create_fine_tuning_spec(None, 10, "softmax", Settings()).schedule
    factors = [compute_rate_factor(schedule, step_index / 100, 0.01) for step_index in (0, 2, 10, 99)]
    assert factors == pytest.approx([1 / 6, 3 / 6, 0.9, 0.01])
