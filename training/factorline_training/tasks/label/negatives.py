"""Choose how the binary objective draws false labels, on validation rows as in section 3.4."""

import math
from collections.abc import Callable
from dataclasses import replace

from factorline_training.coordination.coordinator import TrainingCoordinator
from factorline_training.evaluation import metrics
from factorline_training.progress import ProgressReporter
from factorline_training.specs import Examples, ModelSpec, TextExamples, TrainedRanker
from factorline_training.tasks.label.evaluation import EvaluationResult

_NEGATIVE_SAMPLERS = ("uniform", "empirical")
_TRIAL_EPOCH_SHARE = 1 / 3


def choose_negatives(
    coordinator: TrainingCoordinator,
    spec: ModelSpec,
    examples: Examples | TextExamples,
    evaluate_model: Callable[[TrainedRanker], EvaluationResult],
    progress: ProgressReporter,
) -> str:
    """Return the sampler whose short fit has the higher nDCG@5. Losses over different negatives are not comparable."""
    if not len(spec.validation_rows):
        return _NEGATIVE_SAMPLERS[0]
    progress.report_stage(0.2, "Trying uniform and empirical negatives")
    schedule = replace(spec.schedule, epochs=math.ceil(_TRIAL_EPOCH_SHARE * spec.schedule.epochs))
    trial_specs = [replace(spec, negatives=sampler, schedule=schedule) for sampler in _NEGATIVE_SAMPLERS]
    ndcg_by_sampler = {}
    for sampler, trained in zip(_NEGATIVE_SAMPLERS, coordinator.run_trials(trial_specs, examples), strict=True):
        result = evaluate_model(trained)
        ndcg_by_sampler[sampler] = float(metrics.compute_ndcg(result.hits, result.true_label_counts, 5).mean())
    best_sampler = max(_NEGATIVE_SAMPLERS, key=ndcg_by_sampler.__getitem__)
    scores = ", ".join(f"{sampler} {ndcg:.3f}" for sampler, ndcg in ndcg_by_sampler.items())
    progress.report_notice(f"Negatives: {best_sampler} (nDCG@5 after a short fit: {scores}).")
    return best_sampler
