"""A table's validation split, and a version's predictions for those rows from before it was trained on them."""

from dataclasses import dataclass

import numpy as np

from factorline.arrays import FloatArray, IntArray, find_run_offsets
from factorline.artifacts.stored_keys import stored_as
from factorline.schema.columns import CodedColumn
from factorline.schema.record import normalize_column_name
from factorline.schema.timestamps import infer_date_formats
from factorline.settings import Settings
from factorline_training.evaluation.split import ValidationSplit
from factorline_training.evaluation.validation_set import mix_bits
from factorline_training.tasks.predict.cell_hashes import BY_VALUE, hash_cells
from factorline_training.tasks.predict.column_types import is_row_id
from factorline_training.tasks.predict.dataset import TableDataset

HELD_OUT_COMPONENT = "held-out"
_KEY_BITS = 56
_MAX_VALIDATION_ROWS = 10_000
"""A table's row carries less information than a document's labels, so several times as many are held out."""
_MIN_ROWS_PER_COMBINATION = 5
_NUMBERED_COPIES = ""
"""In a basis, this label means that equal rows have different keys."""


@dataclass(frozen=True)
class HeldOutPredictions:
    basis: list[str]
    """The labels of the columns that the keys were made from. Keys from different bases are not comparable."""
    limit: int
    """The version's rows with a key below this have a prediction here. All others were only trained on."""
    keys: IntArray
    """Sorted."""
    predictions: FloatArray
    """For a multi-class target, one column for each class."""
    r2: float = stored_as("lead")
    """The R² of the predictions on the validation rows. The constant baseline has 0."""


def split_rows(
    data: TableDataset, types: dict[str, str], settings: Settings, active_basis: list[str] | None = None
) -> tuple[ValidationSplit, list[str]]:
    """Hash each row's inputs, so that copies stay together and neither a seed nor the order moves a row.

    Only row ids and running numbers are left out. Ignored columns count, so that any two models can be compared. For
    the same reason `active_basis` stays in use as long as the data has its columns, even when a column is added.
    """
    names = [name for name in data.input_columns if not _is_row_identifier(name, data, types, settings)]
    by_value: dict[str, bool | None] = {name: None for name in names if not _is_running_number(data.columns[name])}
    inherited = {label.removesuffix(BY_VALUE): label.endswith(BY_VALUE) for label in active_basis or () if label}
    inherits_basis = bool(inherited) and inherited.keys() <= set(map(normalize_column_name, names))
    if inherits_basis:
        by_value = {
            name: inherited[normalize_column_name(name)] for name in names if normalize_column_name(name) in inherited
        }

    basis = []
    row_hashes = np.zeros(len(data.source_indices), dtype=np.uint64)
    for name, is_by_value in by_value.items():
        cells = data.columns[name]
        formats = infer_date_formats(name, cells.values, settings.time_format) if types[name] == "date" else None
        label, hashes = hash_cells(name, cells, formats, is_by_value)
        basis.append(label)
        row_hashes += hashes
    basis.sort()

    order = row_hashes.argsort(kind="stable")
    run_offsets = find_run_offsets(row_hashes[order])
    # With so few combinations, equal rows are separate observations.
    has_few_combinations = len(run_offsets) * _MIN_ROWS_PER_COMBINATION < len(row_hashes)
    if has_few_combinations or (inherits_basis and _NUMBERED_COPIES in (active_basis or ())):
        row_hashes[order] += (np.arange(len(row_hashes)) - run_offsets[:-1].repeat(np.diff(run_offsets))).astype(
            np.uint64
        )
        basis.append(_NUMBERED_COPIES)
    keys = (mix_bits(row_hashes) >> np.uint64(64 - _KEY_BITS)).astype(np.int64)
    return ValidationSplit.from_keys(keys, _MAX_VALIDATION_ROWS), basis


def _is_row_identifier(name: str, data: TableDataset, types: dict[str, str], settings: Settings) -> bool:
    if types[name] != "ignore" or name in data.key_columns.values():
        return False
    is_id_column = normalize_column_name(name) == normalize_column_name(settings.id_column or "")
    return is_id_column or is_row_id(name, data.columns[name])


def _is_running_number(cells: CodedColumn) -> bool:
    """Return whether `cells` count the rows. Such a column would give copies of a row different hashes."""
    if len(cells.values) != len(cells.codes) or not all(value.isdecimal() for value in cells.values):
        return False
    numbers = np.array(cells.values, dtype=np.float64)[cells.codes]
    return len(numbers) > 1 and bool((np.diff(numbers) == 1).all())
