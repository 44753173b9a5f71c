"""How a labeller treats texts that are unlike its examples: with markup, with negations, very long, or off-topic."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from factorline.arrays import CANDIDATE_BITS, IntArray, search_sorted
from factorline.artifacts.directory import VersionDirectory
from factorline.features.text.mentions import NameIndex
from factorline.features.text.scanner import TokenBatch

_COMPONENT = "text-rules"


@dataclass(frozen=True)
class TextRules:
    """The defaults turn every rule off, as in a version that stores none."""

    strips_markup: bool = False
    masks_negated_names: bool = False
    long_text_word_count: int = 0
    """In a text with more words than this, a name is also scored in the passage around it. 0 for no limit."""
    passage_token_count: int = 0
    min_context_norm: float = 0.0
    """A text whose words sum to a shorter vector may be off-topic. `relevance.py` has the other conditions."""
    median_context_norm: float = 0.0
    """Takes the place of `min_context_norm` in a text with an ambiguous name, which would score high by itself."""

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        return version.read_component(_COMPONENT, cls) if version.has_component(_COMPONENT) else cls()

    def save(self, version: VersionDirectory) -> None:
        version.write_component(_COMPONENT, self)

    def select_passages(self, scan: TokenBatch, names: NameIndex, pair_keys: IntArray) -> TokenBatch:
        """Return the tokens around the first exact mention of each of `pair_keys`, which are sorted."""
        rows, labels, starts, _ = find_exact_mentions(scan, names)
        pair_indices, is_selected = search_sorted(pair_keys, (rows << CANDIDATE_BITS) | labels)
        centers = np.full(len(pair_keys), len(scan.kinds))
        np.minimum.at(centers, pair_indices[is_selected], starts[is_selected])
        rows = pair_keys >> CANDIDATE_BITS
        radius = self.passage_token_count // 2
        return scan.select_ranges(
            np.maximum(centers - radius, scan.indptr[rows]), np.minimum(centers + radius + 1, scan.indptr[rows + 1] - 1)
        )


def find_exact_mentions(scan: TokenBatch, names: NameIndex) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Return the text, the label, the first token and the token count of each verbatim name in `scan`."""
    terms, starts, lengths = names.find_occurrences(scan)
    # The single stems, which most of the postings belong to, are never verbatim names.
    occurrences = ((terms <= len(names.words)) | (lengths > 1)).nonzero()[0]
    postings, posting_occurrences = names.get_postings(terms[occurrences])
    is_exact = names.weights[2, postings] > 0
    occurrences = occurrences[posting_occurrences[is_exact]]
    starts = starts[occurrences]
    return scan.document_indices[starts], names.labels[postings[is_exact]], starts, lengths[occurrences]
