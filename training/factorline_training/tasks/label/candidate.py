"""The steps that follow the fitting of every labelling model: calibration, the report, the gate's inputs, saving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from factorline.arrays import IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.schema.label_entry import NULL_LABEL_ID
from factorline.scoring.calibration import Calibration
from factorline.tasks.label.documents import Documents
from factorline.tasks.label.label_list import LabelList
from factorline.tasks.label.ranker import create_label_pipeline
from factorline.tasks.label.report import FitSummary, LabelReport
from factorline.tasks.label.scorer import TextScorer
from factorline_training.context import TrainingContext
from factorline_training.evaluation import metrics
from factorline_training.tasks.base import Candidate
from factorline_training.tasks.label.calibration import (
    CalibrationData,
    compute_cross_fitted_probabilities,
    create_prior_calibration,
    fit_calibration,
)
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.evaluation import (
    choose_ranking_depth,
    compute_report_metrics,
    create_report,
    evaluate_rankings,
)
from factorline_training.tasks.label.gate_inputs import (
    HELD_OUT_COMPONENT,
    EvaluatedFold,
    build_held_out,
    build_validation_set,
    check_data,
)

_DEFAULT_THRESHOLD = 0.3
_MIN_SINGLE_LABEL_EXAMPLE_COUNT = 20


@dataclass(frozen=True)
class Fold:
    held_out_rows: IntArray
    """The rows that the fold's model is not trained on."""
    rows: IntArray
    """Those of them that are evaluated: all but the surplus copies of a text."""
    documents: Documents
    """The contents of `rows`."""

    def evaluate_scorer(self, scorer: TextScorer, counts: IntArray, dataset: LabelDataset) -> EvaluatedFold:
        """Rank `documents` through the serving pipeline, without calibration and with no label hidden.

        `counts` holds the number of documents of each label that `scorer` was trained on.
        """
        pipeline = create_label_pipeline(scorer, list(dataset.label_indices))
        depth = choose_ranking_depth(dataset.truth)
        truth = dataset.truth[self.rows]
        result = evaluate_rankings(scorer, pipeline, self.documents, truth, counts, depth)
        text_only_result = None
        if scorer.field_encoder:
            text_only_result = evaluate_rankings(
                scorer, pipeline, Documents(self.documents.texts), truth, counts, depth
            )
        return EvaluatedFold(self.rows, self.documents, result, text_only_result)


@dataclass(frozen=True)
class FittedLabeller:
    """The result of fitting a supervised or a few-shot model."""

    folds: Sequence[EvaluatedFold]
    """The first is the validation rows. Empty if nothing could be held out."""
    validation_training_count: int
    """The number of documents that the first fold's model was trained on."""
    summary: FitSummary
    build_final_scorer: Callable[[], tuple[TextScorer, IntArray]]
    """Returns the scorer that was trained on all documents, and each label's number of documents."""
    fixed_calibration: tuple[Calibration, float] | None = None
    """A calibration and its threshold, if `folds` are too small to fit them."""


def list_folds(dataset: LabelDataset) -> list[Fold]:
    """Return the validation fold, which may be empty, and then any further folds that the calibration needs."""
    folds = []
    for held_out_rows in dataset.split.list_folds():
        rows = dataset.split.limit_duplicates(held_out_rows)
        folds.append(Fold(held_out_rows, rows, dataset.select_documents(rows)))
    return folds


def create_candidate(
    fitted: FittedLabeller, dataset: LabelDataset, context: TrainingContext, version: VersionDirectory
) -> Candidate:
    """Calibrate and report on `fitted`. The result's `write_model` saves it in `version`."""
    # A few examples of a model that is made from its label file may each have one label by chance.
    is_exclusive = dataset.is_single_label and (
        not context.starts_from_labels or len(dataset.split.keys) >= _MIN_SINGLE_LABEL_EXAMPLE_COUNT
    )
    calibration, report = _calibrate_and_report(fitted, dataset, is_exclusive)
    if fitted.fixed_calibration:
        calibration, report["threshold"] = fitted.fixed_calibration
        report["calibrated"] = False
    calibration = replace(calibration, is_exclusive=is_exclusive)
    document_count, label_count = dataset.truth.shape
    report["training"] = {
        "documents": document_count,
        "overwritten_rows": dataset.overwrites.count,
        "labels": label_count - (NULL_LABEL_ID in dataset.label_indices),
        **fitted.summary,
    }

    def write_model() -> None:
        scorer, counts = fitted.build_final_scorer()
        scorer.save(version)
        # A request's feature values are reported as ignored if the scorer has no group for them.
        has_feature_group = scorer.field_encoder is not None and scorer.field_encoder.featurizer.pipeline is not None
        schema = dataset.schema if has_feature_group else replace(dataset.schema, feature_columns=[])
        schema.save(version)
        names = [entry.name for entry in dataset.catalog]
        hidden_indices = [index for index, entry in enumerate(dataset.catalog) if entry.hidden]
        version.write_component("labels", LabelList(list(dataset.label_indices), names, counts, hidden_indices))
        version.write_json("catalog", list(compress(dataset.catalog, dataset.listed_mask)))
        version.write_component("calibration", calibration)
        version.write_component(HELD_OUT_COMPONENT, build_held_out(fitted.folds, dataset))

    validation_set = build_validation_set(fitted.folds, dataset, context.active)
    return Candidate(report, [validation_set], check_data(dataset, context), write_model)


def _calibrate_and_report(
    fitted: FittedLabeller, dataset: LabelDataset, is_exclusive: bool
) -> tuple[Calibration, LabelReport]:
    """The calibration and the threshold are fitted on all folds. The metrics are those of the first."""
    results = [fold.result for fold in fitted.folds]
    if not results:
        return create_prior_calibration(), create_report("validation", _DEFAULT_THRESHOLD, {"documents": 0})
    # A request may omit the fields, so the calibration is fitted on both kinds of ranking.
    calibration_results = results + [fold.text_only_result for fold in fitted.folds if fold.text_only_result]
    calibration_data = CalibrationData(
        scores=np.concatenate([result.scores for result in calibration_results]),
        features=np.concatenate([result.calibration_features for result in calibration_results]),
        hits=np.concatenate([result.hits for result in calibration_results]),
    )
    document_count = sum(len(result.hits) for result in results)
    probabilities = compute_cross_fitted_probabilities(calibration_data, document_count, is_exclusive)[:document_count]
    null_index = dataset.label_indices.get(NULL_LABEL_ID)
    is_label = np.concatenate([result.ranked for result in results]) != null_index
    true_pair_count = sum(np.count_nonzero(result.truth.indices != null_index) for result in results)
    hits = calibration_data.hits[:document_count] & is_label
    threshold = metrics.find_best_threshold(hits, probabilities * is_label, int(true_pair_count))
    labels = [(entry.id, entry.name) for entry in dataset.catalog]
    validation_probabilities = probabilities[: len(results[0].hits)]
    evaluation = compute_report_metrics(
        results[0], validation_probabilities, threshold, fitted.validation_training_count, labels, is_exclusive
    )
    return fit_calibration(calibration_data, is_exclusive), create_report("validation", threshold, evaluation)
