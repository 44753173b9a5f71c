"""Training documents as arrays: their features, their labels and the labels that they mention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges
from factorline_training.specs import Batch

_MIN_SINGLE_LABEL_SHARE = 0.95


@dataclass(frozen=True)
class DocumentExamples:
    features: Mapping[str, csr_array | FloatArray]
    """The input of each query group, by name."""
    targets: csr_array
    mention_indptr: IntArray
    """Document `i` has the pairs `mention_indptr[i]:mention_indptr[i + 1]` of `mention_labels` and `signals`."""
    mention_labels: IntArray
    signals: FloatArray
    partial_labels: csr_array | None = None
    field_groups: tuple[str, ...] = ()
    """The sparse groups of `features` to which `field_dropout` applies."""
    field_dropout: float = 0.0
    """The share of a batch's documents that lose their `field_groups`, as in a request with only `text`.

    It applies to validation too, so that the temperature and the number of epochs suit both kinds of request.
    """

    def get_batch(self, rows: IntArray, random: np.random.Generator | None) -> Batch:
        starts = self.mention_indptr[rows]
        sizes = self.mention_indptr[rows + 1] - starts
        pairs = concatenate_ranges(starts, sizes)
        pair_rows = np.arange(len(rows)).repeat(sizes)
        signals = self.signals.take(pairs, axis=0)
        partial_labels = None if self.partial_labels is None else self.partial_labels[rows]
        features = {group: matrix[rows] for group, matrix in self.features.items()}
        if self.field_groups:
            has_fields = (random or np.random.default_rng(0)).random(len(rows), dtype=np.float32) >= self.field_dropout
            features |= {group: _mask_rows(features[group], has_fields) for group in self.field_groups}
        pair_labels = self.mention_labels[pairs]
        return Batch(features, self.targets[rows], pair_rows, pair_labels, signals, partial_labels=partial_labels)

    def add_fields(self, matrices: Mapping[str, csr_array], dropout: float) -> "DocumentExamples":
        """Return these examples with `matrices`, the inputs of the text fields' and feature columns' groups."""
        return replace(
            self, features={**self.features, **matrices}, field_groups=tuple(matrices), field_dropout=dropout
        )

    def add_partial_labels(self, partial_labels: csr_array | None) -> "DocumentExamples":
        if partial_labels is not None and _is_single_label(self.targets, partial_labels):
            partial_labels = partial_labels.minimum(0)  # An accepted label then implies that the others are false.
        return replace(self, targets=mask_accepted_targets(self.targets, partial_labels), partial_labels=partial_labels)


def _mask_rows(matrix: csr_array, row_mask: BoolArray) -> csr_array:
    """Return `matrix` with the rows outside `row_mask` emptied."""
    entries = row_mask.repeat(np.diff(matrix.indptr)).nonzero()[0]
    return csr_array((matrix.data[entries], matrix.indices[entries], entries.searchsorted(matrix.indptr)), matrix.shape)


def _is_single_label(targets: csr_array, partial_labels: csr_array) -> bool:
    """Return whether nearly all documents without `partial_labels` have exactly one label."""
    label_counts = np.diff(targets.indptr)[np.diff(partial_labels.indptr) == 0]
    return len(label_counts) > 0 and bool(np.mean(label_counts == 1) >= _MIN_SINGLE_LABEL_SHARE)


def build_label_matrix(labels: Sequence[Sequence[str]], label_indices: dict[str, int]) -> csr_array:
    """Return a binary matrix of documents by labels. A label that `label_indices` lacks is added to it."""
    columns = [label_indices.setdefault(label, len(label_indices)) for label in chain.from_iterable(labels)]
    indptr = np.cumsum([0, *map(len, labels)])
    ones = np.ones(len(columns), dtype=np.float32)
    return csr_array((ones, columns, indptr), shape=(len(labels), len(label_indices)))


def mask_accepted_targets(targets: csr_array, partial_labels: csr_array | None) -> csr_array:
    """Give weight 0 to the targets that `partial_labels` accepts: they have their own loss, and still count as used."""
    if partial_labels is not None:
        targets = targets.copy()
        has_accepted = partial_labels.maximum(0).sum(axis=1) > 0
        targets.data *= (~has_accepted).repeat(np.diff(targets.indptr))
    return targets


def weight_targets(truth: csr_array) -> csr_array:
    """Return `truth` with lower weights for documents with many labels, and for labels with few documents.

    A label that occurs once is in the data only because it occurred. At full weight, this selection bias would make
    rare labels too likely.
    """
    label_counts = np.diff(truth.indptr)
    weights = label_counts.repeat(label_counts) ** -0.2
    weights *= (1 - 0.7 / np.bincount(truth.indices)[truth.indices]) / weights.mean()
    return csr_array((weights.astype(np.float32), truth.indices, truth.indptr), shape=truth.shape)
