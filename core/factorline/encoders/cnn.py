"""Serve the text CNN through ONNX Runtime. `factorline_training.neural` defines and exports the network."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from factorline.arrays import FloatArray, IntArray, find_run_offsets
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import to_stored
from factorline.encoders.base import Encoder
from factorline.encoders.onnx_session import create_session
from factorline.features.text.sequences import CHUNK_SIZE, WINDOW_SIZE, TokenSequences

_CHUNK_BATCH_SIZE = 64
_GPU_BATCH_FACTOR = 32
_POOLING_SUFFIX = "-pooling.onnx"
_HEAD_SUFFIX = "-head.onnx"


@dataclass(frozen=True)
class CnnWeights:
    """The graphs take these as inputs named by their stored keys, so they are memory-mapped and shared by workers."""

    words: FloatArray
    filters: FloatArray
    """One row per filter: `WINDOW_SIZE` word vectors, concatenated."""
    filter_biases: FloatArray
    last: FloatArray
    last_biases: FloatArray
    hidden: FloatArray | None = None
    hidden_biases: FloatArray | None = None
    slopes: FloatArray | None = None


@dataclass(frozen=True)
class ColdStartParameters:
    """The parameters of a label that is added after training, in a model that knows labels only by their ids."""

    vector: FloatArray
    sparse_weights: FloatArray


@dataclass(frozen=True)
class CnnEncoder(Encoder[TokenSequences]):
    """Two graphs with max pooling between them, so that a text of any length is encoded in bounded memory."""

    stored_kind = "cnn"
    input_type = "tokens"
    requires_worker_thread = True

    weights: CnnWeights
    pooling: bytes
    """The ONNX graph from chunks of windows to each filter's maximum activation."""
    head: bytes
    """The ONNX graph from the maxima to the text's vector."""
    device: str = "cpu"

    @classmethod
    def load(cls, version: VersionDirectory, name: str) -> Self:
        return cls(
            weights=version.read_component(name, CnnWeights),
            pooling=version.get_file(name, _POOLING_SUFFIX).read_bytes(),
            head=version.get_file(name, _HEAD_SUFFIX).read_bytes(),
            device=version.device,
        )

    def save(self, version: VersionDirectory, name: str) -> None:
        version.write_values(name, to_stored(self.weights), self.stored_kind)
        version.get_file(name, _POOLING_SUFFIX).write_bytes(self.pooling)
        version.get_file(name, _HEAD_SUFFIX).write_bytes(self.head)

    def encode(self, texts: TokenSequences) -> FloatArray:
        text_indices, window_starts = texts.split_chunks()
        maxima = np.full((len(texts), len(self.weights.filters)), -np.inf, dtype=np.float32)
        batch_size = _CHUNK_BATCH_SIZE * (_GPU_BATCH_FACTOR if self.device == "cuda" else 1)
        for start in range(0, len(text_indices), batch_size):
            batch = slice(start, start + batch_size)
            run_starts = find_run_offsets(text_indices[batch])[:-1]
            rows = text_indices[batch][run_starts]
            chunk_maxima = self._run_pooling(texts.gather_windows(window_starts[batch]))
            maxima[rows] = np.maximum(maxima[rows], np.maximum.reduceat(chunk_maxima, run_starts))
        return self._run_head(maxima)

    def encode_occluded(self, text: TokenSequences) -> tuple[IntArray, FloatArray]:
        """Return the words of one `text` in some filter's best window, and the text's vector without each of them.

        A word is occluded by subtracting its term from the maxima. The windows are not pooled again.
        """
        filter_indices = np.arange(len(self.weights.filters))
        maxima = np.full(len(filter_indices), -np.inf, dtype=np.float32)
        best_starts = np.zeros(len(filter_indices), dtype=np.int64)
        window_starts = np.arange(len(text.tokens) - WINDOW_SIZE + 1)
        batch_size = _CHUNK_BATCH_SIZE * CHUNK_SIZE
        for batch_starts in np.split(window_starts, window_starts[batch_size::batch_size]):
            activations = self._run_pooling(text.gather_windows(batch_starts[:, None]))
            best_rows = activations.argmax(axis=0)
            batch_maxima = activations[best_rows, filter_indices]
            is_higher = batch_maxima > maxima
            maxima[is_higher] = batch_maxima[is_higher]
            best_starts[is_higher] = batch_starts[best_rows[is_higher]]

        windows = text.gather_windows(best_starts)
        word_terms = np.vecdot(self.weights.words[windows], self.weights.filters.reshape(*windows.shape, -1))
        words, word_indices = np.unique(windows, return_inverse=True)
        occluded_maxima = np.tile(maxima, (len(words), 1))
        np.subtract.at(occluded_maxima, (word_indices.reshape(windows.shape), filter_indices[:, None]), word_terms)
        return words, self._run_head(occluded_maxima)

    def _run_pooling(self, windows: IntArray) -> FloatArray:
        return self._run_graph(0, windows=windows)

    def _run_head(self, maxima: FloatArray) -> FloatArray:
        return self._run_graph(1, peaks=maxima)  # Stored graphs name this input `peaks`.

    def _run_graph(self, graph_index: int, **inputs: FloatArray | IntArray) -> FloatArray:
        session, weights = self._sessions[graph_index]
        return session.run(None, weights | inputs)[0]

    @cached_property
    def _sessions(self) -> list[tuple[Any, dict[str, Any]]]:
        """Each graph's session and the weights that it takes. They are copied once to a GPU, and never on a CPU."""
        from onnxruntime import OrtValue

        sessions = [create_session(graph, self.device) for graph in (self.pooling, self.head)]
        device_type = "cuda" if self.device == "cuda" else "cpu"
        weights = {
            key: OrtValue.ortvalue_from_numpy(array, device_type)
            for key, array in to_stored(self.weights).items()
            if array is not None
        }
        return [
            (session, {node.name: weights[node.name] for node in session.get_inputs() if node.name in weights})
            for session in sessions
        ]
