"""Choose the labeller that the number of examples supports: few-shot from the label file, or supervised."""

import tempfile
from dataclasses import replace
from pathlib import Path

from factorline.artifacts.directory import VersionDirectory
from factorline.io.scan import quote_values
from factorline.tasks.label.zero_shot import ZeroShotScorer
from factorline_training.context import TrainingContext
from factorline_training.evaluation.gate import find_rejection
from factorline_training.tasks.base import Candidate
from factorline_training.tasks.label.candidate import create_candidate
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.supervised import fit_supervised_model
from factorline_training.tasks.label.zero_shot.accepted import (
    count_labelled_documents,
    promote_accepted_documents,
    should_promote_accepted,
)
from factorline_training.tasks.label.zero_shot.few_shot import MIN_CALIBRATION_EXAMPLE_COUNT, fit_few_shot_model

_SUFFICIENT_EXAMPLE_COUNT = 5000
"""With this many fully labelled examples, a supervised model that passes the gate is used without a comparison."""
_SUFFICIENT_EXAMPLES_PER_LABEL = 5
"""The same holds with this many for each label, if there are also `_MIN_SUPERVISED_EXAMPLE_COUNT`."""
_MIN_SUPERVISED_EXAMPLE_COUNT = 200


def fit_candidate(dataset: LabelDataset, context: TrainingContext, version: VersionDirectory) -> Candidate:
    """Fit the best labeller for `dataset`. Only a model that began as a label file can be a few-shot one."""
    if not context.starts_from_labels:
        return _fit_supervised_candidate(dataset, context, version)

    example_count = len(dataset.split.keys)
    promotes_accepted = example_count < MIN_CALIBRATION_EXAMPLE_COUNT and should_promote_accepted(
        context, version, dataset
    )
    if promotes_accepted:
        context.progress.report_notice(
            f"With under {MIN_CALIBRATION_EXAMPLE_COUNT} fully labelled examples, `accepted` labels are used as a "
            "document's labels. If they are incomplete, scores and the reported precision are too low."
        )
        dataset = promote_accepted_documents(dataset)
    candidate = _choose_candidate(dataset, context, version, example_count)
    candidate.report["from_labels"] = True
    if promotes_accepted:
        candidate.report["calibrated"] = False
    return candidate


def _choose_candidate(
    dataset: LabelDataset, context: TrainingContext, version: VersionDirectory, example_count: int
) -> Candidate:
    """`example_count` is the number of fully labelled documents, without those that have only accepted labels."""
    document_count, label_count = dataset.truth.shape
    sufficient_count = max(_SUFFICIENT_EXAMPLES_PER_LABEL * label_count, _MIN_SUPERVISED_EXAMPLE_COUNT)
    is_sufficient = example_count >= min(_SUFFICIENT_EXAMPLE_COUNT, sufficient_count)
    # A supervised model often wins with fewer examples, but with a pretrained encoder it must encode every label
    # again, whereas the few-shot model caches their vectors.
    min_trial_count = max(_MIN_SUPERVISED_EXAMPLE_COUNT, label_count if context.settings.preset == "accurate" else 0)
    can_validate = len(dataset.split.keys) >= MIN_CALIBRATION_EXAMPLE_COUNT
    if not is_sufficient and not (can_validate and count_labelled_documents(dataset) >= min_trial_count):
        context.trainer.terminate_process()
        examples = f"{document_count:,} example{'s' * (document_count != 1)}"
        context.progress.report_notice(
            f"Task label: {label_count:,} labels, known by their names and descriptions and {examples}."
        )
        if dataset.schema.feature_columns:
            columns = quote_values(dataset.schema.feature_columns)
            context.progress.report_notice(f"The feature columns {columns} are used once there are more examples.")
        return _fit_few_shot_candidate(dataset, context, version)

    # The supervised fit releases its documents, and the few-shot model may still need the texts.
    records = None if dataset.records is None else dataset.records.copy()
    supervised = _fit_supervised_candidate(
        replace(dataset, texts=dataset.texts.copy(), records=records), context, version
    )
    context.trainer.terminate_process()
    if not (context.active and isinstance(context.active.scorer, ZeroShotScorer)):
        return supervised
    if is_sufficient and not find_rejection(supervised.validation_sets, supervised.data_rejection, context):
        return supervised
    return _compare_with_few_shot(supervised, dataset, context, version)


def _compare_with_few_shot(
    supervised: Candidate, dataset: LabelDataset, context: TrainingContext, version: VersionDirectory
) -> Candidate:
    """Return the better of `supervised` and a few-shot model, so that new examples are used even while it loses.

    Each fit may write a pretrained encoder, so the few-shot model has a directory of its own until it has won.
    """
    with tempfile.TemporaryDirectory(dir=version.path.parent) as scratch_directory:
        scratch_version = VersionDirectory(Path(scratch_directory))
        progress = context.progress.create_subtask(0.95, 0.99, "Comparing with a model of the labels' names")
        few_shot = _fit_few_shot_candidate(dataset, replace(context, progress=progress), scratch_version)
        if _get_ndcg(supervised) > _get_ndcg(few_shot):
            return supervised
        few_shot.write_model()
        for path in list(version.path.iterdir()):
            path.unlink()
        for path in list(scratch_version.path.iterdir()):
            path.rename(version.path / path.name)
    context.progress.report_notice(
        f"The labels are still matched by their names and examples: nDCG@5 is {_get_ndcg(few_shot):.3f}, "
        f"against {_get_ndcg(supervised):.3f} for a trained model."
    )
    return replace(few_shot, write_model=lambda: None)


def _fit_supervised_candidate(dataset: LabelDataset, context: TrainingContext, version: VersionDirectory) -> Candidate:
    candidate = create_candidate(fit_supervised_model(dataset, context, version), dataset, context, version)
    if not candidate.report["documents"]:
        notice = "There are too few documents to hold any out, so the model is not measured or calibrated."
        context.progress.report_notice(notice)
    elif _get_ndcg(candidate) <= (candidate.report["popular"]["ndcg@5"] or 0):
        notice = "The model does no better than guessing the most popular labels. Check the data."
        context.progress.report_notice(notice)
    return candidate


def _fit_few_shot_candidate(dataset: LabelDataset, context: TrainingContext, version: VersionDirectory) -> Candidate:
    candidate = create_candidate(fit_few_shot_model(dataset, context, version), dataset, context, version)
    candidate.report.setdefault("calibrated", True)
    return candidate


def _get_ndcg(candidate: Candidate) -> float:
    """Return the validation nDCG@5 of `candidate`, or 0 if nothing was held out."""
    return float(candidate.report.get("metrics", {}).get("ndcg@5") or 0)
