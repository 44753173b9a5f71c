"""Measure the validation model on the held-out events, for the report and for the gate."""

from typing import NamedTuple

import numpy as np

from factorline.artifacts.directory import VersionDirectory
from factorline.tasks.recommend.report import RecommendReport, RepeatReport
from factorline.tasks.recommend.retriever import ItemPipeline
from factorline.tasks.recommend.scorer import ItemScorer
from factorline_training.context import TrainingContext
from factorline_training.evaluation.validation_set import ValidationSet
from factorline_training.sparse import mask_columns
from factorline_training.tasks.recommend import baselines, gate_inputs, summary
from factorline_training.tasks.recommend.dataset import RecommendDataset
from factorline_training.tasks.recommend.interactions import InteractionData
from factorline_training.tasks.recommend.report import (
    REPORT_DEPTH,
    EvaluationResult,
    add_baselines,
    allow_seen_items,
    build_report,
    compare_with_baselines,
    compute_metrics,
    rank_held_out,
)

_MAX_REPORT_USER_COUNT = 2000
_MAX_COLD_USER_COUNT = 500
_MIN_MEASURED_REPEAT_SHARE = 0.05
"""With fewer repeats, the view with seen items would hardly differ from the one without."""


class ValidationOutcome(NamedTuple):
    report: RecommendReport
    validation_set: ValidationSet
    baseline_rejection: str | None


def evaluate_validation_model(
    pipeline: ItemPipeline,
    scorer: ItemScorer,
    interactions: InteractionData,
    dataset: RecommendDataset,
    context: TrainingContext,
    version: VersionDirectory,
) -> ValidationOutcome:
    """Measure `pipeline`, and write into `version` its rankings and the bestsellers that `evaluate` compares with.

    `pipeline`, `scorer` and `interactions` are those of the model that was fitted without the held-out events.
    """
    held_out_pairs = dataset.pairs.select_pairs(dataset.held_out_mask & (dataset.pairs.strengths > 0))
    truth = held_out_pairs.to_matrix(np.ones(len(held_out_pairs.users)))
    warm_mask = scorer.weights.warm_mask
    get_profile = interactions.get_profile
    users = dataset.validation_users[:_MAX_REPORT_USER_COUNT]
    known_truth = mask_columns(truth, warm_mask)
    known = rank_held_out(pipeline, scorer, get_profile, known_truth, users, top=gate_inputs.STORED_DEPTH)
    known = _add_tuned_baselines(known, interactions, dataset, version, include_seen=False)
    version.write_component("held-out", gate_inputs.build_held_out(known))

    cold_truth = mask_columns(truth, ~warm_mask)
    cold_users = np.diff(cold_truth.indptr).nonzero()[0]
    cold_users = cold_users[:: 1 + len(cold_users) // _MAX_COLD_USER_COUNT]
    cold = rank_held_out(pipeline, scorer, get_profile, cold_truth, cold_users, (~warm_mask).nonzero()[0])

    report = build_report("validation", known, cold, warm_mask)
    report["repeats"] = _measure_repeats(pipeline, scorer, interactions, dataset, version)
    for note in summary.list_warnings(report):
        context.progress.report_notice(note)
    validation_set = gate_inputs.build_validation_set(known, dataset, interactions, context)
    return ValidationOutcome(report, validation_set, gate_inputs.check_baselines(report, validation_set, context))


def _add_tuned_baselines(
    result: EvaluationResult,
    interactions: InteractionData,
    dataset: RecommendDataset,
    version: VersionDirectory,
    include_seen: bool,
) -> EvaluationResult:
    """Choose the bestsellers' window on `result`, and store that window's bestsellers of the whole log."""
    windows = baselines.BESTSELLER_WINDOW_DAYS if dataset.holds_out_latest and dataset.has_clock else (None,)
    candidates = [baselines.Bestsellers.from_pairs(dataset.training_pairs, days) for days in windows]

    def compute_total_ndcg(candidate: baselines.Bestsellers) -> float:
        return result.compute_ndcg(baselines.rank_fixed_order(candidate.items, result.excluded, REPORT_DEPTH)).sum()

    bestsellers = max(candidates, key=compute_total_ndcg) if len(candidates) > 1 else candidates[0]
    final_bestsellers = baselines.Bestsellers.from_pairs(dataset.pairs, bestsellers.window_days)
    version.write_component(baselines.get_bestsellers_component(include_seen), final_bestsellers)
    return add_baselines(result, bestsellers, interactions.histories, include_seen)


def _measure_repeats(
    pipeline: ItemPipeline,
    scorer: ItemScorer,
    interactions: InteractionData,
    dataset: RecommendDataset,
    version: VersionDirectory,
) -> RepeatReport:
    """Return the share of repeats and, if it matters, the metrics of a ranking that includes seen items."""
    events = dataset.events
    if not dataset.holds_out_latest:
        return {"share": float(1 - np.count_nonzero(dataset.pairs.strengths) / np.count_nonzero(events.weights))}

    history_weights = interactions.history_weights
    has_history = np.diff(history_weights.indptr) > 0
    warm_mask = scorer.weights.warm_mask
    is_expected = (events.days >= dataset.start_days[events.users]) & (events.weights > 0)
    is_expected &= has_history[events.users] & warm_mask[events.items]
    pairs = events.select_events(is_expected).to_pairs()
    truth = pairs.to_matrix(np.ones(len(pairs.users)))
    share = float(truth.multiply(history_weights).count_nonzero() / max(truth.nnz, 1))
    if share < _MIN_MEASURED_REPEAT_SHARE:
        return {"share": share}

    users = np.random.default_rng(0).permutation(np.unique(pairs.users))[:_MAX_REPORT_USER_COUNT]
    result = rank_held_out(pipeline, scorer, allow_seen_items(interactions.get_profile), truth, users)
    result = _add_tuned_baselines(result, interactions, dataset, version, include_seen=True)
    return {
        "share": share,
        "users": len(users),
        "metrics": compute_metrics(result.truth, result.ranked, len(warm_mask)),
        "baselines": compare_with_baselines(result, len(warm_mask)),
    }
