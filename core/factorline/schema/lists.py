"""Several values in one cell: a list as JSON or Python writes it, or values with a separator between them."""

import ast
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import Protocol

import orjson

NO_SEPARATOR = "none"

SEPARATORS = "|;\n,"
_STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")
_PYTHON_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_STRING.pattern})[,\s]*)+[\])}}]")
_BRACKETED_OR_PLAIN = re.compile(r"(?:\([^()]*\)|[^,])+")
_MAX_PIECE_COUNT = 16


class KnownValues(Protocol):
    """Values that must not be split, even if they contain a separator."""

    def contains_value(self, value: str) -> bool: ...

    def has_prefix(self, piece: str) -> bool:
        """Return whether a known value starts with `piece` and a separator. It avoids most `contains_value` calls."""


def parse_list(cell: str) -> list[object] | None:
    """Return the items of `cell` if it is a list, else None. A JSON object is a list of one item."""
    if not cell.startswith(("[", "(", "{")):
        return None
    try:
        value = orjson.loads(cell)
    except orjson.JSONDecodeError:
        if _PYTHON_LIST.fullmatch(cell):  # What pandas writes for lists, tuples, sets and arrays.
            with suppress(SyntaxError, ValueError):
                return [ast.literal_eval(item) for item in _STRING.findall(cell)]
        if cell.startswith("[") and cell.endswith("]") and "," in cell and cell.count("[") == 1:
            return [item.strip(" '\"") for item in cell[1:-1].split(",")]
        return None
    return value if isinstance(value, list) else [value]


def split_cell(cell: str, separator: str, known_values: KnownValues | None = None) -> list[str]:
    """Split `cell` at `separator`, but not within one of `known_values`, nor at a comma in parentheses."""
    if separator == NO_SEPARATOR or separator not in cell:
        return [cell]
    pieces = _BRACKETED_OR_PLAIN.findall(cell) if separator == "," and "(" in cell else cell.split(separator)
    if not known_values or not any(map(known_values.has_prefix, pieces)):
        return pieces
    values = []
    start = 0
    while start < len(pieces):
        ends = range(min(start + _MAX_PIECE_COUNT, len(pieces)), start + 1, -1)
        end = next((end for end in ends if known_values.contains_value(separator.join(pieces[start:end]))), start + 1)
        values.append(separator.join(pieces[start:end]))
        start = end
    return values


def choose_separator(cells: Collection[str], known_values: KnownValues | None = None) -> str:
    """Return the separator that yields the most `known_values` from `cells`, or else the least common one in prose.

    A bar or semicolon takes precedence over the comma, which values often contain, unless it occurs in only a few
    cells.
    """
    counts = Counter({separator: sum(separator in cell for cell in cells) for separator in SEPARATORS})
    candidates = [separator for separator in SEPARATORS if counts[separator]]
    if not candidates:
        return NO_SEPARATOR
    candidates.sort(key=lambda separator: 20 * counts[separator] < max(counts.values()))
    if not known_values:
        return candidates[0]
    separated_cells = [cell for cell in cells if any(separator in cell for separator in candidates)]
    if all(map(known_values.contains_value, separated_cells)):
        return NO_SEPARATOR
    return max(
        candidates,
        key=lambda separator: sum(
            known_values.contains_value(value)
            for cell in separated_cells[:2000]
            for value in split_cell(cell, separator, known_values)
        ),
    )
