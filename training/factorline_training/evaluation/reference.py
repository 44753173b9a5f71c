"""The reference set: held-out rows with their true answers as they first were, and the best scores reached on them.

Each version inherits it from the active one, so a series of small losses adds up against it.
"""

from dataclasses import dataclass, replace

import numpy as np

from factorline.arrays import FloatArray, search_sorted
from factorline.scored_rows import ScoredRows
from factorline_training.evaluation.validation_set import ValidationSet, hash_pairs

_MIN_ROWS = 250
"""Until the set has this many rows, feedback may add to it, as a model can start without any examples."""


@dataclass(frozen=True)
class ReferenceScores:
    rows: ScoredRows
    """The reference rows that the candidate has held out too. A deleted user or document is not among them."""
    candidate_scores: FloatArray


def score_reference(reference: ScoredRows, validation: ValidationSet) -> ReferenceScores:
    """Score the candidate's predictions against the truth of `reference`."""
    held_out_mask = np.isin(reference.keys, validation.keys)
    if validation.holds_out_pairs:
        learned_mask = ~np.isin(hash_pairs(reference), hash_pairs(validation.rows))
        held_out_mask[reference.get_truth_rows()[learned_mask]] = False
    rows = reference.select_rows(held_out_mask)
    if not len(rows):
        return ReferenceScores(rows, rows.scores)
    order = validation.keys.argsort(kind="stable")
    positions, _ = search_sorted(validation.keys[order], rows.keys)
    predictions = validation.predictions[order[positions]]
    return ReferenceScores(rows, validation.metric.score_rows(rows.truth_indptr, rows.truth, predictions))


def advance_reference(reference: ReferenceScores, validation: ValidationSet) -> ScoredRows:
    """The reference set for a candidate that has passed.

    A better candidate raises the scores halfway. Taking the best of many noisy results whole would set a level
    that an equally good model misses.
    """
    rows = reference.rows
    if reference.candidate_scores.sum() > rows.scores.sum():
        rows = replace(rows, scores=(rows.scores + reference.candidate_scores) / 2)
    added_mask = ~np.isin(validation.keys, rows.keys)
    if len(rows) >= _MIN_ROWS:
        added_mask &= ~validation.feedback_mask
    return rows.append_rows(validation.rows.select_rows(added_mask))
