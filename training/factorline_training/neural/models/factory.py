"""Create the model of a `ModelSpec`, on the device and with the implementation that pass the one-step check."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from factorline.arrays import IntArray
from factorline_training.neural.cnn.network import count_convolution_operations
from factorline_training.neural.device import CPU, TrialStep, choose_device, estimate_cpu_seconds
from factorline_training.neural.models.base import TrainableModel
from factorline_training.neural.models.cnn_ranker import CnnRanker
from factorline_training.neural.models.embedding_ranker import MAX_FULLY_SCORED, NEGATIVE_COUNT, EmbeddingRanker
from factorline_training.neural.models.fine_tuning import FineTuningModel, run_encoder_trial_step
from factorline_training.neural.models.reranker import RerankerModel
from factorline_training.neural.models.resident_ranker import ResidentRanker
from factorline_training.neural.models.row_model import RowModel
from factorline_training.neural.sampling import FixedGenerator
from factorline_training.specs import (
    FineTuningExamples,
    ListExamples,
    ModelSpec,
    RowExamples,
    TextExamples,
    TrainingExamples,
)

_TRIAL_ROW_COUNT = 128
_TYPICAL_ROW_MODEL_EPOCHS = 10
"""Early stopping ends a row model's training well before the maximum of its schedule."""


def choose_implementation(
    spec: ModelSpec, examples: TrainingExamples, report_notice: Callable[[str], None]
) -> tuple[torch.device, bool]:
    """Return the device for `spec.device`, and whether to use a fast path on it.

    `report_notice` receives the reason why a GPU or its fast path is not used.
    """
    run_step = partial(run_trial_step, remove_dropout(spec), examples)
    description = _describe_fast_path(spec, examples)
    fast_steps: dict[str, TrialStep] = {description: partial(run_step, True)} if description else {}
    cpu_seconds = estimate_training_seconds(spec, examples)
    return choose_device(spec.device, cpu_seconds, partial(run_step, False), report_notice, fast_steps)


def create_model(
    spec: ModelSpec, examples: TrainingExamples, use_fast_path: bool, device: torch.device
) -> TrainableModel:
    if isinstance(examples, FineTuningExamples):
        return FineTuningModel(spec, examples, device)
    if isinstance(examples, RowExamples):
        return RowModel(spec, examples, device)
    if isinstance(examples, ListExamples):
        return RerankerModel(spec, examples, device)
    if isinstance(examples, TextExamples):
        return CnnRanker(spec, examples, device, fused=use_fast_path)
    return (ResidentRanker if use_fast_path else EmbeddingRanker)(spec, examples, device)


def _describe_fast_path(spec: ModelSpec, examples: TrainingExamples) -> str | None:
    """Return the name of the model's GPU-only implementation, or None if it has none."""
    if isinstance(examples, FineTuningExamples | RowExamples | ListExamples):
        return None
    if isinstance(examples, TextExamples):
        return "the fused kernels"
    # Adam's step for pair weights and layers is not part of the CUDA graph.
    has_dense_weights = spec.interaction != "dot" or any(group.layer for group in spec.query_groups)
    return None if has_dense_weights else "batches built on the device"


def remove_dropout(spec: ModelSpec) -> ModelSpec:
    """Two implementations draw their dropout masks in different orders, so their steps agree only without it."""
    return replace(
        spec,
        tables={name: replace(table, part_dropout=0.0) for name, table in spec.tables.items()},
        query_groups=[replace(group, dropout=0.0) for group in spec.query_groups],
        candidate_groups=[replace(group, dropout=0.0) for group in spec.candidate_groups],
        cnns={name: replace(cnn, dropout=0.0) for name, cnn in spec.cnns.items()},
    )


def run_trial_step(
    spec: ModelSpec, examples: TrainingExamples, use_fast_path: bool, device: torch.device
) -> Sequence[Tensor]:
    """Return the change that one step makes to a new model. The CPU, as the reference, computes it in float32."""
    if isinstance(examples, FineTuningExamples):
        return run_encoder_trial_step(spec, examples, device)
    model = create_model(spec, examples, use_fast_path, device)
    if device == CPU:
        model.precision = torch.float32
    rows = _sample_rows(spec, _TRIAL_ROW_COUNT)
    train_step = partial(model.train_step, rows, FixedGenerator(), spec.schedule.temperature)
    train_step(0.0)  # A fast path replays its CUDA graph from the second call on.
    initial_values = [values.clone() for values in model.get_checked_tensors()]
    train_step(1.0)
    return [initial.sub_(final) for initial, final in zip(initial_values, model.get_checked_tensors(), strict=True)]


def estimate_training_seconds(spec: ModelSpec, examples: TrainingExamples) -> float:
    """Return the CPU time of the work that a GPU would take over."""
    if isinstance(examples, FineTuningExamples):
        return math.inf  # Even a small job takes the GPU, since that decides whether to fine-tune by default.
    if isinstance(examples, RowExamples):
        return _estimate_row_model_seconds(spec, examples)
    if isinstance(examples, ListExamples):
        return estimate_cpu_seconds(spec.schedule.epochs * examples.features.size * spec.dimensions, 0)
    row_count = spec.schedule.epochs * len(spec.rows)
    scored_count = int(np.count_nonzero(spec.counts))
    if isinstance(examples, TextExamples):
        (cnn,) = spec.cnns.values()
        token_count = row_count * len(examples.sequences.tokens) / len(examples.sequences)
        scoring_operations = row_count * scored_count * spec.dimensions
        return estimate_cpu_seconds(count_convolution_operations(cnn, token_count) + scoring_operations, 0)
    rows = _sample_rows(spec, int(spec.schedule.batch_size))  # Their entries stand for those of all rows.
    batch = examples.get_batch(rows, np.random.default_rng(0))
    if scored_count > MAX_FULLY_SCORED:
        scored_count = NEGATIVE_COUNT + len(np.unique(batch.targets.indices))
    entry_count = sum(features.nnz for features in batch.features.values() if isinstance(features, csr_array))
    vector_operations = row_count * spec.dimensions
    return estimate_cpu_seconds(vector_operations * scored_count, vector_operations * entry_count / len(rows))


def _estimate_row_model_seconds(spec: ModelSpec, examples: RowExamples) -> float:
    """Only the CNNs count, because the rest of a step is bound by the host.

    The estimate is the same for the validation model and the final one, so that both train on one device.
    """
    operation_count = 0.0
    for name, cnn in spec.cnns.items():
        texts = examples.texts[name].texts
        token_count = _TYPICAL_ROW_MODEL_EPOCHS * len(examples.targets) * len(texts.tokens) / len(texts)
        operation_count += count_convolution_operations(cnn, token_count)
    return estimate_cpu_seconds(operation_count, 0)


def _sample_rows(spec: ModelSpec, max_count: int) -> IntArray:
    return spec.rows[:: 1 + len(spec.rows) // max_count]
