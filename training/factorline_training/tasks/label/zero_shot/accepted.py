"""Use documents that have only `accepted` labels as examples, while fully labelled ones are too few."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from factorline.artifacts.directory import VersionDirectory
from factorline.tasks.label.ranker import LabelQueries, create_label_pipeline
from factorline.tasks.label.zero_shot import ZeroShotScorer
from factorline_training.context import TrainingContext
from factorline_training.evaluation.split import ValidationSplit, hash_texts
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.evaluation import choose_ranking_depth
from factorline_training.tasks.label.zero_shot.prior import PRIOR_THRESHOLD, build_prior_calibration, build_prior_scorer

_SAMPLE_SIZE = 200
_MAX_SUGGESTIONS_PER_ACCEPTED = 1.5


def count_labelled_documents(dataset: LabelDataset) -> int:
    """Return the number of documents with at least one true or accepted label."""
    return int(np.count_nonzero(np.diff(dataset.truth.indptr)))


def should_promote_accepted(context: TrainingContext, version: VersionDirectory, dataset: LabelDataset) -> bool:
    """Return whether the accepted labels seem to be about all that apply to their documents.

    A threshold chosen on incomplete labels would suggest too few. The number that apply is estimated by how many the
    label file's own model scores above its threshold. A model that has been trained on accepted labels stays so.
    """
    label_counts = np.diff(dataset.truth.indptr)
    rows = label_counts.nonzero()[0]
    rows = rows[rows >= len(dataset.split.keys)]
    if not len(rows):
        return False
    if context.active and not isinstance(context.active.scorer, ZeroShotScorer):
        return True
    rows = rows[:: 1 + len(rows) // _SAMPLE_SIZE]
    texts = dataset.select_documents(rows).texts
    depth = choose_ranking_depth(dataset.truth)
    suggestion_count = 0
    with tempfile.TemporaryDirectory(dir=version.path.parent) as scratch_directory:
        progress = context.progress.create_subtask(0.02, 0.05, "Checking how complete the accepted labels are")
        scratch_version = VersionDirectory(Path(scratch_directory))
        prior = build_prior_scorer(replace(context, progress=progress), scratch_version, dataset.catalog)
        pipeline = create_label_pipeline(prior, list(dataset.label_indices), calibration=build_prior_calibration(prior))
        for batch, encoded in prior.iterate_batches(texts):
            probabilities = pipeline.rank(LabelQueries(texts[batch], encoded), depth).scores
            suggestion_count += int(np.count_nonzero(probabilities >= PRIOR_THRESHOLD))
    return bool(suggestion_count <= _MAX_SUGGESTIONS_PER_ACCEPTED * label_counts[rows].sum())


def promote_accepted_documents(dataset: LabelDataset) -> LabelDataset:
    """Return `dataset` with the accepted labels of each partly labelled document as its true labels.

    Those documents join the split, so they can be held out to choose the model and its threshold. Rejected labels stay
    in `partial_labels`. Documents with only rejected labels move to the end, outside the split.
    """
    labelled_count = count_labelled_documents(dataset)
    added_count = labelled_count - len(dataset.split.keys)
    if dataset.partial_labels is None or not added_count:
        return dataset
    row_order = np.argsort(np.diff(dataset.truth.indptr) == 0, kind="stable")
    texts, records = dataset.select_documents(row_order)
    rejections = dataset.partial_labels.minimum(0)[row_order]
    return replace(
        dataset,
        texts=list(texts),
        records=None if records is None else list(records),
        truth=dataset.truth[row_order],
        partial_labels=rejections if rejections.nnz else None,
        split=ValidationSplit.from_keys(hash_texts(texts[:labelled_count])),
        id_keys=np.pad(dataset.id_keys, (0, added_count), constant_values=-1),
    )
