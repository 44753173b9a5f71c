"""The interaction matrices of one split: without the held-out pairs for the validation model, or with all pairs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray
from factorline.artifacts.stored_keys import stored_as
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.event_sequences import EMPTY_HISTORY, EventSequences
from factorline.tasks.recommend.scorer import UserProfile
from factorline_training.tasks.recommend.pairs import InteractionPairs


@dataclass(frozen=True)
class HalfLives:
    """In days: of a pair's weight in its user's history, and in its item's popularity. The keys are the report's."""

    history: float = stored_as("taste", default=np.inf)
    trend: float = np.inf


@dataclass(frozen=True)
class InteractionData:
    histories: CsrMatrix
    """Every pair. Those beyond `max_history` and those whose events weigh nothing have weight 0: they are only seen."""
    history_weights: csr_array
    """The pairs of `histories` that have a weight."""
    trend_weights: FloatArray
    """For each entry of `history_weights`, its weight in the item's current popularity."""
    item_counts: IntArray
    user_features: CsrMatrix
    half_lives: HalfLives
    sequences: EventSequences | None = None
    """Only for a log with times."""

    @classmethod
    def from_pairs(
        cls, pairs: InteractionPairs, user_features: csr_array, half_lives: HalfLives, max_history: int
    ) -> Self:
        history_mask = pairs.compute_history_mask(max_history)
        history_pairs = pairs.select_pairs(history_mask)
        weights = np.zeros(len(history_mask), dtype=np.float32)
        weights[history_mask] = history_pairs.compute_history_weights(half_lives.history)
        return cls(
            CsrMatrix.from_scipy(pairs.to_matrix(weights)),
            history_pairs.to_matrix(weights[history_mask]),
            history_pairs.compute_trend_weights(half_lives.trend),
            np.bincount(history_pairs.items, minlength=pairs.shape[1]),
            CsrMatrix.from_scipy(user_features),
            half_lives,
        )

    def compute_popularity(self) -> FloatArray:
        """Return the logarithm of each item's share. An item that nobody chose gets half of the smallest share."""
        totals = np.bincount(self.history_weights.indices, self.trend_weights, len(self.item_counts))
        return np.log(np.maximum(totals, totals[totals > 0].min() / 2) / totals.sum()).astype(np.float32)

    def get_profile(self, user: int) -> tuple[UserProfile, IntArray]:
        """Return the profile of `user`, and the sorted items that they have seen."""
        seen_items, weights = self.histories.get_row(user)
        has_weight = weights > 0
        events = self.sequences.get_history(user) if self.sequences else EMPTY_HISTORY
        features = self.user_features.get_row(user)
        profile = UserProfile(seen_items[has_weight], weights[has_weight], *features, user=user, events=events)
        return profile, seen_items
