"""The network, written once: `ConvolutionPooling` and `CnnHead` are trained here and exported for serving."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, linear

from factorline.encoders.cnn import CnnEncoder, CnnWeights
from factorline.features.text.sequences import WINDOW_SIZE, TokenSequences
from factorline_training.features.words.spec import CnnSpec
from factorline_training.neural.cnn.sparse import apply_filters, compute_sparse_peaks
from factorline_training.neural.export import export_onnx


class ConvolutionPooling(nn.Module):
    """Steps 1 to 3: look words up, apply each filter to each window, and keep its highest response."""

    def forward(self, windows: Tensor, words: Tensor, filters: Tensor) -> Tensor:
        return apply_filters(embedding(windows, words), filters).amax(dim=1)


class CnnHead(nn.Module):
    """Steps 4 to 6. A filter's bias and activation keep the order of its responses, so they follow the maximum."""

    def __init__(self, dropout_probability: float = 0.0) -> None:
        super().__init__()
        self._dropout_probability = dropout_probability

    def forward(
        self,
        peaks: Tensor,
        filter_biases: Tensor,
        last: Tensor,
        last_biases: Tensor,
        hidden: Tensor | None = None,
        hidden_biases: Tensor | None = None,
        slopes: Tensor | None = None,
    ) -> Tensor:
        peaks = peaks + filter_biases
        units = peaks.tanh() if hidden is None else linear(peaks.relu(), hidden, hidden_biases).relu()
        vectors = linear(dropout(units, self._dropout_probability, self.training), last, last_biases)
        return vectors if slopes is None else torch.where(vectors > 0, vectors, vectors * slopes)


class TextCnn(nn.Module):
    def __init__(self, spec: CnnSpec, dimensions: int) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.tensor(spec.words))
        self.filters = nn.Parameter(_initialize_weights(spec.filters, WINDOW_SIZE * spec.words.shape[1]))
        layers = {"filter_biases": torch.zeros(spec.filters)}
        if spec.hidden:
            layers |= {
                "hidden": _initialize_weights(spec.hidden, spec.filters),
                "hidden_biases": torch.zeros(spec.hidden),
            }
            layers["slopes"] = torch.full((dimensions,), 0.25)
        layers |= {
            "last": _initialize_weights(dimensions, spec.hidden or spec.filters),
            "last_biases": torch.zeros(dimensions),
        }
        self.layers = nn.ParameterDict(layers)
        self.head = CnnHead(spec.dropout)

    def forward(self, texts: TokenSequences) -> Tensor:
        """Return one vector for each of `texts`."""
        return self.apply_head(compute_sparse_peaks(texts, self.words, self.filters))

    def apply_head(self, peaks: Tensor) -> Tensor:
        return self.head(peaks, **self.layers)

    def export_encoder(self) -> CnnEncoder:
        parameters = {"words": self.words, "filters": self.filters, **self.layers}
        weights = CnnWeights(**{name: weight.detach().cpu().numpy().copy() for name, weight in parameters.items()})
        return CnnEncoder(weights, *_export_graphs(tuple((name, weight.shape) for name, weight in parameters.items())))


def count_convolution_operations(spec: CnnSpec, token_count: float) -> float:
    """Return the multiply-adds of applying every filter to `token_count` windows."""
    return token_count * spec.filters * WINDOW_SIZE * spec.words.shape[1]


def _initialize_weights(output_size: int, input_size: int) -> Tensor:
    return torch.randn(output_size, input_size) * input_size**-0.5


@cache
def _export_graphs(shapes: tuple[tuple[str, torch.Size], ...]) -> tuple[bytes, bytes]:
    """Exporting takes seconds. The graphs hold no weights, so one export serves every network of a shape."""
    layers = {name: torch.empty(shape) for name, shape in shapes}
    words = layers.pop("words")
    filters = layers.pop("filters")
    windows = torch.zeros(2, 4, WINDOW_SIZE, dtype=torch.int32)
    return (
        export_onnx(
            ConvolutionPooling(),
            {"windows": windows, "words": words, "filters": filters},
            {"windows": {0: "n", 1: "piece"}},
        ),
        export_onnx(CnnHead(), {"peaks": torch.empty(2, len(filters)), **layers}, {"peaks": {0: "n"}}),
    )
