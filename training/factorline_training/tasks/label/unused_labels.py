"""Keep listed labels without examples suggested for texts that name them.

Validation rows seldom have such a label, so training lowers its bias, and it learns no mention weights of its own.
That suits texts that do not name it. An exact mention should score as it does for a label added to a running model.
"""

from collections.abc import Collection

import numpy as np

from factorline.arrays import IntArray
from factorline.features.text.mentions import SIGNALS
from factorline.tasks.label.scorer import TextScorer
from factorline_training.specs import Examples, TextExamples
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.documents import DocumentExamples

_EXACT_INDEX = SIGNALS.index("exact")
_SINGLE_MENTION = {"exact": 1, "phrase": 1, "alone": 1, "share": 1, "share4": 1, "early": 0.5, "words_early": 0.5}
"""The signals of a text that names a label once, neither early nor late. The other signals are near 0."""


def count_negative_examples(
    data: LabelDataset, examples: Examples | TextExamples, edited_ids: Collection[str]
) -> IntArray:
    """Return, for each label without examples, how many documents name it or were rejected for it.

    Mentions of `edited_ids` do not count, since the documents may have been labelled before the edit.
    """
    label_count = len(data.catalog)
    counts = np.zeros(label_count, dtype=np.int64)
    if isinstance(examples, DocumentExamples) and data.listed_mask.any():
        pair_count = examples.mention_indptr[len(data.split.keys)]
        is_exact = examples.signals[:pair_count, _EXACT_INDEX] > 0
        counts += np.bincount(examples.mention_labels[:pair_count][is_exact], minlength=label_count)
        counts[[data.label_indices[label_id] for label_id in edited_ids if label_id in data.label_indices]] = 0
    return counts + _count_rejections(data)


def _count_rejections(data: LabelDataset) -> IntArray:
    if data.partial_labels is None:
        return np.zeros(len(data.catalog), dtype=np.int64)
    return np.bincount(data.partial_labels.indices[data.partial_labels.data < 0], minlength=len(data.catalog))


def raise_mention_weights(scorer: TextScorer, data: LabelDataset, negative_counts: IntArray) -> TextScorer:
    """Return `scorer` with exact mentions of listed labels without examples scored like those of the rarest labels.

    The increase shrinks by `log(1 + negative_counts)`, as under a beta prior. Rejections also lower the weight below
    its trained value, because the loss skips labels without examples.
    """
    example_counts = np.bincount(data.truth.indices, minlength=len(data.catalog))
    is_unused = data.listed_mask & (example_counts == 0)
    if not is_unused.any():
        return scorer
    is_rarest = example_counts == example_counts[example_counts > 0].min()
    signals = np.array([_SINGLE_MENTION.get(signal, 0) for signal in SIGNALS])
    biases = scorer.index.vectors[:, -1]
    weights = scorer.interaction.sparse_weights.copy()
    target_score = biases[is_rarest].mean() + scorer.get_cold_start_weights(is_rarest) @ signals
    current_scores = biases[is_unused] + weights[is_unused] @ signals
    increases = np.maximum(target_score - np.log1p(negative_counts[is_unused]) - current_scores, 0)
    weights[is_unused, _EXACT_INDEX] += increases - np.log1p(_count_rejections(data)[is_unused])
    return scorer.replace_labels(scorer.names, scorer.index, weights)
