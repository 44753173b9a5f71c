"""The training examples of a recommender. The fitting process imports this, so it must not import FAISS."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import IntArray
from factorline.features.attributes import compute_attribute_weight
from factorline_training.sparse import get_row_indices
from factorline_training.specs import Batch

MASKED_SHARE = 0.6
"""The share of a history that a training step masks."""
NEW_USER_SHARE = 0.05
"""The share of users whose whole history is masked, so that the model learns to rank from attributes alone."""


@dataclass(frozen=True)
class HistoryExamples:
    """Each step masks a part of a user's history, and predicts it from the rest.

    `neural.resident.examples` builds the same batches on a GPU.
    """

    history_weights: csr_array
    """Users by items."""
    loss_weights: csr_array
    """The same pairs, with their weight in the loss."""
    attributes: csr_array
    """Users by the embedding's rows."""
    validation: csr_array
    """Users by their held-out items."""

    def get_batch(self, rows: IntArray, random: np.random.Generator | None) -> Batch:
        """Return a training batch of the users `rows`, or a validation batch if `random` is None."""
        history = self.history_weights[rows]
        if random is None:
            targets = self.validation[rows]
        else:
            targets = self.loss_weights[rows]
            masked_shares = np.where(random.random(len(rows)) < NEW_USER_SHARE, 1, MASKED_SHARE)
            is_masked = random.random(history.nnz, dtype=np.float32) < masked_shares[get_row_indices(history)]
            history.data[is_masked] = 0
            targets.data[~is_masked] = 0
            history.eliminate_zeros()
            targets.eliminate_zeros()
        attributes = self.attributes[rows]
        attributes.data *= compute_attribute_weight(np.diff(history.indptr)).repeat(np.diff(attributes.indptr))
        user_features = csr_array((history.data, history.indices, history.indptr), attributes.shape) + attributes
        no_signals = np.zeros(0, dtype=np.int64)
        return Batch(
            {"user": user_features},
            targets,
            no_signals,
            no_signals,
            np.zeros((0, 0), dtype=np.float32),
            excluded_candidates=history,
        )
