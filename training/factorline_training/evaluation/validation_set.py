"""What a task hands to the gate: its validation rows, and each model's predictions for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.scored_rows import ScoredRows
from factorline_training.evaluation.row_metrics import Array, RowMetric


@dataclass(frozen=True)
class ActivePredictions:
    """The active version's predictions for the candidate's validation rows."""

    predictions: Array
    comparable_mask: BoolArray
    """Rows that it predicted without having learned from them. The other predictions mean nothing."""
    refit_mask: BoolArray
    """Rows that its served model predicted, which has learned from more rows than a validation model."""
    reported_margin: float
    """From its report: the mean score on its own validation rows less the baseline's."""
    reported_row_count: int


@dataclass(frozen=True)
class ValidationSet:
    """`keys`, `truth_indptr`, `truth` and `subject_hashes` are as in `ScoredRows`."""

    name: str
    """Tells a version's sets apart on disk."""
    row_noun: str
    """What messages call the rows, such as "documents"."""
    metric: RowMetric
    keys: IntArray
    truth_indptr: IntArray
    truth: Array
    subject_hashes: IntArray
    predictions: Array
    """The candidate's, made without having learned from the rows."""
    baselines: dict[str, Array]
    """Predictions by the baseline's name. The first is the one that knows least."""
    feedback_mask: BoolArray
    """Rows that came from feedback and not from an admin's file."""
    active: ActivePredictions | None
    """None if there is no active version, or if it predicts something else."""
    holds_out_pairs: bool = False
    """A row is a user, of whose items only those in `truth` were held out."""
    holds_out_latest: bool = False
    """The rows are the latest events, so the validation model has not learned what is new."""

    def score_predictions(self, predictions: Array) -> FloatArray:
        return self.metric.score_rows(self.truth_indptr, self.truth, predictions)

    @cached_property
    def rows(self) -> ScoredRows:
        """With the candidate's scores."""
        return ScoredRows(
            keys=self.keys,
            truth_indptr=self.truth_indptr,
            truth=self.truth,
            scores=self.score_predictions(self.predictions),
            baseline_scores=self.score_predictions(next(iter(self.baselines.values()))),
            subject_hashes=self.subject_hashes,
        )


def hash_ids(ids: Sequence[str], indices: IntArray) -> IntArray:
    """A 56-bit hash of `ids[index]` for each of `indices`, in their shape. The index -1 stays -1."""
    distinct_indices, inverse = np.unique(indices, return_inverse=True)
    hashes = [_hash_id(ids[index]) if index >= 0 else -1 for index in distinct_indices.tolist()]
    return np.array(hashes, dtype=np.int64)[inverse].reshape(indices.shape)


def _hash_id(id: str) -> int:
    return int.from_bytes(blake2b(id.encode(errors="replace"), digest_size=7).digest())


def mix_bits(keys: Any) -> Any:
    """The finishing step of SplitMix64, on an array of uint64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def hash_pairs(rows: ScoredRows) -> IntArray:
    """A hash of each element of `rows.truth` together with its row's key."""
    key_hashes = mix_bits(rows.keys.astype(np.uint64))[rows.get_truth_rows()]
    return mix_bits(key_hashes ^ np.ascontiguousarray(rows.truth).view(np.uint64))


def hash_rows(rows: ScoredRows) -> IntArray:
    """A hash of each row's key and truth, whatever the order within the truth."""
    hashes = np.zeros(len(rows), dtype=np.uint64)
    np.add.at(hashes, rows.get_truth_rows(), hash_pairs(rows))
    return hashes
