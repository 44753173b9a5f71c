"""The structured deep FM paper's protocol for CiteULike: an article's true users against users drawn by frequency."""

import random
from collections.abc import Sequence
from statistics import fmean

Pair = tuple[str, str]
"""A user and an item."""


def sample_negatives(pairs: Sequence[Pair], train: Sequence[Pair], positives: set[Pair]) -> list[Pair]:
    """For each pair, the same item with a user from a random training pair. So popularity carries no signal."""
    generator = random.Random(0)

    def sample_pair(item: str) -> Pair:
        while (pair := (generator.choice(train)[0], item)) in positives:
            pass
        return pair

    return [sample_pair(item) for _, item in pairs]


def compute_paired_auc(true_scores: Sequence[float], false_scores: Sequence[float]) -> float:
    """How often the true pair scores higher than its false one, with ties as half."""
    return fmean((true > false) + (true == false) / 2 for true, false in zip(true_scores, false_scores, strict=True))
