"""Look-up, convolution and max pooling as fused Triton kernels, which read texts in place on the device.

The responses of windows by filters never exist in memory, no padding is computed, and a batch of any texts has one
shape, so a CUDA graph can hold the step.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from factorline.features.text.sequences import WINDOW_SIZE
from factorline_training.neural.cnn import kernels

TILE = 64
FORWARD_FILTERS = 128
BACKWARD_FILTERS = 64
TEXTS_PER_PROGRAM = 16
PROGRAMS_PER_TEXT = 8


def compute_fused_peaks(
    tokens: Tensor, starts: Tensor, lengths: Tensor, words: Tensor, filters: Tensor, precision: torch.dtype
) -> Tensor:
    """Return texts by filters. Text i is the `lengths[i]` entries of `tokens` from `starts[i]`."""
    return _FusedPeaks.apply(words, filters, tokens, starts, lengths, precision)  # type: ignore[no-untyped-call]


class _FusedPeaks(torch.autograd.Function):
    """Word vectors are padded with zeros to a power of two, and the filters to whole blocks."""

    @staticmethod
    def forward(
        ctx: Any,
        words: Tensor,
        filters: Tensor,
        tokens: Tensor,
        starts: Tensor,
        lengths: Tensor,
        precision: torch.dtype,
    ) -> Tensor:
        filter_count = len(filters)
        width = words.shape[1]
        ctx.sizes = (filter_count, width)
        padding = max(16, 1 << (width - 1).bit_length()) - width
        words = pad(words.to(precision), (0, padding))
        filters = pad(
            filters.to(precision).view(filter_count, WINDOW_SIZE, width),
            (0, padding, 0, 0, 0, -filter_count % FORWARD_FILTERS),
        )
        peaks = torch.empty(len(starts), len(filters), device=words.device)
        peak_positions = torch.empty_like(peaks, dtype=torch.int32)
        block_count = len(filters) // FORWARD_FILTERS
        kernels.compute_peaks[(len(starts) * block_count,)](
            *(tokens, starts, lengths, words, filters, peaks, peak_positions),
            *(len(filters), words.shape[1], TILE, FORWARD_FILTERS),
            num_warps=4,
            num_stages=2,
        )
        ctx.save_for_backward(tokens, starts, lengths, words, filters, peak_positions)
        return peaks[:, :filter_count]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tokens, starts, lengths, words, filters, peak_positions = ctx.saved_tensors
        filter_count, width = ctx.sizes
        text_count = len(starts)
        gradient = pad(gradient.float(), (0, len(filters) - filter_count)).contiguous()
        word_gradient = torch.zeros_like(words, dtype=torch.float32)
        filter_gradient = torch.zeros_like(filters, dtype=torch.float32)
        sizes = len(filters), words.shape[1]
        kernels.compute_filter_gradient[
            (-(-text_count // TEXTS_PER_PROGRAM), len(filters) // BACKWARD_FILTERS, WINDOW_SIZE)
        ](
            tokens,
            starts,
            peak_positions,
            gradient,
            words,
            filter_gradient,
            text_count,
            *sizes,
            TEXTS_PER_PROGRAM,
            BACKWARD_FILTERS,
        )
        kernels.compute_word_gradient[(text_count, PROGRAMS_PER_TEXT)](
            tokens, starts, lengths, peak_positions, gradient, filters, word_gradient, *sizes, TILE, BACKWARD_FILTERS
        )
        return word_gradient[:, :width], filter_gradient[:filter_count, :, :width].flatten(1), None, None, None, None
