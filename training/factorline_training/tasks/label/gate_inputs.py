"""What the gate needs to know about a labeller: its validation set, and the result of the data checks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray
from factorline.errors import InputError
from factorline.schema.label_entry import NULL_LABEL_ID
from factorline.subjects import SubjectHasher
from factorline.tasks.label.documents import Documents
from factorline.tasks.label.labeller import Labeller
from factorline.tasks.label.ranker import LabelQueries
from factorline.tasks.label.report import LabelReport
from factorline_training.context import TrainingContext
from factorline_training.evaluation import data_checks
from factorline_training.evaluation.row_metrics import Ndcg
from factorline_training.evaluation.split import KEY_RANGE
from factorline_training.evaluation.validation_set import ActivePredictions, ValidationSet, hash_ids
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.evaluation import EvaluationResult, rank_by_popularity

HELD_OUT_COMPONENT = "held-out"
_STORED_DEPTH = 10
_METRIC = Ndcg(5)


@dataclass(frozen=True)
class HeldOutRankings:
    """The rankings that a version gave for documents before it was trained on them."""

    limit: int
    """The version has a ranking here for each of its documents with a key below this. It was trained on all others."""
    keys: IntArray
    ranked: IntArray
    id_keys: IntArray
    """For all of its documents, so that one whose text has since been edited is still recognised."""


@dataclass(frozen=True)
class EvaluatedFold:
    rows: IntArray
    documents: Documents
    result: EvaluationResult
    text_only_result: EvaluationResult | None = None
    """The rankings of the same documents without their fields, if the model has field groups."""


def build_held_out(folds: Sequence[EvaluatedFold], dataset: LabelDataset) -> HeldOutRankings:
    is_cross_validated = len(folds) > 1
    return HeldOutRankings(
        limit=KEY_RANGE if is_cross_validated or not len(dataset.split.keys) else dataset.split.limit,
        keys=dataset.split.keys[_concatenate_rows(folds)],
        ranked=_concatenate_rankings([fold.result.ranked for fold in folds], len(dataset.catalog)),
        id_keys=dataset.id_keys[dataset.id_keys >= 0],
    )


def build_validation_set(
    folds: Sequence[EvaluatedFold], dataset: LabelDataset, active: Labeller | None
) -> ValidationSet:
    label_ids = list(dataset.label_indices)
    rows = _concatenate_rows(folds)
    texts = [text for fold in folds for text in fold.documents.texts]
    truth: csr_array = dataset.truth[rows]
    truth_hashes = hash_ids(label_ids, truth.indices)
    predictions = hash_ids(label_ids, _concatenate_rankings([fold.result.ranked for fold in folds], len(label_ids)))
    baseline = _concatenate_rankings([rank_by_popularity(fold.result) for fold in folds], len(label_ids))

    active_predictions = None
    if active:
        records = [record for fold in folds for record in fold.documents.records or ()]
        active_predictions = _collect_active_predictions(active, dataset, rows, Documents(texts, records or None))
        _exclude_edited_documents(active_predictions, active, truth.indptr, truth_hashes, predictions)

    hasher = SubjectHasher()
    raw_texts = [dataset.raw_texts.get(text, text) for text in texts]
    document_ids = [dataset.ids[row] if row < len(dataset.ids) else None for row in rows.tolist()]
    return ValidationSet(
        name="labels",
        row_noun="documents",
        metric=_METRIC,
        keys=dataset.split.keys[rows],
        truth_indptr=truth.indptr,
        truth=truth_hashes,
        subject_hashes=np.column_stack(
            (hasher.compute_short_hashes("document", document_ids), hasher.compute_short_hashes("text", raw_texts))
        ),
        predictions=predictions,
        baselines={"guessing the most popular": hash_ids(label_ids, baseline)},
        feedback_mask=rows >= dataset.file_document_count,
        active=active_predictions,
    )


def _concatenate_rows(folds: Sequence[EvaluatedFold]) -> IntArray:
    return np.concatenate([EMPTY_INDICES, *(fold.rows for fold in folds)])


def _concatenate_rankings(rankings: Sequence[IntArray], label_count: int) -> IntArray:
    depth = min(_STORED_DEPTH, label_count)
    return np.concatenate([np.zeros((0, depth), dtype=np.int64), *(ranked[:, :depth] for ranked in rankings)])


def _collect_active_predictions(
    active: Labeller, dataset: LabelDataset, rows: IntArray, documents: Documents
) -> ActivePredictions:
    """`active` ranks the `documents` that it has never seen. For the others, its stored rankings are used."""
    stored = active.version_directory.read_component(HELD_OUT_COMPONENT, HeldOutRankings)
    keys = dataset.split.keys[rows]
    stored_rows = _match_stored_rows(keys, stored.keys)
    stored_mask = stored_rows >= 0
    refit_mask = ~stored_mask & (keys < stored.limit) & ~np.isin(dataset.id_keys[rows], stored.id_keys)

    ranked = np.full((len(keys), min(_STORED_DEPTH, len(active.labels.ids))), -1)
    ranked[stored_mask] = stored.ranked[stored_rows[stored_mask]]
    refit_rows = refit_mask.nonzero()[0]
    texts, records = _adapt_documents(documents.select_rows(refit_rows.tolist()), active)
    # Hidden labels are ranked too, as they are for the candidate, so that hiding one cannot decide the gate.
    pipeline = replace(active.pipeline, overlay=replace(active.pipeline.overlay, hidden=EMPTY_INDICES))
    for batch, encoded in active.scorer.iterate_batches(texts, records):
        ranked[refit_rows[batch]] = pipeline.rank(LabelQueries(texts[batch], encoded), _STORED_DEPTH).indices

    report = active.report
    margin = report["metrics"]["ndcg@5"] - report["popular"]["ndcg@5"] if _has_ndcg(report) else 0.0
    predictions = hash_ids(active.labels.ids, ranked)
    return ActivePredictions(predictions, stored_mask | refit_mask, refit_mask, margin, report["documents"])


def _has_ndcg(report: LabelReport) -> bool:
    """Return whether a document with labels was held out."""
    return bool(report["documents"]) and report["metrics"]["ndcg@5"] is not None


def _match_stored_rows(keys: IntArray, stored_keys: IntArray) -> IntArray:
    """Return the index in `stored_keys` of each of `keys`, or -1.

    Copies of a text share a key but can differ in their feature values, so they are matched in order. Further copies
    get the last stored one.
    """
    rows_by_key: defaultdict[int, list[int]] = defaultdict(list)
    for row, key in reversed(list(enumerate(stored_keys.tolist()))):
        rows_by_key[key].append(row)
    stored_rows = []
    for key in keys.tolist():
        remaining_rows = rows_by_key.get(key, [-1])
        stored_rows.append(remaining_rows.pop() if len(remaining_rows) > 1 else remaining_rows[0])
    return np.array(stored_rows, dtype=np.int64)


def _adapt_documents(documents: Documents, active: Labeller) -> Documents:
    """Return `documents` with the fields that `active` reads. A value that does not have its type there is blank."""
    if documents.records is None or not active.scorer.field_encoder:
        return Documents(documents.texts)
    records = list(map(active.schema.select_fields, documents.records))
    for record in records:
        for column in record.keys() & active.schema.feature_columns:
            try:
                active.find_unseen_values(Documents([""], [{column: record[column]}]))
            except InputError:
                del record[column]
    return Documents(documents.texts, records)


def _exclude_edited_documents(
    active_predictions: ActivePredictions,
    active: Labeller,
    truth_indptr: IntArray,
    truth: IntArray,
    predictions: IntArray,
) -> None:
    """Edited texts without ids look unseen. If `active` scores implausibly high on such rows, they are not compared."""
    refit_mask = active_predictions.refit_mask
    if not _has_ndcg(active.report) or not refit_mask.any():
        return

    def score_refit_rows(ranked: IntArray) -> FloatArray:
        return _METRIC.score_rows(truth_indptr, truth, ranked)[refit_mask]

    active_score = score_refit_rows(active_predictions.predictions).mean()
    plausible_score = (1 + 2 * active.report["metrics"]["ndcg@5"]) / 3
    if active_score > max(plausible_score, score_refit_rows(predictions).mean()):
        active_predictions.comparable_mask[refit_mask] = False


def check_data(dataset: LabelDataset, context: TrainingContext) -> str | None:
    """Return the first rejection, or None. Appending loses nothing, except documents that are replaced by id."""
    rejection = data_checks.check_overwrites("documents", dataset.overwrites, context)
    active: Labeller | None = context.active
    if rejection or active is None or not context.job.replaces_data:
        return rejection
    rejections = []
    if active.labels.counts.any():
        used_mask = (active.labels.counts > 0) & np.array([id != NULL_LABEL_ID for id in active.labels.ids])
        used_ids = list(compress(active.labels.ids, used_mask))
        retained_ids = _find_retained_labels(dataset, active)
        rejections.append(data_checks.check_id_loss("labels", used_ids, retained_ids, active.labels.counts[used_mask]))
    listed_ids = [entry["id"] for entry in active.version_directory.read_json("catalog")]
    rejections.append(data_checks.check_id_loss("labels of the label file", listed_ids, dataset.label_indices))
    rejections.append(
        data_checks.check_row_loss("documents", active.report["training"]["documents"], dataset.truth.shape[0])
    )
    return next(filter(None, rejections), None)


def _find_retained_labels(dataset: LabelDataset, active: Labeller) -> set[str]:
    """Return the labels that a file uses, or that retain half of their examples through feedback."""
    label_ids = list(dataset.label_indices)
    file_truth: csr_array = dataset.truth[: dataset.file_document_count]
    retained_ids = {label_ids[index] for index in np.unique(file_truth.indices).tolist()}
    counts = dict(zip(label_ids, np.bincount(dataset.truth.indices, minlength=len(label_ids)).tolist(), strict=True))
    active_counts = zip(active.labels.ids, active.labels.counts.tolist(), strict=True)
    return retained_ids | {id for id, active_count in active_counts if 2 * counts.get(id, 0) >= active_count}
