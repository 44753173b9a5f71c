"""Compare the fused kernels with plain PyTorch in float64, on a GPU or under Triton's interpreter."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from factorline.features.text.sequences import WINDOW_SIZE, TokenSequences
from factorline_training.neural.cnn.sparse import apply_filters
from factorline_training.neural.parameters import to_device

_VOCABULARY_SIZE = 500


def compute_reference_peaks(texts: TokenSequences, words: Tensor, filters: Tensor) -> Tensor:
    """Return texts by filters, computed one text at a time, with every response stored for autograd."""
    peaks = []
    for tokens in np.split(texts.tokens, texts.indptr[1:-1]):
        windows = to_device(tokens, words.device).unfold(0, WINDOW_SIZE, 1)
        peaks.append(apply_filters(embedding(windows, words, padding_idx=0), filters).amax(dim=0))
    return torch.stack(peaks)


def measure_fused_errors(
    text_lengths: list[int], word_dimensions: int, filter_count: int, precision: torch.dtype, device: str
) -> dict[str, float]:
    """Return the relative error of the peaks and of both gradients, for random texts of `text_lengths`."""
    from factorline_training.neural.cnn.fused import compute_fused_peaks

    torch.manual_seed(0)
    indptr = np.cumsum([0, *(max(length + 2, WINDOW_SIZE) for length in text_lengths)])
    tokens = np.random.default_rng(0).integers(0, _VOCABULARY_SIZE, indptr[-1], dtype=np.int32)
    tokens[indptr[:-1]] = 0
    tokens[indptr[1:] - 1] = 0
    words = torch.randn(_VOCABULARY_SIZE, word_dimensions).to(precision).float()
    words[0] = 0
    filters = torch.randn(filter_count, WINDOW_SIZE * word_dimensions).to(precision).float()
    peak_gradient = torch.randn(len(text_lengths), filter_count, device=device)
    device_tokens, starts, lengths = (
        to_device(array, torch.device(device)) for array in (tokens, indptr[:-1], np.diff(indptr))
    )

    weights = [weight.to(device).requires_grad_() for weight in (words, filters)]
    double_weights = [weight.detach().double().requires_grad_() for weight in weights]
    peaks = compute_fused_peaks(device_tokens, starts, lengths, weights[0], weights[1], precision)
    reference_peaks = compute_reference_peaks(TokenSequences(tokens, indptr), *double_weights)
    results = [peaks.detach(), *torch.autograd.grad(peaks, weights, peak_gradient)]
    reference_gradients = torch.autograd.grad(reference_peaks, double_weights, peak_gradient.double())
    references = [reference_peaks.detach(), *reference_gradients]
    return {
        name: float((actual - expected).norm() / expected.norm())
        for name, actual, expected in zip(
            ("peaks", "word_gradient", "filter_gradient"), results, references, strict=True
        )
    }
