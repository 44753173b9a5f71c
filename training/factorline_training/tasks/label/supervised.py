"""Fit a labeller to examples by gradient descent: one model for each fold, and a final one on all documents."""

from dataclasses import replace

import numpy as np

from factorline.arrays import EMPTY_INDICES, IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.tasks.label.report import FitSummary
from factorline.tasks.label.scorer import TextScorer
from factorline_training.context import TrainingContext
from factorline_training.coordination.coordinator import coordinate_training
from factorline_training.presets import LABELLING, choose_preset
from factorline_training.specs import TrainedRanker
from factorline_training.tasks.label.bag import BagModel
from factorline_training.tasks.label.candidate import FittedLabeller, list_folds
from factorline_training.tasks.label.cnn import CnnModel
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.documents import DocumentExamples
from factorline_training.tasks.label.gate_inputs import EvaluatedFold
from factorline_training.tasks.label.negatives import choose_negatives
from factorline_training.tasks.label.pretrained_ensemble import PretrainedEnsemble, fit_pretrained_ensemble
from factorline_training.tasks.label.text_rules import DEFAULT_TEXT_RULES, fit_text_rules
from factorline_training.tasks.label.unused_labels import count_negative_examples, raise_mention_weights

_MIN_REFIT_SHARE = 0.06
"""If validation takes a smaller share of the documents, continuing the first fit learns them as well as a refit."""


def fit_supervised_model(dataset: LabelDataset, context: TrainingContext, version: VersionDirectory) -> FittedLabeller:
    """Fit the model that the settings choose. This calls `dataset.release_documents` to free memory."""
    settings = context.settings
    progress = context.progress
    document_count, label_count = dataset.truth.shape
    folds = list_folds(dataset)
    validation = folds[0]
    progress.report_notice(
        f"Task label: {document_count:,} documents, {label_count:,} labels, "
        f"{len(validation.rows):,} documents for validation."
    )

    refit = len(validation.held_out_rows) > _MIN_REFIT_SHARE * document_count
    with coordinate_training(context.trainer, refit, progress) as coordinator:
        model_class = CnnModel if choose_preset(settings, LABELLING).cnn else BagModel
        held_out_rows = [*(fold.held_out_rows for fold in folds), EMPTY_INDICES]
        model, examples, (*fold_specs, final_spec) = model_class.prepare_training(context, dataset, held_out_rows)
        fold_specs[0] = replace(fold_specs[0], validation_rows=validation.rows)
        ensemble: PretrainedEnsemble | None = None

        rules = DEFAULT_TEXT_RULES

        def evaluate_fold(trained: TrainedRanker, fold_index: int = 0) -> EvaluatedFold:
            nonlocal rules
            spec = fold_specs[fold_index]
            scorer = model.build_scorer(spec, trained)
            if fold_index == 0:
                truth = dataset.truth[validation.rows]
                rules = fit_text_rules(scorer, validation.documents.texts, truth, uses_encoder=ensemble is not None)
            scorer.rules = rules
            if ensemble:
                if fold_index == 0:
                    ensemble.fit_weights(scorer, validation.documents, dataset.truth[validation.rows])
                scorer = ensemble.combine_scorer(scorer, fold_index)
            return folds[fold_index].evaluate_scorer(scorer, spec.counts.astype(np.int64), dataset)

        if final_spec.objective == "binary":
            negatives = settings.negatives or choose_negatives(
                coordinator, fold_specs[0], examples, lambda trained: evaluate_fold(trained).result, progress
            )
            *fold_specs, final_spec = (replace(spec, negatives=negatives) for spec in (*fold_specs, final_spec))
        if settings.preset == "accurate":
            assert isinstance(examples, DocumentExamples)
            ensemble = fit_pretrained_ensemble(
                context, version, dataset, replace(examples, field_groups=()), [*fold_specs, final_spec]
            )
        negative_counts = count_negative_examples(dataset, examples, [edit["id"] for edit in context.job.edits])
        dataset.release_documents()
        if ensemble and ensemble.is_fine_tuned:  # The encoder has been trained on the rows of the other folds.
            del fold_specs[1:]
        coordinator.start_training(fold_specs[0], final_spec, (examples, examples))
        del examples  # The largest object in memory. The fitting process now has its own copy.

        validation_model = coordinator.fit_validation_model()
        progress.report_stage(0.85, "Measuring, and learning from the validation rows too")
        evaluated_folds = [evaluate_fold(validation_model)] if len(validation.rows) else []
        del validation_model
        final_model = coordinator.get_final_model()
        for fold_index, trained in enumerate(coordinator.fit_more_models(fold_specs[1:]), 1):
            evaluated_folds.append(evaluate_fold(trained, fold_index))

    def build_final_scorer() -> tuple[TextScorer, IntArray]:
        scorer = model.build_scorer(final_spec, final_model)
        scorer.rules = rules
        if ensemble:
            scorer = ensemble.combine_scorer(scorer, -1)
        return raise_mention_weights(scorer, dataset, negative_counts), final_spec.counts.astype(np.int64)

    summary: FitSummary = {
        "features": model.feature_count,
        "dimensions": final_spec.dimensions,
        "objective": final_spec.objective,
        "negatives": final_spec.negatives if final_spec.objective == "binary" else None,
        "device": final_model.device,
        "epochs": len(coordinator.epochs),
        "validation_losses": coordinator.validation_losses,
    }
    if final_model.pair_weights is not None:
        summary["group_weights"] = final_model.list_pair_weights(final_spec)
    return FittedLabeller(evaluated_folds, len(fold_specs[0].rows), summary, build_final_scorer)
