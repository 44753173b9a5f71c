"""The metrics of a labeller whose documents each have one class."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from factorline.arrays import IntArray
from factorline.tasks.label.report import Confusion

_MAX_CONFUSION_COUNT = 15


def compute_class_metrics(true_classes: IntArray, predicted_classes: IntArray) -> dict[str, float]:
    """Return the accuracy, and the mean F1 of the classes that occur in either array. A prediction of -1 is none."""
    class_count = max(true_classes.max(), predicted_classes.max()) + 1
    is_correct = true_classes == predicted_classes
    hit_counts = np.bincount(true_classes[is_correct], minlength=class_count)
    occurrences = np.concatenate((true_classes, predicted_classes[predicted_classes >= 0]))
    occurrence_counts = np.bincount(occurrences, minlength=class_count)
    occurs = occurrence_counts > 0
    macro_f1 = np.mean(2 * hit_counts[occurs] / occurrence_counts[occurs])
    return {"accuracy": float(is_correct.mean()), "macro_f1": float(macro_f1)}


def list_confusions(true_classes: IntArray, predicted_classes: IntArray, ids: Sequence[str]) -> list[Confusion]:
    """Return the most frequent errors between the classes that have `ids`."""
    is_error = (true_classes != predicted_classes) & (predicted_classes >= 0) & (true_classes < len(ids))
    counts = Counter(sorted(zip(true_classes[is_error].tolist(), predicted_classes[is_error].tolist(), strict=True)))
    return [
        {"true": ids[true_class], "predicted": ids[predicted_class], "documents": count}
        for (true_class, predicted_class), count in counts.most_common(_MAX_CONFUSION_COUNT)
    ]
