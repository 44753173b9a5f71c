"""Compare a training's data with the active version's. Each `check_*` returns a rejection in one sentence, or None."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.errors import InputError
from factorline.io.scan import quote_values
from factorline_training.context import TrainingContext

_REPLACE_ADVICE = "check the file, append it instead of replacing the data, or promote this version if that is intended"
_UNIT_FACTOR = 3.0
_MIN_RANGE_ROWS = 10
MIN_OVERWRITES = 10
_RELATED_SIMILARITY = 0.2
"""Two rows are versions of one if their similarity covers this share of the way from chance to equality."""


def check_row_loss(noun: str, active_count: int, count: int) -> str | None:
    if 2 * count >= active_count:
        return None
    return f"Most of the {noun} are lost: {count:,} remain of the active version's {active_count:,}; {_REPLACE_ADVICE}."


def check_id_loss(
    noun: str,
    active_ids: Sequence[str],
    ids: Collection[str],
    example_counts: IntArray | None = None,
    is_personal: bool = False,
) -> str | None:
    """Whether most of `active_ids` are absent from `ids`.

    Args:
        noun: What the ids are of.
        active_ids: The active version's.
        ids: The candidate's.
        example_counts: The weight of each of `active_ids`, so that a long tail may turn over. By default all are equal.
        is_personal: The ids may be people's, so the message must not name any. Callers without a key can read it.
    """
    lost_mask = np.fromiter((id not in ids for id in active_ids), bool, len(active_ids))
    weights = example_counts if example_counts is not None and example_counts.any() else np.ones(len(active_ids))
    if 2 * weights[lost_mask].sum() <= weights.sum():
        return None
    lost_indices = lost_mask.nonzero()[0]
    most_used = lost_indices[np.argsort(-weights[lost_indices], kind="stable")[:5]]
    examples = "" if is_personal else f", such as {quote_values([active_ids[index] for index in most_used.tolist()])}"
    return (
        f"Most of the {noun} are lost: {len(lost_indices):,} of the active version's {len(active_ids):,}{examples}; "
        f"{_REPLACE_ADVICE}."
    )


def check_column_loss(source: str, active_columns: Sequence[str], lost_columns: Sequence[str]) -> str | None:
    if not lost_columns:
        return None
    return (
        f"The {source} has no values for {len(lost_columns):,} of the {len(active_columns):,} columns that the active "
        f"version uses, {quote_values(lost_columns)}; {_REPLACE_ADVICE}."
    )


def check_target_range(source: str, column: str, values: FloatArray, lowest: float, highest: float) -> str | None:
    """Whether most `values` of the file `source` lie far outside the active version's range, `lowest` to `highest`.

    Far is by more than the range's width, or under a third of a range of positive values.
    """
    width = highest - lowest
    lower_limit = lowest / _UNIT_FACTOR if lowest > 0 else lowest - width
    outside_count = np.count_nonzero((values < lower_limit) | (values > highest + width))
    if len(values) < _MIN_RANGE_ROWS or 2 * outside_count <= len(values):
        return None
    return (
        f"The target {column!r} lies far outside the active version's range in {outside_count:,} of the "
        f"{len(values):,} rows of {source}; check its unit, or promote this version if the change is intended."
    )


@dataclass
class Overwrites:
    """Rows that were replaced by unrelated rows with the same id, as when the ids of a second file restart at 1."""

    count: int = 0
    source: str = ""
    """The name of the last file that replaced any."""
    replaced_count: int = 0
    """All rows that this file replaced, including those that resemble their replacement."""

    def add_write(self, source: str, similarities: FloatArray, chance_similarities: FloatArray) -> None:
        """Count the replacements of one file, unless most are related: the rest are then thorough corrections.

        `similarities` are between each replaced row and its replacement, from 0 to 1, and `chance_similarities`
        between rows with different ids.
        """
        if len(similarities) < MIN_OVERWRITES:
            return
        chance = float(chance_similarities.mean())
        count = int(np.count_nonzero(similarities < chance + _RELATED_SIMILARITY * (1 - chance)))
        if 2 * count > len(similarities):
            self.count += count
            self.source = source
            self.replaced_count = len(similarities)


def check_overwrites(noun: str, overwrites: Overwrites, order: TrainingContext) -> str | None:
    """Overwrites that the active version has too were accepted with it.

    Raises:
        InputError: For a first training, which no gate would stop.
    """
    count = overwrites.count
    if order.active and not order.job.replaces_data:
        count -= order.active.report["training"].get("overwritten_rows", 0)
    if count < MIN_OVERWRITES:
        return None
    rejection = (
        f"The ids in {overwrites.source} seem to restart: {overwrites.replaced_count:,} earlier {noun} are replaced, "
        f"most by unrelated ones; give the new {noun} ids of their own, or force the training if that is intended."
    )
    if order.active is None and not order.job.force:
        raise InputError(rejection)
    return rejection
