"""Fit a labeller's `TextRules` on held-out documents."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import CANDIDATE_BITS, IntArray, concatenate_ranges, iterate_batches
from factorline.features.text.negation import find_negated_tokens
from factorline.features.text.scanner import TokenBatch
from factorline.tasks.label.relevance import pool_words
from factorline.tasks.label.scorer import TextScorer
from factorline.tasks.label.text_rules import TextRules, find_exact_mentions
from factorline.tasks.label.zero_shot import ZeroShotScorer
from factorline_training.sparse import get_row_indices

DEFAULT_TEXT_RULES = TextRules(strips_markup=True, masks_negated_names=True)
_MAX_SAMPLE_CHARACTER_COUNT = 1_000_000
_MIN_TRUE_NEGATED_COUNT = 3
_MIN_PASSAGE_PRECISION = 0.5
"""Where most mentions are incidental, as in subject indexing, one sentence should not decide a long text's label."""
_LONG_TEXT_FACTOR = 2
_PASSAGE_TOKEN_RANGE = (16, 200)
_CONTEXT_NORM_QUANTILES = (0.1, 0.5)


def fit_text_rules(scorer: TextScorer, texts: Sequence[str], truth: csr_array, uses_encoder: bool) -> TextRules:
    """Return the rules that suit `texts`, which `scorer` was not trained on.

    Args:
        scorer: Supplies the lexicon and the labels' names.
        texts: Fully labelled documents, in random order. There may be none.
        truth: Their labels, as a matrix of texts by labels.
        uses_encoder: Whether the model has a pretrained encoder, which understands words that the lexicon lacks.
    """
    rules = DEFAULT_TEXT_RULES
    if not texts:
        return rules
    sample = texts[next(iter(iterate_batches(texts, len(texts), _MAX_SAMPLE_CHARACTER_COUNT)))]
    scan = scorer.scanner.scan_texts(sample)
    true_keys = (get_row_indices(truth) << CANDIDATE_BITS) | truth.indices
    masked_scan = scan.mask_tokens(find_negated_tokens(sample, scan, scorer.names, scorer.scanner))
    affirmed_keys = _find_mention_keys(scorer, masked_scan)
    precision = np.isin(affirmed_keys, true_keys).sum() / max(len(affirmed_keys), 1)

    # As a topic, a label can apply in spite of a negation: `bread without yeast` is about yeast.
    is_true_negated = np.isin(np.setdiff1d(_find_mention_keys(scorer, scan), affirmed_keys), true_keys)
    if is_true_negated.sum() >= _MIN_TRUE_NEGATED_COUNT and is_true_negated.mean() > precision / 2:
        rules = replace(rules, masks_negated_names=False)
    if isinstance(scorer, ZeroShotScorer):  # Its lexicon and its scores do not come from these documents.
        return rules
    if precision >= _MIN_PASSAGE_PRECISION:
        passage_token_count = int(np.clip(np.median(np.diff(scan.indptr)), *_PASSAGE_TOKEN_RANGE))
        long_text_word_count = _LONG_TEXT_FACTOR * int(max(scan.word_counts.max(), passage_token_count))
        rules = replace(rules, long_text_word_count=long_text_word_count, passage_token_count=passage_token_count)
    if uses_encoder or scorer.encoder.input_type != "bag":
        return rules
    _, _, starts, lengths = find_exact_mentions(scan, scorer.names)
    norms = np.linalg.norm(pool_words(scorer, scan.mask_tokens(concatenate_ranges(starts, lengths))), axis=1)
    min_norm, median_norm = np.quantile(norms, _CONTEXT_NORM_QUANTILES).tolist()
    return replace(rules, min_context_norm=min_norm, median_context_norm=median_norm)


def _find_mention_keys(scorer: TextScorer, scan: TokenBatch) -> IntArray:
    rows, labels, _, _ = find_exact_mentions(scan, scorer.names)
    return np.unique((rows << CANDIDATE_BITS) | labels)
