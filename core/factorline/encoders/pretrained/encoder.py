"""Encode texts into unit vectors with a pretrained transformer, through ONNX Runtime."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np

from factorline.arrays import FloatArray, iterate_batches, normalize_vectors
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import stored_as, stored_dataclass
from factorline.cpus import get_cpu_count
from factorline.encoders.base import Encoder
from factorline.encoders.onnx_session import create_session
from factorline.encoders.pretrained.chunking import Chunk, Span, TextChunker, pad_chunks

ENCODER_COMPONENT = "encoder"
"""The component name of a version's pretrained encoder, which all its text groups share."""
WINDOW_SIZE = 3
"""Tokens in a window. A skill or a subject is a phrase, which hardly changes the vector of a whole text."""

_KIND = "pretrained"
_NETWORK_SUFFIX = ".onnx"
_TOKENIZER_SUFFIX = "-tokenizer.json"
_FILE_SUFFIXES = (_NETWORK_SUFFIX, _TOKENIZER_SUFFIX, ".json")
NETWORK_FILE = ENCODER_COMPONENT + _NETWORK_SUFFIX
TOKENIZER_FILE = ENCODER_COMPONENT + _TOKENIZER_SUFFIX
ENCODER_FILES = tuple(ENCODER_COMPONENT + suffix for suffix in _FILE_SUFFIXES)

_TOKEN_BATCH_SIZE = 512
"""On a CPU, where a larger batch would not fit the cache. A GPU takes `_GPU_BATCH_FACTOR` times as many."""
_GPU_BATCH_FACTOR = 64
_MAX_BATCH_TEXTS = 4096
_MAX_BATCH_CHARACTERS = 400_000
_executor = ThreadPoolExecutor(get_cpu_count(), thread_name_prefix="encoder")
"""One thread per batch is faster than all threads on each small matrix product."""


@stored_dataclass
class PretrainedConfig:
    stored_kind: ClassVar[str] = _KIND

    dimensions: int
    max_length: int = stored_as("longest")
    """The maximum number of tokens in a chunk."""
    pools_first_token: bool = stored_as("first_token")
    """Whether a chunk's vector is its first token's state, and not the mean of all states."""
    prompt: str = ""
    """Prepended to every chunk."""
    lowercase: bool = False


class _ChunkBatch(NamedTuple):
    padded_length: int
    text_indices: Sequence[int]
    chunks: Sequence[Chunk]


class PretrainedEncoder(Encoder[Sequence[str]]):
    """No text is truncated: its vector is the mean of its chunks' vectors, weighted by their token counts."""

    stored_kind = _KIND
    input_type = "text"
    requires_worker_thread = True

    def __init__(self, version: VersionDirectory, name: str) -> None:
        self.config = version.read_component(name, PretrainedConfig)
        self._files = [version.get_file(name, suffix) for suffix in _FILE_SUFFIXES]
        network_file, tokenizer_file, _ = self._files
        self._chunker = TextChunker(tokenizer_file, self.config.max_length, self.config.prompt, self.config.lowercase)
        self._token_batch_size = _TOKEN_BATCH_SIZE
        if version.device == "cuda":
            from factorline.encoders.pretrained.quantization import dequantize_network

            self._session = create_session(dequantize_network(network_file.read_bytes()), "cuda")
            self._token_batch_size *= _GPU_BATCH_FACTOR
        else:
            self._session = create_session(network_file, thread_count=1)

    @classmethod
    def load(cls, version: VersionDirectory, name: str = ENCODER_COMPONENT) -> Self:
        return cls(version, name)

    def save(self, version: VersionDirectory, name: str = ENCODER_COMPONENT) -> None:
        """Copy the files that the encoder was loaded from, unless they are those of `version`."""
        _copy_files(self._files, version, name)

    @staticmethod
    def copy_export(export_directory: Path, version: VersionDirectory) -> None:
        """Add the exported encoder in `export_directory` to `version`, without loading it."""
        _copy_files([export_directory / name for name in ENCODER_FILES], version, ENCODER_COMPONENT)

    @staticmethod
    def remove_from_draft(version: VersionDirectory) -> None:
        """Delete the encoder from a version that is being written, when validation shows no gain from it."""
        for file_name in ENCODER_FILES:
            (version.path / file_name).unlink()
        version.remove_component(ENCODER_COMPONENT)

    def encode(self, texts: Sequence[str], progress: Callable[[float], None] | None = None) -> FloatArray:
        """Return a unit vector for each text. It is bitwise independent of the other texts."""
        sums = np.zeros((len(texts), self.config.dimensions), dtype=np.float32)
        for batch in iterate_batches(texts, _MAX_BATCH_TEXTS, _MAX_BATCH_CHARACTERS):
            for text_index, states in self.iter_token_states(texts[batch]):
                sums[batch.start + text_index] += self.pool_states(states)
            if progress:
                progress(batch.stop / len(texts))
        return normalize_vectors(sums)

    def encode_with_windows(self, texts: Sequence[str]) -> tuple[FloatArray, list[FloatArray]]:
        """Return the vectors of `encode`, and for each text a unit vector per window of `WINDOW_SIZE` tokens."""
        sums = np.zeros((len(texts), self.config.dimensions), dtype=np.float32)
        windows: list[list[FloatArray]] = [[] for _ in texts]
        for text_index, states in self.iter_token_states(texts):
            sums[text_index] += self.pool_states(states)
            windows[text_index].append(_pool_windows(states))
        return normalize_vectors(sums), [np.concatenate(chunk_windows) for chunk_windows in windows]

    def locate_windows(self, text: str) -> tuple[list[Span], FloatArray]:
        """Return the character span and the unit vector of each window of `text`."""
        spans = []
        windows = []
        for offsets, states in self.iter_states_with_offsets(text):
            windows.append(_pool_windows(states))
            inner_offsets = offsets[1:-1] or offsets
            for start in range(len(windows[-1])):
                window_offsets = inner_offsets[start : start + WINDOW_SIZE]
                spans.append((window_offsets[0][0], window_offsets[-1][1]))
        return spans, np.concatenate(windows)

    def get_vocabulary_coverage(self, text: str) -> float:
        return self._chunker.get_vocabulary_coverage(text)

    def pool_states(self, states: FloatArray) -> FloatArray:
        """Return one chunk's term in its text's vector, from its token `states`."""
        return states[0] * len(states) if self.config.pools_first_token else states.sum(axis=0)

    def iter_states_with_offsets(self, text: str) -> Iterator[tuple[list[Span], FloatArray]]:
        """Yield each chunk's token spans in `text` and its token states."""
        for chunk, offsets in self._chunker.split_with_offsets(text):
            states = self._session.run(None, pad_chunks([chunk], len(chunk)))[0][0]
            yield offsets, self._remove_prompt(states)

    def iter_token_states(self, texts: Sequence[str]) -> Iterator[tuple[int, FloatArray]]:
        """Yield each chunk's index in `texts` and its token states."""
        chunk_batches = self._batch_chunks(texts)
        outputs = (_executor.map if len(chunk_batches) > 1 else map)(self._run_batch, chunk_batches)
        for batch, output in zip(chunk_batches, outputs, strict=True):
            for text_index, chunk, states in zip(batch.text_indices, batch.chunks, output, strict=True):
                yield text_index, self._remove_prompt(states[: len(chunk)])

    def _batch_chunks(self, texts: Sequence[str]) -> list[_ChunkBatch]:
        """Group chunks by padded length, which depends only on a chunk's own length.

        Any other padding would change the last bits of a sum, and quantizing activations to 8 bits would amplify that.
        """
        chunks_by_length = defaultdict(list)
        for text_index, chunks in enumerate(self._chunker.split_texts(texts)):
            for chunk in chunks:
                padded_length = min(len(chunk) + -len(chunk) % 4, self.config.max_length)
                chunks_by_length[padded_length].append((text_index, chunk))
        chunk_batches = []
        for padded_length, indexed_chunks in sorted(chunks_by_length.items(), reverse=True):
            batch_size = max(self._token_batch_size // padded_length, 1)
            for start in range(0, len(indexed_chunks), batch_size):
                text_indices, batch_chunks = zip(*indexed_chunks[start : start + batch_size], strict=True)
                chunk_batches.append(_ChunkBatch(padded_length, text_indices, batch_chunks))
        return chunk_batches

    def _remove_prompt(self, states: FloatArray) -> FloatArray:
        """The prompt's tokens are not part of the text. The first row stays the pooled vector."""
        if not self.config.prompt:
            return states
        text_states = np.delete(states, self._chunker.prompt_slice, axis=0)
        return np.concatenate((states[:1], text_states[1:]))

    def _run_batch(self, batch: _ChunkBatch) -> FloatArray:
        return self._session.run(None, pad_chunks(batch.chunks, batch.padded_length))[0]


def _copy_files(source_files: Sequence[Path], version: VersionDirectory, name: str) -> None:
    for source_file, suffix in zip(source_files, _FILE_SUFFIXES, strict=True):
        target_file = version.get_file(name, suffix)
        if source_file != target_file:
            shutil.copyfile(source_file, target_file)
    version.add_component(name, _KIND)


def _pool_windows(states: FloatArray) -> FloatArray:
    """Return the normalized sum of each window of one chunk's `states`, without the special tokens at its ends."""
    inner_states = states[1:-1] if len(states) > 2 else states
    window_count = max(len(inner_states) - WINDOW_SIZE + 1, 1)
    shifts = range(min(WINDOW_SIZE, len(inner_states)))
    return normalize_vectors(np.sum([inner_states[shift : shift + window_count] for shift in shifts], axis=0))
