"""Parsers for one value of a file or a request. The message of a ValueError names the expected type."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from factorline.arrays import FloatArray
from factorline.schema.numbers import MAX_EXACT_INTEGER, MAX_MAGNITUDE, is_missing

BOOLEAN_WORDS = dict.fromkeys(("yes", "y", "true", "t", "positive", "ja", "oui", "si", "sí"), 1)
BOOLEAN_WORDS |= dict.fromkeys(("no", "n", "false", "f", "negative", "nein", "nee", "non"), 0)
LIBFM_NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
SPARSE_PAIRS = re.compile(rf"(?:[0-9]++:{LIBFM_NUMBER}(?:\s++|$))*+")
"""libFM's `3:1 7:0.5`."""
_MAX_FOLDED_LENGTH = 100


def format_cell(value: Any) -> str:
    """Return `value` as a file would hold it, so that 7, 7.0, "7" and "7.0" are equal."""
    if isinstance(value, str):
        cell = value.strip()
        return cell[:-2] if cell.endswith(".0") and cell[:-2].removeprefix("-").isdigit() else cell
    if is_missing(value):
        return ""
    if isinstance(value, list | tuple | dict | set | np.ndarray):
        raise ValueError("a single value")
    if isinstance(value, float) and abs(value) >= MAX_EXACT_INTEGER:  # It may have been rounded to a different id.
        raise ValueError("exact at that size, unless it is sent as a string")
    return str(value).removesuffix(".0")


def normalize_token(token: str) -> str:
    """Return the first 100 characters of `token`, case-folded and in Unicode form NFKC."""
    token = token[:_MAX_FOLDED_LENGTH]  # Normalising a run of combining marks takes quadratic time.
    return token.lower() if token.isascii() else unicodedata.normalize("NFKC", token).casefold()


def normalize_category(cell: str) -> str:
    """Return the key of `cell`, which is independent of letter case, white space and Unicode composition."""
    return normalize_token(" ".join(cell.split()))


def flatten_value(value: Any, max_depth: int = 3) -> list[str]:
    """Return the scalars nested up to `max_depth` in `value`, as strings. A mapping's entries become `key: value`."""
    if isinstance(value, str):
        return [value]
    if max_depth and isinstance(value, Mapping):
        return [f"{key}: {leaf}" for key, child in value.items() for leaf in flatten_value(child, max_depth - 1)]
    if max_depth and isinstance(value, list | tuple | set | np.ndarray):
        return [leaf for child in value for leaf in flatten_value(child, max_depth - 1)]
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return []
    return [str(value)]


def parse_vector(value: Any) -> FloatArray | None:
    """Parse a list of numbers, or one written as JSON or as NumPy prints it. Return None if it is missing or empty."""
    if is_missing(value):
        return None
    elements = value.strip().strip("[]()").replace(",", " ").split() if isinstance(value, str) else value
    try:
        vector = np.array(elements).astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("a list of numbers") from None
    if vector.ndim != 1 or not (np.abs(vector) < MAX_MAGNITUDE).all():
        raise ValueError("a list of numbers")
    return vector if len(vector) else None


def parse_sparse_pairs(value: Any) -> dict[str, float]:
    """Parse libFM's `3:1 7:0.5`, or the equivalent dict, into amounts by index. Repeated indices are summed."""
    if isinstance(value, dict):
        cell = " ".join(f"{index}:{amount}" for index, amount in value.items())
    else:
        cell = format_cell(value)
    if not SPARSE_PAIRS.fullmatch(cell):
        raise ValueError("pairs like '3:1 7:0.5'")
    amounts: dict[str, float] = {}
    for pair in cell.split():
        index, _, amount = pair.partition(":")
        index = index.lstrip("0") or "0"
        amounts[index] = amounts.get(index, 0.0) + float(amount)
    if not all(abs(amount) < MAX_MAGNITUDE for amount in amounts.values()):
        raise ValueError("pairs with finite values")
    return amounts
