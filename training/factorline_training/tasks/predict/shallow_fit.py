"""Fit a shallow model to a design matrix. A target of K classes gets one binary classifier for each class."""

from collections.abc import Callable
from functools import partial

import numpy as np

from factorline.arrays import FloatArray
from factorline.scoring.one_vs_rest import OneVsRestQuadratic, normalize_probabilities
from factorline_training.context import TrainingContext
from factorline_training.shallow.data import ShallowFit, limit_blas_threads
from factorline_training.tasks.predict.additive import fit_additive, is_wide, predict_additive_fold
from factorline_training.tasks.predict.design import DesignMatrix
from factorline_training.tasks.predict.target_data import FitResult, TargetData

_MIN_SWEEPS_PER_CLASS = 30
"""In the default model, the classes share one classifier's sweeps, down to this many each."""


def fit_shallow(
    model: str, design: DesignMatrix, target: TargetData, context: TrainingContext, progress: Callable[[float], None]
) -> FitResult:
    """Fit the solver named `model`. An additive model replaces the default one if its validation error is lower."""
    solve = _create_solver(model, design, target, context)
    outputs = target.split_outputs()

    def report_progress(output_index: int, fraction: float) -> None:
        progress((output_index + fraction) / len(outputs))

    fits = [
        solve(design.x, output.y, binary=output.binary, progress=partial(report_progress, output_index))
        for output_index, output in enumerate(outputs)
    ]
    result = _combine_fits(fits, model)
    if context.settings.model or not target.validation.any() or not is_wide(design):
        return result
    with limit_blas_threads():
        additive_fits = [fit_additive(design, output.y, output.validation, output.binary) for output in outputs]
    additive_result = _combine_fits(additive_fits, "additive")
    if target.compute_error(additive_result.held_out) < target.compute_error(result.held_out):
        return additive_result
    return result


def predict_fold(fit: FitResult, design: DesignMatrix, target: TargetData, context: TrainingContext) -> FloatArray:
    """Return the outputs for the validation rows of `target`, by the kind of model that `fit_shallow` chose in `fit`.

    The model is not chosen again, since a choice on the fold's own rows would make its outputs optimistic.
    """
    model = fit.details["model"]
    outputs = target.split_outputs()
    if model == "additive":
        with limit_blas_threads():
            predictions = [
                predict_additive_fold(design, output.y, output.validation, output.binary, details)
                for output, details in zip(outputs, fit.details.get("classifiers", [fit.details]), strict=True)
            ]
    else:
        solve = _create_solver(model, design, target, context)
        if model == "bayesian":
            solve = partial(solve, validation_only=True)
        predictions = [solve(design.x, output.y, binary=output.binary).held_out for output in outputs]
    return _combine_predictions(predictions)


def _create_solver(
    model: str, design: DesignMatrix, target: TargetData, context: TrainingContext
) -> Callable[..., ShallowFit]:
    """Bind the arguments that all outputs share. The solvers are imported here, because they load numba."""
    settings = context.settings
    # The service plots one loss curve, so the paths of K classifiers are not reported. The sampler has none.
    watch = None if target.class_count else context.progress.report_loss
    solve: Callable[..., ShallowFit]
    if model == "bayesian":
        from factorline_training.shallow.bayesian import MAX_SWEEP_COUNT, fit_bayesian

        id_groups = [] if settings.model else design.id_featurizer_indices
        max_sweep_count = MAX_SWEEP_COUNT
        if target.class_count and not settings.model:
            max_sweep_count = max(_MIN_SWEEPS_PER_CLASS, MAX_SWEEP_COUNT // target.class_count)
        solve = partial(
            fit_bayesian, ids=id_groups, average_scores=target.class_count > 0, max_sweep_count=max_sweep_count
        )
    elif model == "fm":
        from factorline_training.shallow.descent import fit_fm

        solve = partial(fit_fm, watch=watch)
    else:
        from factorline_training.shallow.convex import fit_convex

        solve = partial(fit_convex, watch=watch, diagonal=settings.diagonal, refit=settings.refit)
    return partial(
        solve,
        groups=design.featurizer_indices,
        validation=target.validation,
        seed=settings.seed,
        rank=settings.dimensions,
    )


def _combine_fits(fits: list[ShallowFit], model: str) -> FitResult:
    """`fits` has one element, or one for each class."""
    if len(fits) == 1:
        return FitResult(fits[0].model, fits[0].held_out, fits[0].details | {"model": model})
    form = OneVsRestQuadratic.from_classifiers([fit.model for fit in fits])
    held_out = _combine_predictions([fit.held_out for fit in fits])
    return FitResult(form, held_out, {"model": model, "classifiers": [fit.details for fit in fits]})


def _combine_predictions(predictions: list[FloatArray]) -> FloatArray:
    """`predictions` has one element, or one for each class."""
    return predictions[0] if len(predictions) == 1 else normalize_probabilities(np.column_stack(predictions))
