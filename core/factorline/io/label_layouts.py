"""Where a table keeps its labels: in one column, in a 0/1 column for each label, or as an annotation tool does."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from factorline.errors import InputError
from factorline.io.columns import find_document_columns, find_labels_column
from factorline.io.corpora import format_list_cell
from factorline.io.labels import FLAG_VALUES, unwrap_labels
from factorline.io.scan import quote_values
from factorline.io.table import Column, Table
from factorline.settings import ReaderOptions

_PRODIGY_ANSWERS = {"accept", "reject", "ignore", "", None}
_BATCH_SIZE = 2048
_MIN_FLAGS_PER_OTHER_VALUE = 19


class LabelCells(NamedTuple):
    """One cell of labels for each row. A blank cell is an unlabelled row."""

    accepted: Column
    rejected: Column | None = None


@dataclass(frozen=True)
class LabelLayout:
    """The labels of a row are in one cell."""

    columns: list[str]
    distinguishes_rows = True
    """Whether rows with one text are different documents if they differ in a column other than `columns`."""

    def describe_source(self) -> str:
        return repr(self.columns[0])

    def extract_cells(self, values: list[Column], table: Table) -> LabelCells:
        """`values` holds the `columns` of `table`."""
        return LabelCells(values[0])


class IndicatorLayout(LabelLayout):
    """Each column is a label. A row of zeros is a negative example, and a row of blanks is unlabelled."""

    def describe_source(self) -> str:
        return f"the 0/1 columns {quote_values(self.columns, 30)}"

    def extract_cells(self, values: list[Column], table: Table) -> LabelCells:
        cells: Column = []
        for row in zip(*values, strict=True):
            flags = [FLAG_VALUES.get((cell or "").strip().lower()) for cell in row]
            labels = [column for column, flag in zip(self.columns, flags, strict=True) if flag]
            cells.append(format_list_cell(labels) if labels or False in flags else None)
        return LabelCells(cells)


class ProdigyLayout(LabelLayout):
    """The second column says whether the annotator accepted, rejected or ignored the labels in the first."""

    distinguishes_rows = False

    def describe_source(self) -> str:
        return f"{self.columns[0]!r}, accepted or rejected in {self.columns[1]!r}"

    def extract_cells(self, values: list[Column], table: Table) -> LabelCells:
        rows = list(zip(*values, strict=True))
        if len({cell for cell, _ in rows if cell}) == 1:  # A yes-or-no question: a rejected text has no label.
            rows = [("[]", "accept") if answer == "reject" else (cell, answer) for cell, answer in rows]
        return LabelCells(
            [cell if answer == "accept" else None for cell, answer in rows],
            [cell if answer == "reject" else None for cell, answer in rows],
        )


class LabelStudioLayout(LabelLayout):
    """The column holds a task's list of annotations."""

    def describe_source(self) -> str:
        return f"Label Studio's {self.columns[0]!r}"

    def extract_cells(self, values: list[Column], table: Table) -> LabelCells:
        cells: Column = []
        for row, cell in enumerate(values[0]):
            try:
                cells.append(_merge_annotations(orjson.loads(cell)) if cell else None)
            except (orjson.JSONDecodeError, AttributeError, TypeError):
                raise InputError(
                    f"{table.name}, {table.locate_row(row)}: {self.columns[0]!r} is not a list of Label Studio's "
                    "annotations. Name the column of labels with --labels-column."
                ) from None
        return LabelCells(cells)


def find_label_layout(table: Table, options: ReaderOptions) -> LabelLayout:
    """Raise InputError if `table` has no labels in any layout."""
    has_named_column = bool(options.labels_column and table.find_column(options.labels_column))
    annotations = table.find_column("annotations")
    if annotations and table.find_column("data") and not has_named_column:
        return LabelStudioLayout([annotations])
    answers = table.find_column("answer")
    if answers:
        named_column = table.find_column(options.labels_column) if options.labels_column else None
        judged_column = named_column or table.find_column("accept") or table.find_column("label")
        if judged_column and judged_column != answers and _has_prodigy_answers(table, answers):
            return ProdigyLayout([judged_column, answers])
    try:
        return LabelLayout([find_labels_column(table, options)])
    except InputError:
        indicator_columns = [] if options.labels_column else _find_indicator_columns(table, options)
        if len(indicator_columns) < 2:
            raise
    return IndicatorLayout(indicator_columns)


def _has_prodigy_answers(table: Table, column: str) -> bool:
    answers = set(table.read_columns([column])[0])
    return answers <= _PRODIGY_ANSWERS and any(answers)


def _find_indicator_columns(table: Table, options: ReaderOptions) -> list[str]:
    """Return the columns of a table of texts that hold only `FLAG_VALUES` and blanks, and refuse a stray value."""
    try:
        input_columns = find_document_columns(table, options).names
    except InputError:
        return []
    names = [name for name in dict.fromkeys(table.columns) if name and name not in input_columns]
    if len(names) < 2:
        return []
    flag_counts: Counter[str] = Counter()
    other_counts: Counter[str] = Counter()
    first_others: dict[str, tuple[int, str]] = {}
    for batch_index, batch in enumerate(table.read_batches(names, _BATCH_SIZE)):
        for name, cells in zip(names, batch, strict=True):
            for cell, count in Counter(cells).items():
                value = (cell or "").strip().lower()
                if value in FLAG_VALUES:
                    flag_counts[name] += count
                elif value:
                    other_counts[name] += count
                    if name not in first_others:
                        first_others[name] = batch_index * _BATCH_SIZE + cells.index(cell), value
    names = [name for name in names if flag_counts[name] > _MIN_FLAGS_PER_OTHER_VALUE * other_counts[name]]
    faulty_names = [name for name in names if name in first_others]
    if faulty_names and len(names) > 1:  # Leaving the column out would silently lose its label.
        row, value = first_others[faulty_names[0]]
        raise InputError(
            f"{table.name}, {table.locate_row(row)}: {quote_values([value])} in the label column {faulty_names[0]!r} "
            "is not 0 or 1. Correct it, or name the one column of labels with --labels-column."
        ) from None
    return names


def _merge_annotations(annotations: list[dict[str, Any]]) -> str | None:
    """Return the labels that at least half of the submitted `annotations` have. A ground truth has priority."""
    submitted = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    submitted = [annotation for annotation in submitted if annotation.get("ground_truth")] or submitted
    if not submitted:
        return None
    votes: Counter[object] = Counter()
    for annotation in submitted:
        label_lists = (unwrap_labels(region.get("value") or {}) or () for region in annotation.get("result") or ())
        votes.update(list(dict.fromkeys(label for labels in label_lists for label in labels)))
    labels = [label for label, count in votes.items() if 2 * count >= len(submitted)]
    return format_list_cell(labels) if labels or not votes else None
