"""The labeller's and the recommender's examples on the device: their `batch` methods, in arrays of fixed size."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from scipy.sparse import csr_array, hstack
from torch import Tensor

from factorline.features.attributes import compute_attribute_weight
from factorline_training.neural.parameters import to_device
from factorline_training.neural.resident.matrix import ResidentMatrix, SparseEntries
from factorline_training.neural.sampling import DrawUniform
from factorline_training.sparse import CsrArrays
from factorline_training.specs import Examples
from factorline_training.tasks.label.documents import DocumentExamples
from factorline_training.tasks.recommend.histories import MASKED_SHARE, NEW_USER_SHARE, HistoryExamples


@dataclass(frozen=True)
class ResidentBatch:
    """The fields are those of `problem.Batch`. The values of `signals` have one column for each signal."""

    features: dict[str, SparseEntries | Tensor]
    targets: SparseEntries
    signals: SparseEntries | None = None
    excluded_candidates: SparseEntries | None = None
    partial_labels: SparseEntries | None = None


class ResidentExamples(Protocol):
    matrices: list[ResidentMatrix]
    """Each must have reserved a batch's rows before `gather_batch`."""

    def gather_batch(self, rows: Tensor, draw_uniform: DrawUniform) -> ResidentBatch: ...


class ResidentDocuments:
    def __init__(self, documents: DocumentExamples, device: torch.device) -> None:
        self._features = {
            group: ResidentMatrix(features, device) if isinstance(features, csr_array) else to_device(features, device)
            for group, features in documents.features.items()
        }
        self._field_groups = documents.field_groups
        self._field_dropout = documents.field_dropout
        self._targets = ResidentMatrix(documents.targets, device)
        mentions = CsrArrays(documents.signals, documents.mention_labels, documents.mention_indptr)
        self._signals = ResidentMatrix(mentions, device)
        self._partial_labels = (
            None if documents.partial_labels is None else ResidentMatrix(documents.partial_labels, device)
        )
        parts = *self._features.values(), self._targets, self._signals, self._partial_labels
        self.matrices = [part for part in parts if isinstance(part, ResidentMatrix)]

    def gather_batch(self, rows: Tensor, draw_uniform: DrawUniform) -> ResidentBatch:
        features = {
            group: features.gather_rows(rows) if isinstance(features, ResidentMatrix) else features[rows]
            for group, features in self._features.items()
        }
        if self._field_groups:
            has_fields = draw_uniform(len(rows)) >= self._field_dropout
            for group in self._field_groups:
                entries = features[group]
                assert isinstance(entries, SparseEntries)
                mask = entries.mask & has_fields[entries.pattern.rows]
                features[group] = SparseEntries(entries.pattern, entries.values * mask, mask)
        partial_labels = None if self._partial_labels is None else self._partial_labels.gather_rows(rows)
        signals = self._signals.gather_rows(rows)
        return ResidentBatch(features, self._targets.gather_rows(rows), signals, partial_labels=partial_labels)


class ResidentHistories:
    """One matrix holds each user's items and then attributes. An entry has its input weight and its loss weight."""

    def __init__(self, histories: HistoryExamples, device: torch.device) -> None:
        self._item_count = histories.history_weights.shape[1]
        users = hstack([histories.history_weights, histories.attributes[:, self._item_count :]], format="csr")
        weights = np.zeros((users.nnz, 2), dtype=np.float32)
        weights[:, 0] = users.data
        weights[users.indices < self._item_count, 1] = histories.loss_weights.data
        self._users = ResidentMatrix(CsrArrays(weights, users.indices, users.indptr), device)
        self.matrices = [self._users]

    def gather_batch(self, rows: Tensor, draw_uniform: DrawUniform) -> ResidentBatch:
        users = self._users.gather_rows(rows)
        pattern = users.pattern
        input_weights, loss_weights = users.values.unbind(dim=1)
        is_item = users.mask & (pattern.columns < self._item_count)
        hidden_shares = torch.where(draw_uniform(len(rows)) < NEW_USER_SHARE, 1.0, MASKED_SHARE)
        item_draws = draw_uniform(len(is_item))[is_item.cumsum(0) - 1]
        is_hidden = is_item & (item_draws < hidden_shares[pattern.rows])
        is_visible = is_item & ~is_hidden
        attribute_scales = compute_attribute_weight(users.sum_rows(is_visible.float()))[pattern.rows]
        input_weights = input_weights * torch.where(is_item, is_visible, attribute_scales)
        return ResidentBatch(
            {"user": SparseEntries(pattern, input_weights, users.mask)},
            SparseEntries(pattern, loss_weights * is_hidden, is_hidden),
            excluded_candidates=SparseEntries(pattern, input_weights * is_visible, is_visible),
        )


def load_examples(examples: Examples, device: torch.device) -> ResidentExamples:
    if isinstance(examples, HistoryExamples):
        return ResidentHistories(examples, device)
    assert isinstance(examples, DocumentExamples)
    return ResidentDocuments(examples, device)
