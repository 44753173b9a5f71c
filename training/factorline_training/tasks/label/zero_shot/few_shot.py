"""Update a prior scorer's label vectors from a few examples, in closed form (Rocchio's algorithm).

There are too few examples for gradient descent, and each one should have a visible effect.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray, normalize_vectors
from factorline.artifacts.directory import VersionDirectory
from factorline.retrieval.index import VectorIndex
from factorline.tasks.label.zero_shot import WindowedBatch, ZeroShotScorer
from factorline_training.context import TrainingContext
from factorline_training.sparse import get_row_indices
from factorline_training.tasks.label.candidate import FittedLabeller, list_folds
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.text_rules import fit_text_rules
from factorline_training.tasks.label.zero_shot.prior import PRIOR_THRESHOLD, build_prior_calibration, build_prior_scorer

MIN_CALIBRATION_EXAMPLE_COUNT = 100
_PRIOR_EXAMPLE_COUNT = 3.0
"""A label's own text has the weight of this many examples."""
_REJECTION_WEIGHT = 0.5
_LOG_COUNT_WEIGHT = 1.0


def fit_few_shot_model(dataset: LabelDataset, context: TrainingContext, version: VersionDirectory) -> FittedLabeller:
    """Fit a model from the label file and the examples of `dataset`, of which there may be none."""
    prior = build_prior_scorer(context, version, dataset.catalog)
    context.progress.report_stage(0.8, "Learning from the examples")
    folds = list_folds(dataset)
    prior.rules = fit_text_rules(prior, folds[0].documents.texts, dataset.truth[folds[0].rows], bool(prior.pretrained))
    examples = FewShotExamples.from_dataset(prior, dataset)
    evaluated_folds = []
    for fold in folds:
        if len(fold.rows):
            scorer, counts = examples.update_prototypes(prior, fold.held_out_rows)
            evaluated_folds.append(fold.evaluate_scorer(scorer, counts, dataset))

    fixed_calibration = None
    if not evaluated_folds or len(dataset.split.keys) < MIN_CALIBRATION_EXAMPLE_COUNT:
        fixed_calibration = build_prior_calibration(prior), PRIOR_THRESHOLD
        context.progress.report_notice(
            f"Scores are not calibrated until there are {MIN_CALIBRATION_EXAMPLE_COUNT} examples with all their labels."
        )
    return FittedLabeller(
        folds=evaluated_folds,
        validation_training_count=dataset.truth.shape[0] - len(folds[0].held_out_rows),
        summary={"dimensions": prior.index.vectors.shape[1] - 1},
        build_final_scorer=lambda: examples.update_prototypes(prior, EMPTY_INDICES),
        fixed_calibration=fixed_calibration,
    )


@dataclass(frozen=True)
class FewShotExamples:
    """Each array has one element for each pair of a document and a true or rejected label."""

    rows: IntArray
    labels: IntArray
    signs: FloatArray
    """1 for a true label, and -1 for a rejected one."""
    vectors: FloatArray
    """The document's vector plus that of the window with the highest cosine to the label, at unit length."""

    @classmethod
    def from_dataset(cls, prior: ZeroShotScorer, dataset: LabelDataset) -> Self:
        pairs = dataset.truth if dataset.partial_labels is None else dataset.truth + dataset.partial_labels.minimum(0)
        label_vectors = prior.index.vectors[:, :-1]
        vectors = np.zeros((pairs.nnz, label_vectors.shape[1]), np.float32)
        for batch, encoded in prior.iterate_batches(dataset.texts):
            assert isinstance(encoded, WindowedBatch)
            for offset, query in enumerate(encoded.queries):
                row = batch.start + offset
                entries = slice(pairs.indptr[row], pairs.indptr[row + 1])
                vectors[entries] = query
                if encoded.windows:
                    windows = encoded.windows[offset]
                    best_windows = (label_vectors[pairs.indices[entries]] @ windows.T).argmax(axis=1)
                    vectors[entries] += prior.weights.window * windows[best_windows]
        return cls(get_row_indices(pairs), pairs.indices, pairs.data, normalize_vectors(vectors))

    def update_prototypes(self, prior: ZeroShotScorer, held_out_rows: IntArray) -> tuple[ZeroShotScorer, IntArray]:
        """Return `prior` updated by the documents outside `held_out_rows`, and how many of them have each label."""
        is_training = ~np.isin(self.rows, held_out_rows)
        labels = self.labels[is_training]
        is_true = self.signs[is_training] > 0
        true_counts = np.bincount(labels[is_true], minlength=prior.index.size)
        rejection_counts = np.bincount(labels[~is_true], minlength=prior.index.size)

        vectors = prior.index.vectors[:, :-1] * np.float32(_PRIOR_EXAMPLE_COUNT)
        rejection_weights = -_REJECTION_WEIGHT / np.maximum(rejection_counts[labels] / _PRIOR_EXAMPLE_COUNT, 1)
        weights = np.where(is_true, 1, rejection_weights).astype(np.float32)
        np.add.at(vectors, labels, self.vectors[is_training] * weights[:, None])

        # The prior calibration reads absolute scores, so the counts are centred: using every label raises none.
        log_counts = np.log1p(true_counts) - np.log1p(true_counts).mean()
        rejection_penalties = np.log1p(rejection_counts / (1 + true_counts))
        biases = prior.index.vectors[:, -1] + _LOG_COUNT_WEIGHT * (log_counts - rejection_penalties)
        index = VectorIndex.from_vectors(normalize_vectors(vectors), biases.astype(np.float32))
        return prior.replace_labels(prior.names, index, prior.interaction.sparse_weights), true_counts
