"""The two scalars of a ranker that the validation rows choose: the temperature and the bias of cold candidates."""

import math

import torch

from factorline.arrays import BoolArray
from factorline_training.neural.models.ranker import BatchScores, RankingModel

_MAX_ROW_COUNT = 1024
_PROBE_STEP = 0.15
"""The distance in the logarithm of the temperature at which the loss is probed."""
_MAX_MOVE = 0.25
_COLD_BIASES = (0.0, -0.5, -1.0, -2.0, -3.0, -4.5, -6.0)


@torch.no_grad()
def tune_temperature(model: RankingModel, temperature: float) -> tuple[float, float]:
    """Move `temperature` toward the minimum of a parabola through three probes of the validation loss.

    Training rows would always favour a higher temperature. Held-out rows lower it as soon as the vectors overfit.

    Returns:
        The new temperature, and the parabola's loss there.
    """
    scores = _score_validation_rows(model, model.is_warm)
    total_weight = float(scores.targets.weights.sum()) or 1.0
    low, middle, high = (
        float(model.compute_loss(scores, temperature * math.exp(step))) / total_weight
        for step in (-_PROBE_STEP, 0, _PROBE_STEP)
    )
    slope = (high - low) / (2 * _PROBE_STEP)
    # The added curvature is a prior centred on `temperature`, which matters when there are few validation labels.
    curvature = max((low + high - 2 * middle) / _PROBE_STEP**2, 0) + 10 / total_weight
    move = min(max(-slope / curvature, -_MAX_MOVE), _MAX_MOVE)
    return temperature * math.exp(move), middle + slope * move + curvature * move**2 / 2


@torch.no_grad()
def tune_cold_bias(model: RankingModel, temperature: float) -> float:
    """Return the best bias of a grid for candidates without examples, under a standard normal prior.

    With that prior a single cold candidate keeps a bias of 0, while thousands are lowered unless they prove useful.
    """
    if model.spec.cnns:  # It has no vectors for such candidates, and returns them only when a text names them.
        return 0.0
    scores = _score_validation_rows(model, model.spec.eligible)
    is_cold = torch.from_numpy(~model.is_warm[scores.candidates]).to(model.device)
    rarest_bias = model.get_rarest_bias()

    def compute_cost(bias: float) -> float:
        scores.biases = scores.biases.masked_fill(is_cold, rarest_bias + bias)
        return float(model.compute_loss(scores, temperature)) + bias**2 / 2

    return min(_COLD_BIASES, key=compute_cost)


def _score_validation_rows(model: RankingModel, is_candidate: BoolArray) -> BatchScores:
    return model.score_validation_rows(model.spec.validation_rows[:_MAX_ROW_COUNT], is_candidate)
