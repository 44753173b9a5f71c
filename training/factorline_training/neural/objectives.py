"""An objective turns scores into a loss, summed over the batch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, softplus

from factorline.arrays import FloatArray


@dataclass(frozen=True)
class TargetPairs:
    """The true pairs of a batch. A pair may be repeated with the weight 0, to fill an array of fixed size."""

    queries: Tensor
    candidates: Tensor
    weights: Tensor
    log_odds: Tensor
    """The sampling correction that was subtracted from each pair's score."""


@dataclass(frozen=True)
class PartialLabels:
    """Pairs that a user accepted (sign 1) or rejected (-1), while the query's other candidates are unlabelled."""

    queries: Tensor
    candidates: Tensor
    signs: Tensor


def compute_softmax_loss(scores: Tensor, targets: TargetPairs, bounded: bool = True) -> Tensor:
    """Each true candidate competes with the false ones, and not with the other true ones.

        loss = sum over true p of weight_p * log(1 + sum over false n of exp(s_n - s_p))

    A false candidate sampled with probability q stands for 1/q candidates, so log q has been subtracted from its
    column. `scores` is overwritten. If they are `bounded`, as cosines times a temperature are, they are not shifted.
    """
    if not bounded:
        scores.detach().sub_(scores.detach().amax(dim=1, keepdim=True))
    return _SoftmaxLoss.apply(scores, targets)  # type: ignore[no-untyped-call]


class _SoftmaxLoss(torch.autograd.Function):
    """The scores turn into their own gradient in place: autograd would copy the matrix five times."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, targets: TargetPairs) -> Tensor:
        true_indices = _get_flat_indices(scores, targets)
        true_scores = scores.take(true_indices).float() + targets.log_odds
        exponentials = scores.detach().exp_()
        exponentials.view(-1).index_fill_(0, true_indices, 0)
        totals = exponentials.sum(dim=1).float().clamp_(min=1e-20)
        margins = totals.log()[targets.queries] - true_scores
        ctx.saved = exponentials, totals, true_indices, targets.queries, margins.sigmoid() * targets.weights
        return softplus(margins) @ targets.weights

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None]:
        gradient, totals, true_indices, queries, margin_gradients = ctx.saved
        del ctx.saved
        margin_gradients = margin_gradients * output_gradient
        row_scales = torch.zeros_like(totals).index_add_(0, queries, margin_gradients) / totals
        gradient.mul_(row_scales.to(gradient.dtype)[:, None])
        gradient.view(-1).index_add_(0, true_indices, -margin_gradients.to(gradient.dtype))
        return gradient, None


def compute_binary_loss(scores: Tensor, targets: TargetPairs, noise: Tensor, log_odds: Tensor) -> Tensor:
    """Equation 10 with one negative for each true candidate, drawn in proportion to `noise` from the false ones.

        loss = sum over true p of weight_p * (log(1 + exp(-z_p)) + E over false n of log(1 + exp(z_n)))

    The false candidates are all scored anyway, so the expectation is summed and nothing is drawn. The logit is
    z = s - log(noise), so that s ranks as a softmax's score does, whatever the noise. `scores` is overwritten, and
    `log_odds` has been subtracted from its columns, as in `compute_softmax_loss`.
    """
    scores.detach().add_((log_odds - noise.clamp(min=1e-9).log()).to(scores.dtype))
    return _BinaryLoss.apply(scores, targets, noise / log_odds.exp())  # type: ignore[no-untyped-call]


class _BinaryLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: TargetPairs, noise: Tensor) -> Tensor:
        true_indices = _get_flat_indices(logits, targets)
        true_logits = logits.take(true_indices).float()
        false_logits = logits.detach()
        false_logits.view(-1).index_fill_(0, true_indices, -torch.inf)
        draw_counts, true_noise = noise.new_zeros(2, len(false_logits))
        draw_counts.index_add_(0, targets.queries, targets.weights)
        true_noise.index_add_(0, targets.queries, noise[targets.candidates] * (targets.weights > 0))
        row_scales = draw_counts / (noise.sum() - true_noise).clamp_(min=1e-6)
        noise = noise.to(false_logits.dtype)
        ctx.saved = false_logits, row_scales, noise, true_indices, (-true_logits).sigmoid() * targets.weights
        false_losses = (softplus(false_logits) @ noise).to(row_scales.dtype)
        return softplus(-true_logits) @ targets.weights + false_losses @ row_scales

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None, None]:
        gradient, row_scales, noise, true_indices, true_errors = ctx.saved
        del ctx.saved
        gradient.sigmoid_().mul_(noise).mul_((row_scales * output_gradient).to(gradient.dtype)[:, None])
        gradient.view(-1).index_add_(0, true_indices, (true_errors * -output_gradient).to(gradient.dtype))
        return gradient, None, None


def compute_partial_label_loss(scores: Tensor, labels: PartialLabels, log_odds: Tensor) -> Tensor:
    """Raise an accepted candidate above the level of the unlabelled ones, and lower a rejected one below it.

        loss = sum over labelled j of log(1 + exp(sign_j * (level - s_j))),   level = log sum over the others of exp(s)

    The level is a constant, so the unlabelled candidates get no gradient.
    """
    labelled_indices = _get_flat_indices(scores, labels)
    unlabelled_scores = scores.detach().float().flatten().index_fill(0, labelled_indices, -1e4).view_as(scores)
    levels = unlabelled_scores.logsumexp(dim=1).clamp_(min=-50)[labels.queries]
    labelled_scores = scores.flatten().index_select(0, labelled_indices).float() + log_odds[labels.candidates]
    return softplus(labels.signs * (levels - labelled_scores)).sum()


def _get_flat_indices(scores: Tensor, pairs: TargetPairs | PartialLabels) -> Tensor:
    """Index the flattened `scores`. Unlike with a row and a column index, a write never makes the host wait."""
    return pairs.queries * scores.shape[1] + pairs.candidates


class RowObjective(ABC):
    """The loss of a model without candidates. `targets` has one number for each row."""

    @abstractmethod
    def compute_loss(self, scores: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def apply_link(self, scores: Tensor) -> Tensor:
        """Return the predictions for `scores`."""

    @abstractmethod
    def compute_initial_bias(self, targets: FloatArray, output_width: int) -> Tensor:
        """Return the `output_width` constant scores that fit `targets` best."""

    def compute_deviation(self, targets: FloatArray, output_width: int) -> float:
        """Return the standard deviation of what the model should predict, which scales its penalty."""
        return float(targets.std())


class SquaredObjective(RowObjective):
    """Equation 11, halved so that its gradient is the error, as the logistic objective's is."""

    def compute_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return (scores - targets).square().sum() / 2

    def apply_link(self, scores: Tensor) -> Tensor:
        return scores

    def compute_initial_bias(self, targets: FloatArray, output_width: int) -> Tensor:
        return torch.tensor([float(targets.mean())])


class LogisticObjective(RowObjective):
    """Equation 10, with the sigmoid of the score as the probability."""

    def compute_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(scores, targets, reduction="sum")

    def apply_link(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def compute_initial_bias(self, targets: FloatArray, output_width: int) -> Tensor:
        return torch.tensor([float(targets.mean())]).logit(1e-4)


class SoftmaxObjective(RowObjective):
    """The cross-entropy of one score for each class. A target is a class index."""

    def compute_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(scores, targets.long(), reduction="sum")

    def apply_link(self, scores: Tensor) -> Tensor:
        return scores.softmax(dim=1)

    def compute_initial_bias(self, targets: FloatArray, output_width: int) -> Tensor:
        counts = np.bincount(targets.astype(np.intp), minlength=output_width) + 0.5  # A class may have no row.
        return torch.from_numpy(np.log(counts / counts.sum()).astype(np.float32))

    def compute_deviation(self, targets: FloatArray, output_width: int) -> float:
        """It is that of the one-hot targets, scaled to equal the logistic objective's for two classes."""
        shares = np.bincount(targets.astype(np.intp), minlength=output_width) / len(targets)
        return float(np.sqrt(shares @ (1 - shares) / 2))


ROW_OBJECTIVES: dict[str, RowObjective] = {
    "squared": SquaredObjective(),
    "logistic": LogisticObjective(),
    "softmax": SoftmaxObjective(),
}
