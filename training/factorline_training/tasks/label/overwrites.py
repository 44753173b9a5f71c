"""Tell documents that were corrected under their id from those that lost it to an unrelated text."""

from collections.abc import Mapping, Sequence

import numpy as np

from factorline.features.text.tokens import tokenize_text
from factorline_training.evaluation.data_checks import Overwrites

_MAX_CHARACTERS = 1000
"""The start of a text is enough to recognise it."""


def count_overwrites(replacements: Mapping[str, Sequence[tuple[str, str]]]) -> Overwrites:
    """`replacements` has, by the name of each file, the old and the new text of each document that it replaced."""
    overwrites = Overwrites()
    for source, pairs in replacements.items():
        if all(old_text == new_text for old_text, new_text in pairs):
            continue
        other_indices = np.random.default_rng(0).permutation(len(pairs))[:1000].tolist()
        similarities = [_compute_overlap(old_text, new_text) for old_text, new_text in pairs]
        chance_similarities = [
            _compute_overlap(pairs[other_index][0], pairs[index][1]) for index, other_index in enumerate(other_indices)
        ]
        overwrites.add_write(source, np.array(similarities), np.array(chance_similarities))
    return overwrites


def _compute_overlap(text: str, other_text: str) -> float:
    """The share of the shorter text's tokens that the other one has, so that adding to a text keeps it related."""
    if text == other_text:
        return 1.0
    tokens = set(tokenize_text(text[:_MAX_CHARACTERS].casefold()))
    other_tokens = set(tokenize_text(other_text[:_MAX_CHARACTERS].casefold()))
    return len(tokens & other_tokens) / max(min(len(tokens), len(other_tokens)), 1)
