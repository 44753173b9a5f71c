"""Add boosted trees to the default model, with the weight that the validation rows give them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray
from factorline.features.tree_inputs import TreeInputs
from factorline.quadratic import Quadratic
from factorline.scoring.blend import Blend
from factorline_training.boosting.booster import Booster, BoostingData
from factorline_training.boosting.inputs import choose_inputs, fit_inputs
from factorline_training.shallow.data import limit_blas_threads
from factorline_training.tasks.predict.design import DesignMatrix
from factorline_training.tasks.predict.target_data import FitResult, TargetData

_LEARNING_RATE = 0.12
_MIN_TREE_COUNT = 40
"""Fewer trees have not reached even the largest effects in full, which a few validation rows may not show."""
_MAX_TREE_COUNT = 600
_TREES_PER_CHECK = 20
_EARLY_STOPPING_PATIENCE = 80
"""In trees."""
_SAMPLE_ROW_COUNT = 20_000
"""The inputs are chosen, and the trial is run, on this many training rows."""
_MIN_TRIAL_ROW_COUNT = 50_000
_TRIAL_LEARNING_RATE = 0.3
_TRIAL_TREE_COUNT = 30
_TRIAL_GAIN_PER_ROW = 1e-7
"""The trees' cost grows with the rows, and so does the gain that the trial must show: 1% for each 100,000."""
_MAX_TRIAL_GAIN = 0.03
_MIN_GAIN = 0.003
"""The fraction of the squared error that the trees must remove."""
_MAX_TREE_WEIGHT = 0.9
"""Beyond it, the quadratic form is dropped, which makes the version smaller and faster."""
_MIN_T_STATISTIC = 2.5
"""On few validation rows, a useless member often shows a gain by chance."""


def add_tree_member(
    fit: FitResult,
    design: DesignMatrix,
    target: TargetData,
    keys: IntArray,
    seed: int,
    progress: Callable[[float], None],
) -> FitResult:
    """Return the blend of boosted trees and the quadratic form of `fit`, without a member that does not pay.

    Args:
        fit: The shallow model, with its predictions for the validation rows.
        design: The features of all rows.
        target: The target and the validation mask.
        keys: The rows' hashes, which order them independently of the file.
        seed: Seeds the samples of rows and inputs.
        progress: Called with the completed fraction.
    """
    assert isinstance(fit.form, Quadratic)
    rows = keys.argsort(kind="stable")
    training_rows = rows[~target.validation[rows]]
    validation_rows = target.validation.nonzero()[0]
    sample_rows = training_rows[:_SAMPLE_ROW_COUNT]
    expected_outputs = np.atleast_2d(target.get_expected_outputs().T)
    tree_inputs = choose_inputs(design.features, design.x[sample_rows], expected_outputs[:, sample_rows])
    if not len(tree_inputs.slot_offsets):
        return fit

    def create_booster(fit_rows: IntArray, scored_rows: IntArray, learning_rate: float) -> tuple[Booster, TreeInputs]:
        outputs = expected_outputs[:, fit_rows]
        inputs = fit_inputs(tree_inputs, design.x[np.concatenate((fit_rows, scored_rows))], outputs, seed)
        data = BoostingData(inputs.values, inputs.usable_inputs, outputs, target.objective)
        return Booster(data, learning_rate, seed), inputs.tree_inputs

    with limit_blas_threads(), ThreadPoolExecutor(1) as pool:
        if len(rows) > _MIN_TRIAL_ROW_COUNT:
            trial, _ = create_booster(sample_rows, validation_rows, _TRIAL_LEARNING_RATE)
            trial.add_trees(_TRIAL_TREE_COUNT)
            min_gain = min(_TRIAL_GAIN_PER_ROW * len(rows), _MAX_TRIAL_GAIN)
            if not choose_tree_weight(target, fit.held_out, trial.predict_held_out(), min_gain):
                return fit
        pending_final = pool.submit(create_booster, rows, EMPTY_INDICES, _LEARNING_RATE)
        validation_booster, validation_inputs = create_booster(training_rows, validation_rows, _LEARNING_RATE)
        final_booster, final_inputs = pending_final.result()
        tree_count, tree_outputs = _run_boosters(validation_booster, final_booster, target, pool, progress)

    weight = choose_tree_weight(target, fit.held_out, tree_outputs, _MIN_GAIN)
    if not weight:
        return fit
    trees = final_booster.export_trees(tree_count)
    members = {fit.details["model"]: 1 - weight, "trees": weight} if weight < 1 else {"trees": weight}
    blend = Blend(final_inputs, trees, target.objective, weight, fit.form if weight < 1 else None)
    return replace(
        fit,
        form=blend,
        validation_form=replace(blend, inputs=validation_inputs),
        held_out=weight * tree_outputs + (1 - weight) * fit.held_out,
        details=(fit.details if weight < 1 else {}) | {"model": "blend", "members": members, "trees": tree_count},
    )


def choose_tree_weight(
    target: TargetData, base_outputs: FloatArray, tree_outputs: FloatArray, min_gain: float
) -> float:
    """Return the least-squares weight of `tree_outputs` on the validation rows.

    It is 0 unless it is significant and lowers the error of `base_outputs` by the fraction `min_gain`.
    """
    differences = tree_outputs - base_outputs
    residuals = target.get_expected_outputs()[target.validation] - base_outputs
    products = (differences * residuals).reshape(len(residuals), -1).sum(axis=1)
    if products.sum() <= _MIN_T_STATISTIC * np.linalg.norm(products):
        return 0.0
    weight = min(float(products.sum() / np.vdot(differences, differences)), 1.0)
    blend_error = target.compute_error(base_outputs + weight * differences)
    if blend_error >= (1 - min_gain) * target.compute_error(base_outputs):
        return 0.0
    return 1.0 if weight > _MAX_TREE_WEIGHT else weight


def _run_boosters(
    validation_booster: Booster,
    final_booster: Booster,
    target: TargetData,
    pool: ThreadPoolExecutor,
    progress: Callable[[float], None],
) -> tuple[int, FloatArray]:
    """Grow both boosters in parallel until early stopping. Return the best tree count and its validation outputs."""
    best_count = 0
    best_error = np.inf
    best_outputs = validation_booster.predict_held_out()
    while validation_booster.tree_count < min(best_count + _EARLY_STOPPING_PATIENCE, _MAX_TREE_COUNT):
        pending_trees = pool.submit(final_booster.add_trees, _TREES_PER_CHECK)
        validation_booster.add_trees(_TREES_PER_CHECK)
        outputs = validation_booster.predict_held_out()
        error = target.compute_error(outputs)
        if error < best_error and validation_booster.tree_count >= _MIN_TREE_COUNT:
            best_count = validation_booster.tree_count
            best_error = error
            best_outputs = outputs
        pending_trees.result()
        progress(validation_booster.tree_count / _MAX_TREE_COUNT)
    return best_count, best_outputs
