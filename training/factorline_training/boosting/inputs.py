"""Choose and fit the trees' inputs: numbers, combinations of correlated numbers, and target statistics."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray, find_unique
from factorline.features.featurizers import CategoryFeaturizer, NumberFeaturizer, PiecewiseLinearFeaturizer
from factorline.features.pipeline import FeaturePipeline
from factorline.features.tree_inputs import DenseProjection, TreeInputs

_MAX_PAIR_COUNT = 4
_MIN_CORRELATION = 0.7
_MAX_COMBINATION_COUNT = 12
_MAX_FEATURES_PER_COLUMN = 64
"""Of a set, vector, sparse or repeated text column, the trees get this many of the most frequent features."""
_MAX_CORRELATION_ROWS = 5000
_MAX_PAIRED_COLUMNS = 12
_MIN_PAIR_GAIN = 0.01
_GRID_SIZE = 1 << 16
"""The number of codes of a number, which distinguish its values for target statistics."""
_MAX_EXACT_NUMBER_COUNT = 4
_MIN_EXACT_NUMBER_GAIN = 0.003
_TREND_BIN_COUNT = 32
_MAX_STATISTIC_OUTPUTS = 4
_MIN_ID_VALUES = 50
"""A category with this many values also gets its row count as an input, and may be paired with another."""
_PRIOR_ROW_COUNT = 2.0
_ID_DROPOUT = 0.02
"""This fraction of the training rows has the statistics of an unseen id, so that the trees learn to score one."""
_BATCH_SIZE = 8192
_FOLD_COUNT = 16
_MIN_IN_SAMPLE_ROWS = 200
"""One row changes the mean of this many too little to reveal its own target."""


@dataclass(frozen=True)
class FittedInputs:
    tree_inputs: TreeInputs
    values: FloatArray
    """(inputs, rows) A training row's target statistics are out-of-fold."""
    usable_inputs: IntArray


def choose_inputs(features: FeaturePipeline, x: csr_array, expected_outputs: FloatArray) -> TreeInputs:
    """Return the inputs without target statistics. `x` and `expected_outputs` are a sample of the training rows."""
    projection, numeric_count, number_slots = _build_projection(features, x)
    slots = projection.project_rows(x)
    ratios, differences, slopes = _choose_combinations(slots[:, :_MAX_CORRELATION_ROWS], number_slots)
    tree_inputs = TreeInputs(
        **vars(projection),
        numeric_count=numeric_count,
        ratio_slots=_stack_pairs(ratios),
        difference_slots=_stack_pairs(differences),
        difference_slopes=np.array(slopes, dtype=np.float64),
        code_scales=_compute_code_scales(projection, numeric_count, number_slots),
        key_slots=_stack_pairs([]),
        keys=EMPTY_INDICES,
        statistics=np.zeros((0, 0), dtype=np.float32),
    )

    def compute_dense_codes(slot_indices: Iterable[int]) -> dict[int, IntArray]:
        return {slot: find_unique(tree_inputs.compute_codes(slots, np.array(slot)))[1] for slot in slot_indices}

    target = _centre_outputs(expected_outputs)[0]
    category_codes = compute_dense_codes(range(numeric_count, len(slots)))
    single_slots = [*category_codes, *_choose_exact_numbers(compute_dense_codes(number_slots), target)]
    key_slots = [(slot, slot) for slot in single_slots] + _choose_pairs(category_codes, target)
    return replace(tree_inputs, key_slots=_stack_pairs(key_slots))


def fit_inputs(tree_inputs: TreeInputs, x: csr_array, expected_outputs: FloatArray, seed: int) -> FittedInputs:
    """Fit the target statistics on the first rows of `x`, whose `expected_outputs` are (outputs, training rows)."""
    numeric_blocks = []
    row_key_blocks = []
    for start in range(0, x.shape[0], _BATCH_SIZE):
        slots = tree_inputs.project_rows(x[start : start + _BATCH_SIZE])
        numeric_blocks.append(tree_inputs.compute_numeric_inputs(slots))
        row_key_blocks.append(tree_inputs.compute_keys(slots))
    numeric_inputs = np.hstack(numeric_blocks)
    row_keys = np.hstack(row_key_blocks)
    targets = _centre_outputs(expected_outputs)
    training_count = expected_outputs.shape[1]
    random = np.random.default_rng(seed)
    folds = random.integers(_FOLD_COUNT, size=(training_count,))
    row_statistics = np.zeros((len(targets) + 1, *row_keys.shape), dtype=np.float32)
    usable_mask = np.ones(row_statistics.shape[:2], dtype=bool)
    key_blocks = [EMPTY_INDICES]
    statistic_blocks = [np.zeros((0, len(row_statistics)), dtype=np.float32)]
    for index, keys in enumerate(row_keys):
        distinct_keys, codes = np.unique(keys, return_inverse=True)
        statistics, row_statistics[:, index] = _compute_statistics(codes, len(distinct_keys), targets, folds)
        # A pair's count would tell the trees that it occurred, and outweigh what its target was.
        is_single = tree_inputs.key_slots[0, index] == tree_inputs.key_slots[1, index]
        usable_mask[-1, index] = is_single and len(distinct_keys) >= _MIN_ID_VALUES
        has_value = distinct_keys > 0  # All blank numbers share the key 0, which therefore has no statistics.
        row_statistics[:, index] *= has_value[codes]
        key_blocks.append(distinct_keys[has_value])
        statistic_blocks.append(statistics.T[has_value])
    for index, slot in enumerate(tree_inputs.key_slots[0].tolist()):
        if slot >= tree_inputs.numeric_count and usable_mask[-1, index]:
            dropped_rows = np.flatnonzero(random.random(training_count) < _ID_DROPOUT)
            key_indices = np.flatnonzero((tree_inputs.key_slots == slot).any(axis=0))
            row_statistics[:, key_indices[:, None], dropped_rows] = 0
    all_keys = np.concatenate(key_blocks)
    order = all_keys.argsort()
    return FittedInputs(
        replace(tree_inputs, keys=all_keys[order], statistics=np.concatenate(statistic_blocks)[order]),
        np.concatenate((numeric_inputs, row_statistics.reshape(-1, x.shape[0]))),
        np.append(np.ones(len(numeric_inputs), dtype=bool), usable_mask).nonzero()[0],
    )


def _build_projection(features: FeaturePipeline, x: csr_array) -> tuple[DenseProjection, int, list[int]]:
    """Return the projection, its number of numeric slots, and the slots of the table's own numbers."""
    feature_slots = np.full(x.shape[1], -1, dtype=np.int64)
    feature_values = np.ones(x.shape[1])
    feature_counts = np.bincount(x.indices, minlength=x.shape[1])
    slot_offsets: list[float] = []
    number_slots = []
    category_ranges = []
    for featurizer, start in zip(features.featurizers, features.offsets, strict=False):
        feature_range = np.arange(start, start + featurizer.size)
        if isinstance(featurizer, CategoryFeaturizer):
            category_ranges.append(feature_range)
        elif isinstance(featurizer, PiecewiseLinearFeaturizer):
            if isinstance(featurizer, NumberFeaturizer):
                number_slots.append(len(slot_offsets))
            middle_knot = featurizer.knots[len(featurizer.knots) // 2]
            feature_slots[feature_range] = len(slot_offsets)
            feature_values[feature_range] = np.append(featurizer.knots, np.nan) - middle_knot
            slot_offsets.append(middle_knot)
        else:
            frequent = feature_range[(-feature_counts[feature_range]).argsort(kind="stable")[:_MAX_FEATURES_PER_COLUMN]]
            feature_slots[frequent] = len(slot_offsets) + np.arange(len(frequent))
            slot_offsets += [0.0] * len(frequent)
    numeric_count = len(slot_offsets)
    for feature_range in category_ranges:
        feature_slots[feature_range] = len(slot_offsets)
        feature_values[feature_range] = feature_range
        slot_offsets.append(0.0)
    feature_slots[feature_slots < 0] = len(slot_offsets)
    return DenseProjection(feature_slots, feature_values, np.array(slot_offsets)), numeric_count, number_slots


def _choose_combinations(
    slots: FloatArray, number_slots: list[int]
) -> tuple[list[tuple[int, int]], list[tuple[int, int]], list[float]]:
    """Return the ratios, differences and slopes for the most correlated pairs of numbers.

    Axis-aligned splits cannot isolate the small direction in which such a pair varies independently, such as rooms
    per household.
    """
    ratios: list[tuple[int, int]] = []
    differences: list[tuple[int, int]] = []
    slopes: list[float] = []
    numbers = slots[number_slots]
    known_mask = ~np.isnan(numbers)
    known_counts = known_mask.sum(axis=1, keepdims=True).clip(1)
    is_positive = np.count_nonzero(numbers <= 0, axis=1) == 0
    with np.errstate(all="ignore"):
        numbers[is_positive] = np.log(numbers[is_positive])
        centred = np.where(known_mask, numbers - np.nansum(numbers, axis=1, keepdims=True) / known_counts, 0)
        covariances = centred @ centred.T
        deviations = np.sqrt(covariances.diagonal())
        correlations = np.triu(np.nan_to_num(covariances / deviations / deviations[:, None]), 1)
    for flat_index in (-np.abs(correlations)).argsort(axis=None, kind="stable")[:_MAX_COMBINATION_COUNT].tolist():
        first, second = divmod(flat_index, len(numbers))
        correlation = correlations[first, second]
        if abs(correlation) < _MIN_CORRELATION:
            break
        pair = number_slots[first], number_slots[second]
        if is_positive[first] and is_positive[second] and correlation > 0:
            ratios.append(pair)
        else:
            differences.append(pair)
            slopes.append(float(np.sign(correlation) * np.nanstd(slots[pair[0]]) / np.nanstd(slots[pair[1]])))
    return ratios, differences, slopes


def _compute_code_scales(projection: DenseProjection, numeric_count: int, number_slots: list[int]) -> FloatArray:
    """A category's code is its feature index plus 1, which leaves 0 for NaN. The numbers' grids follow."""
    code_scales = np.zeros((len(projection.slot_offsets), 2))
    code_scales[numeric_count:] = 1
    for index, slot in enumerate(number_slots):
        knots = projection.feature_values[projection.feature_slots == slot][:-1] + projection.slot_offsets[slot]
        with np.errstate(all="ignore"):
            slope = (_GRID_SIZE - 2) / (knots[-1] - knots[0])
            scale = slope, len(projection.feature_slots) + index * _GRID_SIZE + 1.5 - slope * knots[0]
        if np.isfinite(scale).all():
            code_scales[slot] = scale
    return code_scales


def _choose_exact_numbers(codes: dict[int, IntArray], target: FloatArray) -> list[int]:
    """Return the slots of numbers whose exact values predict `target` beyond their trend, as prices and codes do."""
    gains = {}
    for slot, row_codes in codes.items():
        counts = np.bincount(row_codes)
        # Codes are in order. A frequent value, such as 0, takes no more than one bin.
        positions = np.minimum(counts, len(row_codes) / _TREND_BIN_COUNT).cumsum()
        bins = (positions * _TREND_BIN_COUNT / positions[-1]).astype(np.intp)[row_codes]
        if len(counts) > _TREND_BIN_COUNT:
            gains[slot] = _compute_gain(row_codes, target - _compute_leave_one_out_means(bins, target))
    slots = sorted((slot for slot in gains if gains[slot] > _MIN_EXACT_NUMBER_GAIN), key=lambda slot: -gains[slot])
    return slots[:_MAX_EXACT_NUMBER_COUNT]


def _choose_pairs(codes: dict[int, IntArray], target: FloatArray) -> list[tuple[int, int]]:
    """Return the pairs of an id and another category whose means predict `target` best beyond their parts' means."""
    sizes = {slot: int(row_codes.max()) + 1 for slot, row_codes in codes.items()}
    largest_slots = sorted(codes, key=lambda slot: -sizes[slot])[:_MAX_PAIRED_COLUMNS]
    means = {slot: _compute_leave_one_out_means(codes[slot], target) for slot in largest_slots}
    gains = {}
    for first, second in combinations(largest_slots, 2):
        if sizes[first] >= _MIN_ID_VALUES:
            residuals = target - means[first]
            pair_codes = find_unique(codes[first] * sizes[second] + codes[second])[1]
            residuals = residuals - _compute_leave_one_out_means(codes[second], residuals)
            gains[first, second] = _compute_gain(pair_codes, residuals)
    pairs = sorted((pair for pair, gain in gains.items() if gain > _MIN_PAIR_GAIN), key=lambda pair: -gains[pair])
    return pairs[:_MAX_PAIR_COUNT]


def _compute_gain(codes: IntArray, residuals: FloatArray) -> float:
    """Return the fraction of the squared `residuals` that the leave-one-out means by `codes` remove."""
    errors = residuals - _compute_leave_one_out_means(codes, residuals)
    return float(1 - (np.square(errors).sum() + 1e-20) / (np.square(residuals).sum() + 1e-20))


def _compute_leave_one_out_means(codes: IntArray, values: FloatArray) -> FloatArray:
    return (np.bincount(codes, values)[codes] - values) / (np.bincount(codes)[codes] - 1 + _PRIOR_ROW_COUNT)


def _centre_outputs(expected_outputs: FloatArray) -> FloatArray:
    """Return the centred outputs, or those of the largest classes."""
    means = expected_outputs.mean(axis=1)
    outputs = (-means).argsort(kind="stable")[:_MAX_STATISTIC_OUTPUTS]
    return expected_outputs[outputs] - means[outputs, None]


def _compute_statistics(
    codes: IntArray, key_count: int, targets: FloatArray, folds: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the statistics by key, and by row with each training row's fold left out. The last one is the count."""
    training_codes = codes[: len(folds)]
    cells = training_codes * _FOLD_COUNT + folds
    weights = [*targets, np.ones(len(folds))]
    key_sums = np.stack([np.bincount(training_codes, values, key_count) for values in weights], dtype=np.float64)
    row_sums = key_sums.take(codes, axis=1)
    is_rare = key_sums[-1].take(training_codes) < _MIN_IN_SAMPLE_ROWS
    for sums, values in zip(row_sums, weights, strict=True):
        sums[: len(folds)] -= np.bincount(cells, values)[cells] * is_rare
    for sums in (key_sums, row_sums):
        sums[:-1] /= sums[-1] + _PRIOR_ROW_COUNT
    return key_sums.astype(np.float32), row_sums


def _stack_pairs(pairs: list[tuple[int, int]]) -> IntArray:
    return np.array(pairs, dtype=np.int64).reshape(-1, 2).T.copy()
