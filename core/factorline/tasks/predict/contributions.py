"""Split a prediction into one contribution for each column: Shapley values, estimated from sampled orders.

Columns become known one at a time, and each is credited with the change in the prediction. So the contributions add up
exactly to the prediction minus the baseline, which is the prediction with all columns unknown.
"""

from functools import lru_cache

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.errors import InputError
from factorline.tasks.predict.scorer import EncodedRows, TableScorer

_MAX_ORDER_PAIRS = 8
"""An order and its reverse together are exact for pairwise interactions."""
_MAX_CELLS_PER_ROW = 20_000
"""A wide table gets fewer orders, because one costs the square of the number of columns."""
_MAX_BATCH_ENTRIES = 1 << 19


def compute_contributions(
    scorer: TableScorer, rows: EncodedRows, predictions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each row's baseline, and the contributions as (rows, columns).

    Args:
        scorer: The model.
        rows: The rows to explain. An unknown cell contributes 0.
        predictions: Those of `rows`. For classes, the probability of each row's predicted class is explained.
    """
    if scorer.unknown_columns is None:
        raise InputError("This version was trained by an earlier release, and has no explanations. Train it again.")
    masks, step_masks, positions = _sample_orders(len(scorer.columns))
    row_count = len(predictions)
    output_indices = predictions.argmax(axis=1) if predictions.ndim > 1 else np.zeros(row_count, dtype=np.intp)
    scores = predictions.max(axis=1) if predictions.ndim > 1 else predictions
    max_entry_count = max(int(np.diff(rows.x.indptr).max(initial=0)), len(scorer.columns))
    batch_size = 1 + _MAX_BATCH_ENTRIES // max_entry_count
    values = np.empty(row_count * len(masks))
    for start in range(0, len(values), batch_size):
        row_indices, mask_indices = np.divmod(np.arange(start, min(start + batch_size, len(values))), len(masks))
        outputs = scorer.predict_rows(rows.select_rows(row_indices, masks[mask_indices])).reshape(len(row_indices), -1)
        values[start : start + batch_size] = outputs[np.arange(len(outputs)), output_indices[row_indices]]
    paths = values.reshape(row_count, len(masks))[:, step_masks]
    paths[:, :, -1] = scores[:, None]
    contributions = np.take_along_axis(np.diff(paths, axis=2), positions[None], axis=2).mean(axis=1)
    return paths[:, 0, 0], np.where(rows.unknown_mask, 0.0, contributions)


@lru_cache(maxsize=4)
def _sample_orders(column_count: int) -> tuple[BoolArray, IntArray, IntArray]:
    """Return the distinct masks of unknown columns, each order's mask at each step, and each column's position."""
    pair_count = int(np.clip(_MAX_CELLS_PER_ROW // column_count**2, 1, _MAX_ORDER_PAIRS))
    positions = np.random.default_rng(0).random((pair_count, column_count)).argsort(axis=1)
    positions = np.concatenate((positions, column_count - 1 - positions))
    masks = positions[:, None, :] >= np.arange(column_count + 1)[:, None]
    distinct_masks, mask_indices = np.unique(masks.reshape(-1, column_count), axis=0, return_inverse=True)
    return distinct_masks, mask_indices.reshape(len(positions), -1), positions
