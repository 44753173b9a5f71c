"""The optimizers of dense parameters. Embedding tables have their sparse Adagrad in `parameters`."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from factorline_training.neural import distributed


class FlatAdam:
    """Adam on weights whose gradients are views of one array: a CUDA graph fills it, and ranks sum it in one call.

    It calls torch's function and not its class, whose first use imports the compiler and takes seconds. Its state
    exists before the first step, so that a checkpoint can be restored into it.
    """

    def __init__(self, weights: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        """`weight_decay` is decoupled from the gradient, as in AdamW."""
        self._weights = sorted(weights, key=lambda weight: weight.numel() % 4)  # Most gradients then stay aligned.
        self._weight_decay = weight_decay
        sizes = [weight.numel() for weight in self._weights]
        self.gradient = self._weights[0].new_zeros(sum(sizes))
        self._gradients = [
            segment.view_as(weight)
            for segment, weight in zip(torch.split(self.gradient, sizes), self._weights, strict=True)
        ]
        self.means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._step_counts = [weight.new_zeros(()) for weight in self._weights]

    def compute_gradients(self, loss: Tensor) -> None:
        """Overwrite `gradient` with that of `loss`."""
        for buffer, gradient in zip(self._gradients, torch.autograd.grad(loss, self._weights), strict=True):
            buffer.copy_(gradient)

    @torch.no_grad()
    def apply_gradients(self, rate: float, max_norm: float | None = None) -> None:
        """Sum `gradient` over the ranks, clip its norm to `max_norm`, and take one step of size `rate`."""
        distributed.sum_over_ranks(self.gradient)
        if max_norm is not None:
            self.gradient.mul_((max_norm / (torch.linalg.vector_norm(self.gradient) + 1e-6)).clamp(max=1))
        adam(
            params=self._weights,
            grads=self._gradients,
            exp_avgs=self.means,
            exp_avg_sqs=self._squares,
            max_exp_avg_sqs=[],
            state_steps=self._step_counts,
            fused=True,
            decoupled_weight_decay=self._weight_decay > 0,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def get_state_tensors(self) -> list[Tensor]:
        return [*self._weights, *self.means, *self._squares, *self._step_counts]


class AccumulatingAdam(FlatAdam):
    """A `FlatAdam` whose gradient `Tensor.backward` adds to, for models with other parameters or several passes."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        super().__init__(weights, weight_decay)
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient

    def apply_gradients(self, rate: float, max_norm: float | None = None) -> None:
        super().apply_gradients(rate, max_norm)
        self.discard_gradients()

    def discard_gradients(self) -> None:
        self.gradient.zero_()
