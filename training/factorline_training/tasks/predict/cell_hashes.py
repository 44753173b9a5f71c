"""Hash a column's cells so that every spelling of one value has the same hash."""

from typing import Any

import numpy as np

from factorline.features.featurizers import DateFeaturizer
from factorline.schema.columns import CodedColumn
from factorline.schema.numbers import infer_decimal_mark, parse_number
from factorline.schema.record import normalize_column_name
from factorline.schema.values import normalize_category
from factorline_training.evaluation.split import hash_texts
from factorline_training.evaluation.validation_set import mix_bits

BY_VALUE = " by value"
"""Ends the label of a column whose cells are hashed as numbers or dates, and not as text."""


def hash_cells(
    name: str, cells: CodedColumn, date_formats: list[str] | None = None, by_value: bool | None = None
) -> tuple[str, Any]:
    """Return the column's label and a uint64 hash for each row, which is 0 for a blank cell.

    Args:
        name: The column's name.
        cells: Its cells.
        date_formats: The formats of a column of dates, or None for any other column.
        by_value: Whether cells that are numbers or dates count by their value. By default they do if all are.
    """
    decimal_mark = infer_decimal_mark(cells.values)
    date_featurizer = None if date_formats is None else DateFeaturizer(name, [], "time", date_formats)
    quantities = np.zeros(len(cells.values))
    text_mask = np.ones(len(cells.values), dtype=bool)
    for index, cell in enumerate(cells.values if by_value is not False else ()):
        try:
            quantities[index] = (
                date_featurizer.parse_quantity(cell) if date_featurizer else parse_number(cell, decimal_mark)
            )
            text_mask[index] = False
        except ValueError:
            if by_value is None:
                text_mask[:] = True
                break
    if by_value is None:
        by_value = not text_mask.any()

    label = normalize_column_name(name) + (BY_VALUE if by_value else "")
    hashes = quantities.view(np.uint64).copy()
    hashes[text_mask] = hash_texts(
        [normalize_category(cells.values[index]) for index in text_mask.nonzero()[0].tolist()]
    )
    blank_mask = np.isnan(quantities) & ~text_mask
    hashes = mix_bits(hashes ^ hash_texts([label]).astype(np.uint64)) * ~blank_mask
    return label, np.append(hashes, np.uint64(0))[cells.codes]
