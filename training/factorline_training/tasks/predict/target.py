"""Read the target column, and decide whether it holds numbers, binary values or classes."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from factorline.arrays import FloatArray
from factorline.errors import InputError
from factorline.io.scan import quote_values
from factorline.schema import numbers
from factorline.schema.columns import CodedColumn, parse_distinct_values
from factorline.schema.values import BOOLEAN_WORDS, format_cell
from factorline.settings import Settings
from factorline.tasks.predict.target import Target, normalize_class_name

MAX_CLASS_COUNT = 100
"""Training time and model size grow linearly with the number of classes."""
_MIN_ROWS_PER_CLASS = 2
"""On average. With fewer, the values are probably ids or free text."""
_MAX_GRADE_COUNT = 10
"""A numeric target with up to this many distinct integers may be meant as classes."""
_POSITIVE_WORDS = {"pass", "passed", "success", "succeeded", "successful", "won", "win", "approved", "accepted"}
_NEGATION = re.compile(r"(?:no|not|non|none)(?:$|[\s_-])")


def choose_target(
    column: str, cells: CodedColumn, settings: Settings, active_target: Target | None
) -> tuple[Target, FloatArray]:
    """Return the target and its value in each row, as `read_target` gives it.

    Args:
        column: The name of the target column.
        cells: Its cells.
        settings: `objective` and `positive` override the inferred kind of target.
        active_target: The active version's target, whose positive value and class spellings are retained.
    """
    cell_counts = _count_cells(cells)
    counts: Counter[str] = Counter()
    for cell, count in cell_counts.items():
        counts[_normalize_value(cell)] += count
    counts.pop("", None)
    values = _sort_by_frequency(counts)
    if len(values) < 2:
        content = f"only the value {quote_values(values)} in {counts[values[0]]:,} rows" if values else "no values"
        has_blanks = bool(values) and (cells.codes < 0).any()
        advice = " Blank targets are skipped: if they mean no, write that." if has_blanks else ""
        raise InputError(f"The target {column!r} has {content}, so there is nothing to learn.{advice}")

    is_numeric = sum(counts[value] for value in values if _is_number(value)) > 0.5 * counts.total()
    may_be_signed = bool(settings.objective) or len(values) == 2 or not is_numeric
    is_signed = may_be_signed and set(map(_parse_sign, values)) == {0, 1}
    looks_binary = set(values) in ({"0", "1"}, {"-1", "1"}) or (not is_numeric and (len(values) == 2 or is_signed))
    objective = settings.objective
    if objective is None and (looks_binary or settings.positive):
        objective = "logistic"
    elif objective is None:
        objective = "squared" if is_numeric else "softmax"

    if objective == "squared":
        return _choose_numeric_target(column, cells, values, is_numeric)
    if objective == "softmax":
        target = _choose_class_target(column, cell_counts, settings, active_target)
    elif settings.positive:
        target = _choose_named_binary_target(column, values, settings.positive)
    elif is_signed:
        binary_values = [next(value for value in values if _parse_sign(value) == sign) for sign in (0, 1)]
        target = Target(column, binary_values, signed=True)
    elif len(values) > 2:
        raise InputError(
            f"The target {column!r} has {quote_values(values)}. Name the value that means yes with --positive."
        )
    elif active_target and set(active_target.binary_values) == set(values):
        target = replace(active_target, column=column)
    else:
        target = Target(column, sorted(values, key=numbers.parse_number if is_numeric else _get_polarity))
    return target, read_target(target, cells)


def _choose_numeric_target(
    column: str, cells: CodedColumn, values: list[str], is_numeric: bool
) -> tuple[Target, FloatArray]:
    if not is_numeric:
        raise InputError(
            f"The objective squared needs numbers, and the target {column!r} holds {quote_values(values)}. "
            "Leave out --objective to predict these values."
        )
    code = next((cell for cell in cells.values if "_" in cell and _is_number(cell)), None)
    if code:
        raise InputError(
            f"The target {column!r} holds {code!r}, which is no number. Write numbers without underscores, "
            "name the value that means yes with --positive, or pass --objective softmax for classes."
        )
    truth = read_target(Target(column), cells)
    target = Target(
        column,
        mean=float(np.nanmean(truth)),
        scale=float(np.nanstd(truth)) or 1.0,
        minimum=float(np.nanmin(truth)),
        maximum=float(np.nanmax(truth)),
    )
    return target, truth


def _choose_named_binary_target(column: str, values: list[str], positive: str) -> Target:
    positive_value = _normalize_value(positive)
    if positive_value not in values:
        raise InputError(f"The target {column!r} never has the value {positive!r}, only {quote_values(values)}.")
    negative_value = next(value for value in values if value != positive_value)
    return Target(column, [negative_value, positive_value], others_are_no=len(values) > 2)


def _choose_class_target(
    column: str, cell_counts: Counter[str], settings: Settings, active_target: Target | None
) -> Target:
    """A class is named as in `active_target`, or else by its most frequent spelling."""
    if settings.positive:
        raise InputError("The objective softmax predicts every class, so it has no use for --positive. Leave one out.")
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for cell in _sort_by_frequency(cell_counts):
        if not is_blank_target(cell):
            key = normalize_class_name(cell)
            names.setdefault(key, format_cell(cell))
            counts[key] += cell_counts[cell]
    if active_target:
        names |= {key: active_target.classes[index] for key, index in active_target.class_indices.items()}
    keys = _sort_by_frequency(counts)
    examples = quote_values([names[key] for key in keys])
    if len(keys) < 2:
        raise InputError(f"The target {column!r} has only the class {examples}, so there is nothing to learn.")
    if len(keys) > MAX_CLASS_COUNT:
        raise InputError(
            f"The target {column!r} has {len(keys):,} distinct values, such as {examples}, over the limit of "
            f"{MAX_CLASS_COUNT} classes. Merge rare values, name the value that means yes with --positive, "
            "or use the label task to choose among many."
        )
    if settings.objective is None:
        _validate_inferred_classes(column, Counter({names[key]: counts[key] for key in keys}))
    keys.sort()
    if all(map(_is_number, keys)):
        keys.sort(key=numbers.parse_number)
    return Target(column, classes=[names[key] for key in keys])


def _validate_inferred_classes(column: str, counts: Counter[str]) -> None:
    """Refuse ids and free text, and a binary target with typos, whose score would silently change its meaning."""
    advice = "pass --objective softmax if they are classes"
    if counts.total() < _MIN_ROWS_PER_CLASS * len(counts):
        raise InputError(
            f"The target {column!r} has {len(counts):,} distinct values in {counts.total():,} rows, such as "
            f"{quote_values(list(counts))}. Check --target, or {advice}."
        )
    repeated_names = [name for name, count in counts.items() if count > 1]
    unique_names = [name for name, count in counts.items() if count == 1]
    if len(repeated_names) <= 2 and unique_names:
        raise InputError(
            f"The target {column!r} holds {quote_values(repeated_names)}, and in only one row each "
            f"{quote_values(unique_names)}. Correct those, name the value that means yes with --positive, or {advice}."
        )


def read_target(target: Target, cells: CodedColumn) -> FloatArray:
    """Return each row's number, 0 or 1, or class index, and NaN for a blank.

    A class that `target` lacks has the index `len(target.classes)`.

    Raises:
        CellError: A cell is not a number, or is neither value of a binary target.
    """
    if target.classes:
        parse_value = partial(_parse_class, target)
    elif target.is_binary:
        parse_value = partial(_parse_binary_value, target)
    else:
        parse_value = partial(_parse_number, numbers.infer_decimal_mark(cells.values))
    values = parse_distinct_values(target.column, cells, parse_value)
    return np.array([*values, np.nan], dtype=np.float64)[cells.codes]


def describe_target(target: Target) -> str:
    """Return what a model of `target` predicts, as a noun phrase."""
    if target.classes:
        return f"one of {len(target.classes)} classes of {target.column!r} ({quote_values(target.classes, 10)})"
    if target.is_binary:
        return f"the probability that {target.column!r} is {target.binary_values[1]!r}"
    return repr(target.column)


def describe_integer_target(target: Target, truth: FloatArray, settings: Settings) -> list[str]:
    """Return a notice if `target` was inferred to be numeric, but its few integers could be codes of classes."""
    if not target.is_numeric or settings.objective:
        return []
    values = np.unique(truth[~np.isnan(truth)])
    if not 2 < len(values) <= _MAX_GRADE_COUNT or (values % 1).any():
        return []
    return [
        f"The target {target.column!r} has {len(values)} distinct integers, and is predicted as a number. "
        "If they are classes, pass --objective softmax."
    ]


def is_blank_target(cell: str) -> bool:
    return not _normalize_value(cell)


def _parse_number(decimal_mark: str, cell: str) -> float:
    return numbers.parse_number(cell, decimal_mark)


def _parse_class(target: Target, cell: str) -> float:
    if is_blank_target(cell):
        return np.nan
    index = target.find_class(cell)
    return len(target.classes) if index is None else index


def _parse_binary_value(target: Target, cell: str) -> float:
    value = _normalize_value(cell)
    if not value:
        return np.nan
    if value in target.binary_values or target.others_are_no:
        return value == target.binary_values[1]
    sign = _parse_sign(value) if target.signed else None
    if sign is None:
        raise ValueError(" or ".join(map(repr, target.binary_values)))
    return sign


def _count_cells(cells: CodedColumn) -> Counter[str]:
    """Return the number of rows with each value of `cells` that occurs."""
    row_counts = np.bincount(cells.codes + 1, minlength=len(cells.values) + 1)[1:].tolist()
    return Counter({cell: count for cell, count in zip(cells.values, row_counts, strict=True) if count})


def _sort_by_frequency(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda value: (-counts[value], value))


def _normalize_value(cell: str) -> str:
    """Return "" for a missing value. `None` is not one, because it may be a value, as in "complaint: none"."""
    value = cell.strip().casefold()
    if value != "none" and numbers.is_missing(value):
        return ""
    if not _is_number(value) or (value.isdecimal() and float(value) >= numbers.MAX_EXACT_INTEGER):
        return value
    return f"{numbers.parse_number(value):.17g}"


def _is_number(value: str) -> bool:
    try:
        numbers.parse_number(value)
    except ValueError:
        return False
    return value != "none"


def _get_polarity(word: str) -> int:
    """Return 1 for a word such as `yes` or `pass`, -1 for one such as `none` or `not spam`, and otherwise 0.

    A single letter has no polarity, because it may be any initial.
    """
    sign = _parse_sign(word) if len(word) > 1 and not _is_number(word) else None
    if sign == 0 or _NEGATION.match(word):
        return -1
    return sign or int(word in _POSITIVE_WORDS)


def _parse_sign(value: str) -> int | None:
    """Return 1 for yes and 0 for no. As in libFM, a number of 0 or less means no."""
    if _is_number(value):
        return int(numbers.parse_number(value) > 0)
    return BOOLEAN_WORDS.get(value)
