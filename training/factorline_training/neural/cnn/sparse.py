"""Look-up, convolution and max pooling in plain PyTorch, with a backward pass that visits only the maxima.

A filter's peak depends on one window of a text. So the forward pass stores its position instead of the responses,
and the backward pass costs the same for a text of any length.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag, linear, max_pool2d

from factorline.features.text.sequences import CHUNK_SIZE, WINDOW_SIZE, TokenSequences
from factorline_training.neural.parameters import to_device

_MAX_RESPONSE_COUNTS = {"cpu": 2**20, "cuda": 2**27}


def apply_filters(vectors: Tensor, filters: Tensor) -> Tensor:
    """Return each filter's response to each window. The last two axes of `vectors` are a window's word vectors."""
    return linear(vectors.flatten(-2), filters)


def compute_sparse_peaks(texts: TokenSequences, words: Tensor, filters: Tensor) -> Tensor:
    """Return texts by filters. The padding token's vector gets no gradient."""
    text_indices, starts = texts.split_chunks()
    arrays = (to_device(array, words.device) for array in (texts.tokens, text_indices, starts.astype(np.int32)))
    return _SparsePeaks.apply(words, filters, len(texts), *arrays)  # type: ignore[no-untyped-call]


class _SparsePeaks(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, words: Tensor, filters: Tensor, text_count: int, tokens: Tensor, text_indices: Tensor, starts: Tensor
    ) -> Tensor:
        peaks = words.new_full((text_count, len(filters)), -torch.inf)
        peak_positions = torch.zeros_like(peaks, dtype=torch.int32)
        windows = tokens.unfold(0, WINDOW_SIZE, 1)
        max_response_count = _MAX_RESPONSE_COUNTS["cpu" if words.device.type == "cpu" else "cuda"]
        batch_size = max(1, max_response_count // (CHUNK_SIZE * len(filters)))
        for batch_texts, positions in zip(
            torch.split(text_indices, batch_size), torch.split(starts, batch_size), strict=True
        ):
            positions = positions.flatten()
            responses = apply_filters(embedding(windows[positions], words), filters)
            # Seen as an image with the filters as its last channels, this is far faster than `max` with indices.
            image = responses[None, :, None].permute(0, 3, 1, 2)
            maxima, best_indices = (
                output[0, :, :, 0].T for output in max_pool2d(image, (CHUNK_SIZE, 1), return_indices=True)
            )
            scatter_indices = batch_texts[:, None].expand_as(maxima)
            maxima = maxima.to(peaks.dtype)
            peaks.scatter_reduce_(0, scatter_indices, maxima, "amax")
            # Chunks are in order, so the last one that reaches the peak has the highest position.
            peak_positions.scatter_reduce_(
                0, scatter_indices, positions.take(best_indices) * (maxima == peaks[batch_texts]), "amax"
            )
        ctx.save_for_backward(words, filters, tokens, peak_positions)
        return peaks

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        words, filters, tokens, peak_positions = ctx.saved_tensors
        positions_by_filter = peak_positions.T.contiguous()
        peak_gradients = gradient.T.contiguous()
        filter_gradients = [
            embedding_bag(tokens[offset:][positions_by_filter], words, mode="sum", per_sample_weights=peak_gradients)
            for offset in range(WINDOW_SIZE)
        ]

        # Filters that peak on one window are summed first. Only the device knows how many such windows there are.
        positions, order = peak_positions.flatten().sort(stable=True)
        window_indices = positions.diff(prepend=positions[:1]).ne(0).cumsum(0)
        bag_offsets = torch.searchsorted(
            window_indices, torch.arange(min(len(positions), len(tokens)), device=window_indices.device)
        )
        peak_gradients = gradient.flatten()[order]
        window_gradients = embedding_bag(
            order % len(filters), filters, bag_offsets, mode="sum", per_sample_weights=peak_gradients
        )
        starts = positions[bag_offsets.clamp(max=len(positions) - 1)]
        word_gradient = torch.zeros_like(words)
        for offset, token_gradients in enumerate(window_gradients.chunk(WINDOW_SIZE, dim=1)):
            word_gradient.index_add_(0, tokens[starts + offset].long(), token_gradients.contiguous())
        word_gradient[0] = 0
        return word_gradient, torch.cat(filter_gradients, dim=1), None, None, None, None
