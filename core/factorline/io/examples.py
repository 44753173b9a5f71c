"""The label task's examples: texts with their labels."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from operator import and_, or_
from typing import Any, NamedTuple

from factorline.errors import InputError
from factorline.io.columns import (
    ANNIF_LABELS,
    DocumentColumns,
    create_missing_column_error,
    find_document_columns,
    list_document_column_names,
)
from factorline.io.joined_labels import remove_brackets, rewrite_flag_vectors, split_combinations
from factorline.io.label_layouts import find_label_layout
from factorline.io.labels import LabelIdResolver, is_empty_list, read_lists
from factorline.io.scan import quote_values
from factorline.io.table import Column, Source, Table, open_table
from factorline.schema.label_entry import NULL_LABEL_ID, LabelEntry
from factorline.schema.lists import NO_SEPARATOR, choose_separator, parse_list
from factorline.schema.record import normalize_column_name
from factorline.settings import ReaderOptions

_BATCH_SIZE = 512


class RejectedLabels(NamedTuple):
    """A document of which it is only known that `labels` do not apply."""

    id: str | None
    text: str
    record: dict[str, Any]
    labels: list[str]


@dataclass
class LabelledExamples:
    """Documents that each have a text and at least one label id, and notes about the reading.

    The only label of a negative example is `NULL_LABEL_ID`.
    """

    ids: list[str | None]
    texts: list[str]
    labels: list[list[str]]
    notes: list[str] = field(default_factory=list)
    replacements: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """By the name of a file, the old and the new text of each document that it replaced by id."""
    records: list[dict[str, Any]] | None = None
    """Each document's non-blank text fields and feature values. None if every file has only one input column."""
    text_columns: list[str] = field(default_factory=list)
    """The text columns of the files that have several, or else the newest file's only one."""
    feature_columns: list[str] = field(default_factory=list)
    rejections: list[RejectedLabels] = field(default_factory=list)

    def require_several_labels(self) -> None:
        """Refuse data with nothing to learn. Test data may have one label, so reading does not check this."""
        first = self.labels[0]
        if all(labels == [NULL_LABEL_ID] for labels in self.labels):
            raise InputError(f"All {len(self.texts):,} examples have an empty list of labels. Check --labels-column.")
        if all(labels == first[:1] for labels in self.labels):
            raise InputError(
                f"All {len(self.texts):,} examples have the same single label, {quote_values(first)}, "
                "from the first row on. "
                "Training needs at least two labels. Check --labels-column and --label-separator."
            )

    def keep_rows(self, row_mask: list[bool]) -> None:
        self.ids = list(compress(self.ids, row_mask))
        self.texts = list(compress(self.texts, row_mask))
        self.labels = list(compress(self.labels, row_mask))
        if self.records is not None:
            self.records = list(compress(self.records, row_mask))

    def list_records(self) -> list[dict[str, Any]]:
        """Return `records`, or an empty record for each document if there are none."""
        return [{} for _ in self.ids] if self.records is None else self.records


def read_examples(
    sources: Sequence[Source],
    options: ReaderOptions,
    catalog: Sequence[LabelEntry] | LabelIdResolver = (),
    for_fields: bool = False,
) -> LabelledExamples:
    """Read files from oldest to newest. A document with an id from an older file replaces the older one.

    `catalog` is the label file's entries, or a `LabelIdResolver` that the caller also uses for other input.
    Set `for_fields` to read test data for a trained model that has several input columns: `records` are then kept
    for any file, and a column of `options` that no file has is blank instead of an error.
    """
    if not sources:
        raise InputError("There is no data: pass a file of examples.")
    label_ids = catalog if isinstance(catalog, LabelIdResolver) else LabelIdResolver(catalog)
    examples = LabelledExamples([], [], [])
    headers: list[Table] = []
    spellings: dict[str, str] = {}
    for source in sources:
        with open_table(source, options, list_document_column_names(options)) as table, _disable_garbage_collection():
            headers.append(table)
            if len(headers) == len(sources) and not for_fields:
                _require_named_columns(headers, options)
            new = _read_file(table, options.model_copy(update=table.dialect), label_ids, spellings, for_fields)
        examples.notes += new.notes
        if examples.ids:
            _drop_replaced(examples, new, table.name)
        if examples.records is not None or new.records is not None:
            examples.records = examples.list_records() + new.list_records()
        if len(new.text_columns) > 1 and len(examples.text_columns) > 1:
            examples.text_columns = list(dict.fromkeys(examples.text_columns + new.text_columns))
        elif len(new.text_columns) >= len(examples.text_columns):
            examples.text_columns = new.text_columns
        examples.feature_columns = list(dict.fromkeys(examples.feature_columns + new.feature_columns))
        if examples.rejections:
            new_ids = {*new.ids, *(rejection.id for rejection in new.rejections)} - {None}
            examples.rejections = [rejection for rejection in examples.rejections if rejection.id not in new_ids]
        examples.rejections += new.rejections
        examples.ids += new.ids
        examples.texts += new.texts
        examples.labels += new.labels
    examples.notes += label_ids.collect_notes(examples.labels)
    return examples


def _require_named_columns(tables: Sequence[Table], options: ReaderOptions) -> None:
    """Raise InputError if a text or feature column of `options` is in none of `tables`. Only their headers are read."""

    def list_absent_columns(names: Sequence[str] | None) -> list[str]:
        return [name for name in names or () if not any(table.find_column(name) for table in tables)]

    if list_absent_columns(options.text_columns):
        find_document_columns(tables[-1], options, allow_missing=False)
    absent_features = list_absent_columns(options.feature_columns)
    if absent_features:
        raise create_missing_column_error(tables[-1], "features", absent_features, "--feature-column")


def _drop_replaced(examples: LabelledExamples, new: LabelledExamples, file_name: str) -> None:
    new_texts = {id: text for id, text in zip(new.ids, new.texts, strict=True) if id is not None}
    pairs = [(text, new_texts[id]) for id, text in zip(examples.ids, examples.texts, strict=True) if id in new_texts]
    if pairs:
        examples.keep_rows([id not in new_texts for id in examples.ids])
        examples.replacements.setdefault(file_name, []).extend(pairs)
        examples.notes.append(f"{file_name}: older examples replaced because they have the same id: {len(pairs):,}.")


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Making a list for each row sets off the garbage collector again and again, and it finds nothing."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read_file(
    table: Table, options: ReaderOptions, label_ids: LabelIdResolver, spellings: dict[str, str], keep_records: bool
) -> LabelledExamples:
    """`spellings` maps normalized column names to their first spelling in any file, and is updated."""
    if not table.row_count:
        raise InputError(f"{table.name} is empty: it has 0 rows.")
    layout = find_label_layout(table, options)
    columns = find_document_columns(table, options, layout.columns[0])
    ids: Column = []
    texts: list[str] = []
    label_values: list[Column] = [[] for _ in layout.columns]
    field_names = [spellings.setdefault(normalize_column_name(name), name) for name in columns.fields]
    records: list[dict[str, Any]] | None = [] if keep_records or len(field_names) > 1 else None
    for batch in table.read_batches([*layout.columns, *columns.names], _BATCH_SIZE):
        values = batch[len(layout.columns) :]
        batch_ids, batch_texts = columns.extract_ids_and_texts(values)
        ids += [(written and written.strip()) or None for written in batch_ids]
        texts += batch_texts
        for column_values, batch_values in zip(label_values, batch, strict=False):
            column_values += batch_values
        if records is not None:
            for row_values in zip(*values[: len(field_names)], strict=True):
                records.append({name: value for name, value in zip(field_names, row_values, strict=True) if value})
    for row in range(1, len(texts)):  # With a row for each label, people often write the text only once.
        if not texts[row] and ids[row] and ids[row] == ids[row - 1]:
            texts[row] = texts[row - 1]
            if records is not None:
                records[row] = records[row - 1]

    cells, rejected_cells = layout.extract_cells(label_values, table)
    examples = LabelledExamples(ids, texts, [], records=records)
    examples.text_columns = field_names[: len(columns.texts)]
    examples.feature_columns = field_names[len(columns.texts) :]
    separator = _get_configured_separator(table, options, layout.columns[0])
    examples.labels, label_notes = _parse_label_cells(table, cells, examples, label_ids, separator)
    label_source = ", ".join([layout.describe_source(), *label_notes])
    examples.notes = [*table.notes, _describe_columns(table, options, columns, label_source)]
    is_rejection = [False] * len(texts)
    if rejected_cells:
        rejected_labels, _ = read_lists(table, rejected_cells, label_ids, separator or NO_SEPARATOR)
        is_rejection = list(map(bool, rejected_labels))
        _collect_rejections(table, examples, rejected_labels)

    other_columns = [name for name in dict.fromkeys(table.columns) if name not in (*layout.columns, *columns.texts)]
    row_keys = _compute_row_keys(table, examples, other_columns if layout.distinguishes_rows else columns.features)
    is_usable = _drop_unusable(table, examples, is_rejection)
    if row_keys:
        _merge_repeats(table, examples, list(compress(row_keys, is_usable)))
    negative_count = examples.labels.count([NULL_LABEL_ID])
    if negative_count:
        examples.notes.append(f"{table.name}: negative examples, with an empty list of labels: {negative_count:,}.")
    return examples


def _get_configured_separator(table: Table, options: ReaderOptions, labels_column: str) -> str | None:
    """Return None unless the format fixes the separator, or `options` set one for a file with their labels column."""
    if labels_column == table.find_column(ANNIF_LABELS):
        return " "
    return options.label_separator if not options.labels_column or table.find_column(options.labels_column) else None


def _parse_label_cells(
    table: Table, cells: Column, examples: LabelledExamples, label_ids: LabelIdResolver, separator: str | None
) -> tuple[list[list[str]], list[str]]:
    """Return the label ids of each of `cells`, and phrases that describe how they were read.

    `examples` has the rows' ids and texts. Without a `separator`, the way in which labels are joined is inferred.
    """

    def detect_separator(plain_cells: list[str]) -> str:
        detected = choose_separator(plain_cells, label_ids.known_values)
        is_guessed_comma = detected == "," and not label_ids.known_values
        keeps_commas = is_guessed_comma and _has_one_row_per_label(examples.ids, examples.texts, cells)
        return NO_SEPARATOR if keeps_commas else detected

    descriptions = []
    rewritten = rewrite_flag_vectors(cells, label_ids)
    if not rewritten and separator != NO_SEPARATOR:
        rewritten = remove_brackets(cells, label_ids)
    if rewritten:
        cells = rewritten.cells
        descriptions.append(rewritten.description)
    if not separator:
        plain_cells = [cell.strip() for cell in cells if cell and parse_list(cell.strip()) is None]
        separator = detect_separator(plain_cells)
        if separator == NO_SEPARATOR and plain_cells:
            rewritten = split_combinations(cells, label_ids.is_known_label, table.name)
            if rewritten:
                cells = rewritten.cells
                descriptions.append(rewritten.description)
    if separator != NO_SEPARATOR:
        descriptions.append(f"split at {separator!r} (--label-separator)")
    labels, _ = read_lists(table, cells, label_ids, separator)
    for row, cell in enumerate(cells):
        if cell and not labels[row] and is_empty_list(cell):
            labels[row] = [NULL_LABEL_ID]
    return labels, descriptions


def _collect_rejections(table: Table, examples: LabelledExamples, rejected_labels: list[list[str]]) -> None:
    """Set `examples.rejections`. A text that has accepted labels needs none, since its other labels count as false."""
    labelled_texts = set(compress(examples.texts, examples.labels))
    rows = map(RejectedLabels, examples.ids, examples.texts, examples.list_records(), rejected_labels)
    examples.rejections = [row for row in rows if row.labels and row.text.strip() and row.text not in labelled_texts]
    rejected_count = sum(map(bool, rejected_labels))
    if rejected_count:
        examples.notes.append(f"{table.name}: rows whose labels were rejected, and count as false: {rejected_count:,}.")


def _has_one_row_per_label(ids: Column, texts: list[str], cells: Column) -> bool:
    """Whether documents often recur with another cell, and commas are rare. If so, a comma is part of a label."""
    if 2 * sum("," in cell for cell in cells if cell) >= len(cells):
        return False
    return 4 * len(set(zip(ids, texts, strict=True))) <= 3 * len(set(zip(ids, texts, cells, strict=True)))


def _describe_columns(table: Table, options: ReaderOptions, columns: DocumentColumns, label_source: str) -> str:
    note = f"{table.name}: text from {quote_values(columns.texts)}"
    if columns.features:
        note += f"; features from {quote_values(columns.features)}"
    note += f"; labels from {label_source}"
    note += f"; ids from {columns.id!r}." if columns.id else "; no ids (--id-column)."
    named = (options.id_column, *(options.text_columns or ()), *(options.feature_columns or ()), options.labels_column)
    absent = [name for name in named if name and not table.find_column(name)]
    if absent:
        note += f" It has no column {quote_values(absent)}."
    return note


def _drop_unusable(table: Table, examples: LabelledExamples, is_rejection: list[bool]) -> list[bool]:
    """Remove the rows without a text or labels, and return which rows remain. `is_rejection` rows are no fault."""
    has_text = [bool(text) and not text.isspace() for text in examples.texts]
    has_labels = list(map(bool, examples.labels))
    if all(has_text) and all(has_labels):
        return has_text
    is_annotated = list(map(or_, has_labels, is_rejection))
    faults = " and ".join(
        f"{row_mask.count(False):,} with no {subject} (first on {table.locate_row(row_mask.index(False))})"
        for subject, row_mask in (("text", has_text), ("labels", is_annotated))
        if not all(row_mask)
    )
    is_usable = list(map(and_, has_text, has_labels))
    examples.keep_rows(is_usable)
    if not examples.texts:
        raise InputError(
            f"{table.name} has no usable row among {table.row_count:,}: {faults or 'every label is rejected'}. "
            "Check --text-column and --labels-column."
        )
    if faults:
        skipped_count = table.row_count - sum(map(and_, has_text, is_annotated))
        examples.notes.append(f"{table.name}: skipped {skipped_count:,} of {table.row_count:,} rows: {faults}.")
    return is_usable


def _compute_row_keys(table: Table, examples: LabelledExamples, other_columns: list[str]) -> list[object] | None:
    """Return a key for each row of `table` that is equal for the rows of one document, or None if all ids differ.

    Rows with an id are one document if they have the same id and text. Rows without one must have the same text and
    the same values in `other_columns`.
    """
    if len(set(examples.ids)) == len(examples.ids):
        return None
    rows = zip(examples.ids, examples.texts, strict=True)
    keys: list[object] = [(id, " ".join(text.split()) if id else text) for id, text in rows]
    if not other_columns or all(examples.ids) or len(set(keys)) == len(keys):
        return keys
    other_rows = (row for batch in table.read_batches(other_columns, _BATCH_SIZE) for row in zip(*batch, strict=True))
    return [
        key if id else (key, hash(tuple((cell or "").strip() for cell in cells)))
        for key, id, cells in zip(keys, examples.ids, other_rows, strict=True)
    ]


def _merge_repeats(table: Table, examples: LabelledExamples, row_keys: list[object]) -> None:
    """Merge the rows that have equal `row_keys` into the first of them, which gets all their labels."""
    rows_by_key: dict[object, int] = {}
    first_rows = [rows_by_key.setdefault(key, row) for row, key in enumerate(row_keys)]
    merged_count = len(first_rows) - len(rows_by_key)
    if merged_count:
        for row, first_row in enumerate(first_rows):
            if first_row != row:
                examples.labels[first_row] += examples.labels[row]
        examples.keep_rows([first_row == row for row, first_row in enumerate(first_rows)])
        examples.labels = [list(dict.fromkeys(filter(None, labels))) or [NULL_LABEL_ID] for labels in examples.labels]
        examples.notes.append(
            f"{table.name}: rows merged into an earlier one with the same id and text: {merged_count:,}."
        )
    shared_ids = [id for id, count in Counter(examples.ids).items() if id and count > 1]
    if shared_ids:
        examples.notes.append(
            f"{table.name}: ids used for different texts, all of which are kept: {len(shared_ids):,}: "
            f"{quote_values(shared_ids)}."
        )
