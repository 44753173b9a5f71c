"""The candidates of a batch of queries, as one stage of the ranking pipeline passes them to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray, NamedArrays

PADDING_INDEX = -1


@dataclass(slots=True)
class CandidateList:
    """One row per query, best candidate first. A short row is padded with `PADDING_INDEX` and a score of -inf."""

    indices: IntArray
    """Indices into the catalogue."""
    scores: FloatArray
    signals: NamedArrays = field(default_factory=dict)
    """Further values of each (query, candidate) pair, by name. Each array has the shape of `indices`."""
    query_features: FloatArray | None = None
    """One row per query: the inputs of the calibration."""
    allowed: BoolArray | None = None
    """False for the candidates that the filter stage rejected. None allows all."""
    is_sorted: bool = True
    """False if the rerank stage has left candidates behind others that score lower."""

    @classmethod
    def from_rows(cls, rows: Sequence[tuple[IntArray, FloatArray]]) -> "CandidateList":
        """Stack the (indices, scores) of each query, padded to the longest of `rows`."""
        if len(rows) == 1:
            row_indices, row_scores = rows[0]
            return cls(row_indices[None], row_scores[None])
        shape = (len(rows), max((len(row_indices) for row_indices, _ in rows), default=0))
        indices = np.full(shape, PADDING_INDEX)
        scores = np.full(shape, -np.inf)
        for row, (row_indices, row_scores) in enumerate(rows):
            indices[row, : len(row_indices)] = row_indices
            scores[row, : len(row_scores)] = row_scores
        return cls(indices, scores)

    def get_row(self, row: int) -> tuple[list[int], list[float]]:
        """Return the indices and scores of one query's candidates, without the padding."""
        indices = self.indices[row].tolist()
        scores = self.scores[row].tolist()
        if indices and indices[-1] == PADDING_INDEX:
            count = indices.index(PADDING_INDEX)
            return indices[:count], scores[:count]
        return indices, scores

    def reorder_columns(self, order: IntArray) -> "CandidateList":
        """Return a list whose row i has the columns `order[i]` of this list's row i."""
        return self._select_entries((np.arange(len(order))[:, None], order))

    def truncate_columns(self, depth: int) -> "CandidateList":
        """Return the first `depth` columns."""
        return self if depth >= self.indices.shape[1] else self._select_entries((slice(None), slice(depth)))

    def merge_candidates(self, other: "CandidateList") -> "CandidateList":
        """Return the union with `other`, which has the same queries and signals. Neither list may be padded.

        A candidate in both lists gets the maximum of its scores and of each signal. Ties are ordered by index.
        """
        merged = CandidateList(
            np.hstack((self.indices, other.indices)),
            np.hstack((self.scores, other.scores)),
            {name: np.hstack((values, other.signals[name])) for name, values in self.signals.items()},
        )
        if self.query_features is not None and other.query_features is not None:
            merged.query_features = np.maximum(self.query_features, other.query_features)
        merged = merged.reorder_columns(np.lexsort((-merged.scores, merged.indices)))
        is_duplicate = merged.indices[:, 1:] == merged.indices[:, :-1]
        merged.scores[:, 1:][is_duplicate] = -np.inf
        for values in merged.signals.values():
            np.maximum(values[:, :-1], values[:, 1:], out=values[:, :-1], where=is_duplicate)
        distinct_count = merged.indices.shape[1] - is_duplicate.sum(axis=1).max()
        return merged.reorder_columns(np.argsort(-merged.scores, axis=1, kind="stable")[:, :distinct_count])

    def select_top(self, top: int) -> "CandidateList":
        """Return each query's `top` best allowed candidates."""
        candidates = self
        if not self.is_sorted:
            candidates = self.reorder_columns(np.argsort(-self.scores, axis=1, kind="stable"))
            candidates.is_sorted = True
        if candidates.allowed is None:
            return candidates.truncate_columns(top)
        allowed_counts = candidates.allowed.sum(axis=1)
        depth = min(top, allowed_counts.max())
        candidates = candidates.reorder_columns((~candidates.allowed).argsort(axis=1, kind="stable")[:, :depth])
        if allowed_counts.min() < depth:
            is_padding = np.arange(depth) >= allowed_counts[:, None]
            candidates.indices[is_padding] = PADDING_INDEX
            candidates.scores[is_padding] = -np.inf
        candidates.allowed = None
        return candidates

    def _select_entries(self, key: tuple[IntArray, IntArray] | tuple[slice, slice]) -> "CandidateList":
        signals = {name: values[key] for name, values in self.signals.items()}
        allowed = None if self.allowed is None else self.allowed[key]
        return CandidateList(self.indices[key], self.scores[key], signals, self.query_features, allowed, self.is_sorted)
