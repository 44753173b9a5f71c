"""Texts as sequences of word indices: the input of the text CNN, in training and in serving."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from factorline.arrays import IntArray, concatenate_ranges
from factorline.features.text.scanner import TokenBatch

WINDOW_SIZE = 3
"""The number of adjacent tokens that a filter covers."""
CHUNK_SIZE = 16
"""Windows are processed in chunks of this size, so that long and short texts share an array with little padding."""


@dataclass(frozen=True)
class TokenSequences:
    """Concatenated texts. Each is padded on both sides, so each of its tokens is the centre of one window.

    Padding and unknown words have index 0. A text without tokens is one window of padding.
    """

    tokens: IntArray
    indptr: IntArray

    @classmethod
    def from_batch(cls, batch: TokenBatch) -> Self:
        lengths = np.diff(batch.indptr)  # These include the padding token that ends each text of a batch.
        indptr = np.concatenate(([0], np.maximum(lengths + 1, WINDOW_SIZE).cumsum()))
        tokens = np.zeros(indptr[-1], dtype=np.int32)
        tokens[concatenate_ranges(indptr[:-1] + 1, lengths)] = batch.feature_indices
        return cls(tokens, indptr)

    @classmethod
    def concatenate_parts(cls, parts: list[Self]) -> Self:
        indptr = np.concatenate(([0], *(np.diff(part.indptr) for part in parts))).cumsum()
        return cls(np.concatenate([np.zeros(0, dtype=np.int32), *(part.tokens for part in parts)]), indptr)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, text_indices: IntArray) -> "TokenSequences":
        starts = self.indptr[text_indices]
        lengths = self.indptr[text_indices + 1] - starts
        return TokenSequences(self.tokens[concatenate_ranges(starts, lengths)], np.concatenate(([0], lengths.cumsum())))

    def split_chunks(self) -> tuple[IntArray, IntArray]:
        """Return the text index of each chunk, and the start of each of its windows.

        A text's last window is repeated to fill its last chunk. That changes no maximum, so no mask is needed.
        """
        chunk_counts = (np.diff(self.indptr) - WINDOW_SIZE) // CHUNK_SIZE + 1
        text_indices = np.arange(len(self)).repeat(chunk_counts)
        chunk_numbers = concatenate_ranges(np.zeros_like(chunk_counts), chunk_counts)
        chunk_starts = self.indptr[text_indices] + CHUNK_SIZE * chunk_numbers
        last_starts = self.indptr[text_indices + 1, None] - WINDOW_SIZE
        return text_indices, np.minimum(chunk_starts[:, None] + np.arange(CHUNK_SIZE), last_starts)

    def gather_windows(self, starts: IntArray) -> IntArray:
        """Return the tokens of the windows at `starts`, along a new last axis."""
        return self.tokens[starts[..., None] + np.arange(WINDOW_SIZE)]
