"""Fit a row model twice: a validation model finds the number of epochs, and the final model learns every row."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from factorline.arrays import FloatArray
from factorline_training.coordination.client import ProgressCallback, TrainerClient
from factorline_training.coordination.messages import (
    CreateTrainer,
    ExportRowModel,
    GetValidationPredictions,
    RunEpoch,
    SetExamples,
    ValidateRows,
)
from factorline_training.specs import ModelSpec, RowExamples, TrainedRowModel

_PATIENCE = 3
_MIN_RELATIVE_GAIN = 5e-4
_EPOCHS_WITHOUT_VALIDATION = 10
_VALIDATION_PROGRESS_SHARE = 0.6


@dataclass(frozen=True)
class EarlyStoppingResult:
    model: TrainedRowModel
    epoch_count: int
    validation_losses: list[float]
    validation_predictions: FloatArray
    """The validation model's, after its best epoch."""


def fit_with_early_stopping(
    client: TrainerClient,
    validation_spec: ModelSpec,
    final_spec: ModelSpec,
    examples: RowExamples,
    report_progress: ProgressCallback,
    report_loss: Callable[[float], None],
) -> EarlyStoppingResult:
    """Fit `final_spec` for as many epochs as gave `validation_spec` its lowest validation loss."""

    def report_validation_progress(fraction: float) -> None:
        report_progress(_VALIDATION_PROGRESS_SHARE * fraction)

    def report_final_progress(fraction: float) -> None:
        report_progress(_VALIDATION_PROGRESS_SHARE + (1 - _VALIDATION_PROGRESS_SHARE) * fraction)

    client.submit_request(SetExamples(examples))
    if len(validation_spec.validation_rows):
        epoch_count, losses = _find_best_epoch(client, validation_spec, report_validation_progress, report_loss)
        predictions = client.run_request(GetValidationPredictions())
    else:
        epoch_count = min(_EPOCHS_WITHOUT_VALIDATION, final_spec.schedule.epochs)
        losses = []
        width = final_spec.output_width
        predictions = np.zeros((0, width) if width > 1 else 0, dtype=np.float32)

    final_spec = replace(final_spec, schedule=replace(final_spec.schedule, epochs=epoch_count))
    client.submit_request(CreateTrainer(final_spec, client.checkpoint_directory))
    for epoch_index in range(epoch_count):
        client.submit_request(RunEpoch(epoch_index))
    model = client.run_request(ExportRowModel(), report_final_progress)
    return EarlyStoppingResult(model, epoch_count, losses, predictions)


def _find_best_epoch(
    client: TrainerClient, spec: ModelSpec, report_progress: ProgressCallback, report_loss: Callable[[float], None]
) -> tuple[int, list[float]]:
    """Return the number of epochs with the lowest validation loss, and the loss after each epoch that ran."""
    client.submit_request(CreateTrainer(spec, client.checkpoint_directory))
    losses: list[float] = []
    best_epoch_count = 1
    loss_to_beat = math.inf
    for epoch_count in range(1, spec.schedule.epochs + 1):
        client.submit_request(RunEpoch(epoch_count - 1))
        loss = client.run_request(ValidateRows(loss_to_beat), report_progress)
        losses.append(loss)
        report_loss(loss)
        if loss < loss_to_beat:
            best_epoch_count = epoch_count
            loss_to_beat = loss * (1 - _MIN_RELATIVE_GAIN)
        # Vectors that start near 0 may take some epochs to matter, so training continues while the loss is falling.
        if epoch_count >= best_epoch_count + _PATIENCE and loss >= losses[-2] * (1 - _MIN_RELATIVE_GAIN):
            break
    return best_epoch_count, losses
