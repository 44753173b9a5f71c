"""Choose validation rows by a hash of their text, so that copies stay together and no seed or order moves a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from factorline.arrays import FloatArray, IntArray

VALIDATION_FRACTION = 0.2
MAX_VALIDATION_ROWS = 2000
MIN_VALIDATION_ROWS = 5
_MIN_CALIBRATION_ROWS = 250
KEY_RANGE = 2**56


def hash_texts(texts: Sequence[str]) -> IntArray:
    """Return a key below `KEY_RANGE` for each of `texts`, ignoring letter case and white space."""
    digests = (sha256(" ".join(text.casefold().split()).encode(errors="replace")).digest() for text in texts)
    return np.fromiter((int.from_bytes(digest[:7]) for digest in digests), dtype=np.int64, count=len(texts))


def hash_ids(ids: Sequence[str]) -> FloatArray:
    """Return a stable number from 0 to 1 for each of `ids`."""
    return hash_texts(ids) / KEY_RANGE


@dataclass(frozen=True)
class ValidationSplit:
    keys: IntArray
    limit: int
    """Rows with a key below this are held out. More data can only lower it, so a training row stays one."""

    @classmethod
    def from_keys(cls, keys: IntArray, max_count: int = MAX_VALIDATION_ROWS) -> "ValidationSplit":
        """Hold out `VALIDATION_FRACTION` of the distinct `keys`, and at most `max_count` of them."""
        distinct_keys = np.unique(keys)
        limit = int(VALIDATION_FRACTION * KEY_RANGE)
        if len(distinct_keys) > max_count:
            limit = min(limit, int(distinct_keys[max_count]))
        if not MIN_VALIDATION_ROWS <= np.count_nonzero(distinct_keys < limit) < len(distinct_keys):
            limit = 0
        return cls(keys, limit)

    def list_folds(self) -> list[IntArray]:
        """Return the validation rows, in key order. If they are too few to calibrate on, the other folds follow."""
        order = np.argsort(self.keys, kind="stable")
        fold_limits = self.limit * np.arange(1, round(1 / VALIDATION_FRACTION))
        folds = np.split(order, self.keys[order].searchsorted(fold_limits))
        if not 0 < len(folds[0]) < _MIN_CALIBRATION_ROWS:
            return [folds[0]]
        return [fold for fold in folds if len(fold)]

    def limit_duplicates(self, fold: IntArray) -> IntArray:
        """Return `fold` without the surplus copies of any text, so that a placeholder cannot dominate the metrics."""
        keys = self.keys[fold]
        copy_indices = np.arange(len(fold)) - keys.searchsorted(keys)
        max_copy_count = max(3, len(np.unique(keys)) // 50)
        return fold[copy_indices < max_copy_count]
