"""Find the separator and the header row of a delimited file.

DuckDB's own sniffer reads a file with one ragged row as a single column, or starts it at that row.
"""

import csv
import io
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from factorline.schema.record import normalize_column_name

SEPARATORS = ",\t;|"
MAX_TITLE_ROWS = 30


@dataclass(frozen=True)
class HeaderRow:
    cells: list[str]
    separator: str
    first_line: int
    last_line: int


class HeaderMatcher:
    """The column names that mark a row as the header."""

    def __init__(self, names: Collection[str], target: str | None = None) -> None:
        """A table's cells may well say "product" and "customer", so a `target` among the names outweighs the rest."""
        self._keys = set(map(normalize_column_name, names))
        self._target = normalize_column_name(target) if target and target in names else None

    def count_matches(self, row: HeaderRow) -> int:
        return len(self._keys.intersection(map(normalize_column_name, row.cells)))

    def rank_row(self, row: HeaderRow) -> tuple[bool, int, int]:
        """A target alone in its row is a title, such as "Sales" above a table of them."""
        keys = set(map(normalize_column_name, filter(None, row.cells)))
        return self._target in keys and len(keys) > 1, self.count_matches(row), -row.first_line


def find_header(head: str, expected: HeaderMatcher) -> HeaderRow:
    parses = list(filter(None, (_parse_first_rows(head, separator) for separator in SEPARATORS)))
    return choose_header(parses, expected) if parses else HeaderRow([], ",", 1, 1)


def choose_header(parses: list[list[HeaderRow]], expected: HeaderMatcher) -> HeaderRow:
    """Return the first row with the most `expected` column names or, without any, the first of the modal width.

    `parses` holds the file's first rows as each candidate separator splits them.
    """
    best = max((row for rows in parses for row in rows), key=expected.rank_row)
    if expected.count_matches(best):
        return best
    rows = max(parses, key=lambda rows: _find_modal_width(rows)[::-1])
    width, _ = _find_modal_width(rows)
    return next((row for row in rows if 2 * sum(map(bool, row.cells)) > width), rows[0])


def _parse_first_rows(head: str, separator: str) -> list[HeaderRow]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    line = 1
    for cells in islice(reader, MAX_TITLE_ROWS):
        if "".join(cells).strip():
            rows.append(HeaderRow([cell.strip() for cell in cells], separator, line, reader.line_num))
        line = reader.line_num + 1
    return rows


def _find_modal_width(rows: list[HeaderRow]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it; (1, 0) unless most rows are split."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if 2 * widths.total() >= len(rows) else (1, 0)
