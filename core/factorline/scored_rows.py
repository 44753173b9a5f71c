"""Held-out rows with their true answers and a model's scores: what a version stores for the gate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factorline.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.replacement import replace_files

FILE_PREFIX = "gate-"
"""Every part of a version whose name starts with this holds `ScoredRows`."""


@dataclass(frozen=True)
class ScoredRows:
    """The field names are stored keys. No row holds a text or an id, only hashes of them."""

    keys: IntArray
    """A hash of each row's inputs. Copies of a row have the same key."""
    truth_indptr: IntArray
    truth: NDArray[Any]
    """Row i has `truth[truth_indptr[i] : truth_indptr[i + 1]]`: hashes of labels or items, or one target value."""
    scores: FloatArray
    """The model's metric on each row. Higher is better."""
    baseline_scores: FloatArray
    subject_hashes: IntArray
    """Two for each row, of the user, document id or text by which a deletion can name it. 0 stands for none."""

    def __len__(self) -> int:
        return len(self.keys)

    def get_truth_rows(self) -> IntArray:
        """The row index of each element of `truth`."""
        return np.arange(len(self)).repeat(np.diff(self.truth_indptr))

    def select_rows(self, mask: BoolArray) -> "ScoredRows":
        truth_counts = np.diff(self.truth_indptr)[mask]
        return ScoredRows(
            keys=self.keys[mask],
            truth_indptr=np.concatenate(([0], truth_counts.cumsum())),
            truth=self.truth[concatenate_ranges(self.truth_indptr[:-1][mask], truth_counts)],
            scores=self.scores[mask],
            baseline_scores=self.baseline_scores[mask],
            subject_hashes=self.subject_hashes[mask],
        )

    def append_rows(self, other: "ScoredRows") -> "ScoredRows":
        return ScoredRows(
            keys=np.concatenate((self.keys, other.keys)),
            truth_indptr=np.concatenate((self.truth_indptr, other.truth_indptr[1:] + len(self.truth))),
            truth=np.concatenate((self.truth, other.truth)),
            scores=np.concatenate((self.scores, other.scores)),
            baseline_scores=np.concatenate((self.baseline_scores, other.baseline_scores)),
            subject_hashes=np.concatenate((self.subject_hashes, other.subject_hashes)),
        )


def erase_scored_rows(version: VersionDirectory, deleted_hashes: IntArray | None) -> bool:
    """Remove the rows of deleted subjects from a version, or with None all rows. Return False if it has none."""
    remaining_parts = {}
    is_outdated = False
    for name in version.list_components(FILE_PREFIX):
        rows = version.read_component(name, ScoredRows)
        deleted_mask = np.ones(len(rows), dtype=bool)
        if deleted_hashes is not None:
            deleted_mask = np.isin(rows.subject_hashes, deleted_hashes).sum(axis=1) > 0
        remaining_parts[name] = rows.select_rows(~deleted_mask)
        is_outdated |= bool(deleted_mask.any())

    def write_files(staging: VersionDirectory) -> None:
        for name, remaining in remaining_parts.items():
            staging.write_component(name, remaining)

    return replace_files(version, [f"{name}.safetensors" for name in remaining_parts], is_outdated, write_files)
