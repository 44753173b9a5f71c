"""Recognise from a whole column that its cells join labels in another way than with a usual separator."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from factorline.errors import InputError
from factorline.io.corpora import format_list_cell
from factorline.io.labels import FLAG_VALUES, LabelIdResolver
from factorline.io.scan import quote_values
from factorline.io.table import Column
from factorline.schema.lists import parse_list

_FLAG_VECTOR = re.compile(r"[\[(](?:[\s,]*+(?:[01](?:\.0*+)?+|true|false)(?![\w.]))++[\s,]*+[\])]", re.IGNORECASE)
_FLAG = re.compile(r"[01](?=\.)|(?<![.\d])[01]|true|false")
_BRACKETED_GROUPS = [
    (re.compile(rf"(?:{group}[\s,;|]*+)++"), re.compile(group))
    for group in (r"<([^<>]*+)>", r"\[([^\[\]]*+)\]", r"\{([^{}]*+)\}", r"\(([^()]*+)\)")
]
_JOINER = re.compile(r" and |(?<=\w)\W++(?=\w)")
_MAX_JOINER_COUNT = 5
_MAX_SAMPLE_SIZE = 5000
_MAX_LABEL_PIECE_COUNT = 8
_MIN_MATCH_SHARE = 0.9
_MIN_COMBINATION_COUNT = 3
_MIN_SUSPECT_COMBINATION_COUNT = 10
_MIN_SUSPECT_EXPLAINED_SHARE = 0.25
_MIN_SUSPECT_PIECE_SHARE = 0.6


class RewrittenCells(NamedTuple):
    cells: Column
    description: str
    """How the cells were read, for a note."""


def rewrite_flag_vectors(cells: Column, label_ids: LabelIdResolver) -> RewrittenCells | None:
    """Return lists of labels if all `cells` are 0/1 vectors of one length, and otherwise None.

    A position is the label in that row of the label file if that has as many rows, and otherwise its own index.
    """
    flags_by_cell: dict[str, list[str]] = {}
    for cell in filter(None, cells):
        if cell not in flags_by_cell:
            if not _FLAG_VECTOR.fullmatch(cell.strip()):
                return None
            flags_by_cell[cell] = _FLAG.findall(cell.lower())
    lengths = set(map(len, flags_by_cell.values()))
    if len(lengths) != 1 or min(lengths) < 2:
        return None
    labels = [str(index) for index in range(min(lengths))]
    description = "read as 0/1 vectors whose positions are the labels"
    if len(label_ids.catalog_ids) == len(labels) and not all(map(label_ids.is_known_label, labels)):
        labels = label_ids.catalog_ids
        description = "read as 0/1 vectors in the order of the label file"
    lists = {
        cell: format_list_cell([label for label, flag in zip(labels, flags, strict=True) if FLAG_VALUES[flag]])
        for cell, flags in flags_by_cell.items()
    }
    return RewrittenCells([lists[cell] if cell else None for cell in cells], description)


def remove_brackets(cells: Column, label_ids: LabelIdResolver) -> RewrittenCells | None:
    """Return `cells` without brackets if nearly all are like `<a><b>`, `[a][b]` or `{a,b}`, and otherwise None."""
    plain_cells = {cell for cell in set(cells) if cell and cell.strip()}
    if not any(cell.lstrip()[0] in "<[{(" for cell in plain_cells):
        return None
    plain_cells = {cell for cell in plain_cells if parse_list(cell.strip()) is None}
    for cell_pattern, group_pattern in _BRACKETED_GROUPS:
        groups = {cell: group_pattern.findall(cell) for cell in plain_cells if cell_pattern.fullmatch(cell.strip())}
        if not groups or len(groups) < _MIN_MATCH_SHARE * len(plain_cells):
            continue
        groups = {cell: values for cell, values in groups.items() if not label_ids.is_known_label(cell)}
        has_one_label_per_group = any(len(values) > 1 for values in groups.values())
        replacements = {
            cell: format_list_cell(values) if has_one_label_per_group else values[0].strip() or "[]"
            for cell, values in groups.items()
        }
        return RewrittenCells([cell and replacements.get(cell, cell) for cell in cells], "without their brackets")
    return None


def split_combinations(cells: Column, is_known: Callable[[str], bool], table_name: str) -> RewrittenCells | None:
    """Return lists of labels if `cells` join labels that also occur alone or are known, and otherwise None.

    Raises:
        InputError: Many cells seem to join labels, but too many pieces are not labels to be sure.
    """
    row_counts = Counter(cell.strip() for cell in cells if cell and cell.strip())
    row_counts = Counter({cell: count for cell, count in row_counts.items() if parse_list(cell) is None})
    unknown_cells = [cell for cell in row_counts if not is_known(cell)]
    sample = unknown_cells[:: 1 + len(unknown_cells) // _MAX_SAMPLE_SIZE]
    joiner_counts = Counter(joiner.strip(" ") or " " for cell in sample for joiner in set(_JOINER.findall(cell)))
    joiner_counts[" "] = sum(" " in cell for cell in sample)
    if "and" in joiner_counts:
        joiner_counts[" and "] = joiner_counts.pop("and")
    # The space comes last, since it also surrounds other joiners.
    joiners = sorted(dict((+joiner_counts).most_common(_MAX_JOINER_COUNT)), key=" ".__eq__)
    splitters = [_CombinationSplitter(joiner, row_counts, is_known) for joiner in joiners]
    for splitter in splitters:
        if splitter.explains_cells(sample):
            lists = {cell: format_list_cell(splitter.split_cell(cell)) for cell in unknown_cells}
            description = f"split at {splitter.joiner!r} (--label-separator)"
            return RewrittenCells([cell and lists.get(cell.strip(), cell) for cell in cells], description)
    for splitter in splitters:
        suspect_cells = splitter.list_suspect_cells(sample)
        if suspect_cells:
            raise InputError(
                f"{table_name}: cells such as {quote_values(suspect_cells, 3)} seem to join several labels. "
                f"Pass --label-separator {splitter.joiner!r} to split them, or --label-separator none if not."
            )
    return None


class _CombinationSplitter:
    """Splits cells at `joiner`, except within a label. `row_counts` has the number of rows of each distinct cell."""

    def __init__(self, joiner: str, row_counts: Mapping[str, int], is_known: Callable[[str], bool]) -> None:
        self.joiner = joiner
        self._row_counts = row_counts
        self._is_known = is_known
        self._labels = {cell.removeprefix(joiner) for cell in row_counts if len(self._list_pieces(cell)) == 1}
        # Shorter cells come first, so that `machine learning` is a label before `machine learning sql` is examined.
        for cell in sorted(row_counts, key=len):
            if row_counts[cell] > 1 and not any(map(self._is_label, self.split_cell(cell))):
                self._labels.add(cell)

    def split_cell(self, cell: str) -> list[str]:
        pieces = self._list_pieces(cell)
        labels = []
        start = 0
        while start < len(pieces):
            ends = range(min(start + _MAX_LABEL_PIECE_COUNT, len(pieces)), start + 1, -1)
            end = next((end for end in ends if self._is_label(self.joiner.join(pieces[start:end]))), start + 1)
            labels.append(self.joiner.join(pieces[start:end]))
            start = end
        return labels

    def explains_cells(self, cells: Sequence[str]) -> bool:
        """Return whether several of `cells` are combinations, and nearly all of those consist only of labels."""
        combinations = self._list_combinations(cells)
        explained = [cell for cell, labels in combinations.items() if all(map(self._is_label, labels))]
        # A phrase that is kept whole counts against the joiner, or a few chance matches could split a set of phrases.
        phrase_count = sum(cell in self._labels and self.joiner in cell for cell in cells)
        has_enough = len(explained) >= max(_MIN_COMBINATION_COUNT, phrase_count)
        is_known_throughout = all(self._is_known(label) for labels in combinations.values() for label in labels)
        if explained and is_known_throughout:
            return True
        return has_enough and self._count_rows(explained) >= _MIN_MATCH_SHARE * self._count_rows(combinations)

    def list_suspect_cells(self, cells: Sequence[str]) -> list[str]:
        """Return combinations among `cells` if several consist of labels, or most pieces of many look like labels.

        A piece looks like a label if it is one. If most rows have a cell of their own, it need only recur.
        """
        combinations = self._list_combinations(cells)
        explained = [cell for cell, labels in combinations.items() if all(map(self._is_label, labels))]
        if len(explained) >= max(_MIN_COMBINATION_COUNT, _MIN_SUSPECT_EXPLAINED_SHARE * len(combinations)):
            return explained
        if len(combinations) < _MIN_SUSPECT_COMBINATION_COUNT:
            return []
        piece_counts = Counter(label for labels in combinations.values() for label in labels)
        unique_count = sum(self._row_counts[cell] == 1 for cell in combinations)
        are_rows_unique = 2 * unique_count > self._count_rows(cells)
        label_count = sum(
            count
            for piece, count in piece_counts.items()
            if self._is_label(piece) or (are_rows_unique and count >= _MIN_COMBINATION_COUNT)
        )
        return list(combinations) if label_count > _MIN_SUSPECT_PIECE_SHARE * piece_counts.total() else []

    def _list_combinations(self, cells: Sequence[str]) -> dict[str, list[str]]:
        """Return the labels of each of `cells` that has several. A code such as `1.2` or `10-20` is not one."""
        split_cells = ((cell, self.split_cell(cell)) for cell in cells if self.joiner in cell)
        return {
            cell: labels
            for cell, labels in split_cells
            if len(labels) > 1 and (self.joiner.isspace() or not any(map(str.isdigit, labels)))
        }

    def _list_pieces(self, cell: str) -> list[str]:
        """A cell that ends with the joiner, such as `C#`, is one piece."""
        if cell.endswith(self.joiner):
            return [cell]
        return [piece.strip() for piece in cell.split(self.joiner) if piece.strip()]

    def _is_label(self, value: str) -> bool:
        return value in self._labels or self._is_known(value)

    def _count_rows(self, cells: Collection[str]) -> int:
        return sum(self._row_counts[cell] for cell in cells)
