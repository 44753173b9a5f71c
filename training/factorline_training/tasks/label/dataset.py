"""The user's examples, feedback and label file, indexed and split."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, IntArray
from factorline.io.examples import LabelledExamples, read_examples
from factorline.io.label_file import read_catalogs
from factorline.schema.label_entry import NULL_LABEL_ID, LabelEntry
from factorline.schema.record import Record
from factorline.settings import Settings
from factorline.tasks.label.documents import TEXT_KEY, Documents, DocumentSchema
from factorline_training.context import TrainingContext
from factorline_training.evaluation.data_checks import Overwrites
from factorline_training.evaluation.split import ValidationSplit, hash_texts
from factorline_training.tasks.label.documents import build_label_matrix
from factorline_training.tasks.label.feedback import PartiallyLabelledDocument, apply_feedback
from factorline_training.tasks.label.known_labels import apply_edits, resolve_known_labels
from factorline_training.tasks.label.overwrites import count_overwrites


@dataclass(frozen=True)
class LabelDataset:
    """Fully labelled documents come first. Only they are in `split`, so only they can be held out."""

    texts: list[str]
    records: list[Record] | None
    """Each document's text fields and feature values. None if `schema` has one input column."""
    raw_texts: dict[str, str]
    """The original of each of `texts` that had markup and can be held out. A deletion refers to it."""
    schema: DocumentSchema
    truth: csr_array
    """Documents by labels."""
    partial_labels: csr_array | None
    """Documents by labels: 1 for accepted and -1 for rejected, in the rows whose other labels are unknown."""
    catalog: list[LabelEntry]
    """Sorted by id, so that the order of the label file changes nothing."""
    label_indices: dict[str, int]
    listed_mask: BoolArray
    """Which labels are in the label file, or were edited."""
    split: ValidationSplit
    id_keys: IntArray
    """A hash of each fully labelled document's id, or -1."""
    ids: list[str | None]
    """The ids of the fully labelled documents."""
    file_document_count: int
    """The documents from feedback follow this many from files."""
    overwrites: Overwrites

    @property
    def is_single_label(self) -> bool:
        """Whether no fully labelled document has several labels."""
        return bool(np.all(np.diff(self.truth.indptr)[: len(self.split.keys)] == 1))

    def select_documents(self, rows: IntArray) -> Documents:
        return Documents(self.texts, self.records).select_rows(rows.tolist())

    def release_documents(self) -> None:
        """Empty `texts` and `records`, to free their memory."""
        self.texts.clear()
        if self.records is not None:
            self.records.clear()


def read_dataset(context: TrainingContext) -> LabelDataset:
    settings = context.settings
    file_entries = read_catalogs(context.list_table_sources("labels"), settings, context.progress.report_notice)
    label_resolver, edits = resolve_known_labels(file_entries, context.active, context.job.edits)
    examples = read_examples(context.data, settings, label_resolver) if context.data else LabelledExamples([], [], [])
    for note in examples.notes:
        context.progress.report_notice(note)
    schema = _create_schema(examples, settings)
    examples.records = examples.list_records() if schema.field_names else None
    listed_entries = apply_edits(file_entries, edits, examples)
    partial_documents = [
        PartiallyLabelledDocument(rejection.text, dict.fromkeys(rejection.labels, False), rejection.record)
        for rejection in examples.rejections
    ]
    file_document_count = len(examples.ids)
    if context.job.feedback:
        feedback_documents, file_document_count = apply_feedback(context.job.feedback, examples, label_resolver, schema)
        partial_documents += feedback_documents
    if context.data and not (context.active and context.active.report.get("from_labels")):
        examples.require_several_labels()

    partial_labels = [document.partial_labels for document in partial_documents]
    label_ids = sorted({*listed_entries, *chain.from_iterable(examples.labels), *chain.from_iterable(partial_labels)})
    label_indices = {label_id: index for index, label_id in enumerate(label_ids)}
    accepted_labels = [[label for label, is_true in labels.items() if is_true] for labels in partial_labels]
    records = examples.records
    raw_texts = examples.texts + [document.text for document in partial_documents]
    if records is not None:
        records = records + [document.record for document in partial_documents]
    documents = Documents(raw_texts, records).strip_markup(schema.text_columns)
    split = ValidationSplit.from_keys(hash_texts(examples.texts))
    # Partially labelled documents may join the split later.
    evaluated_rows = chain(np.concatenate(split.list_folds()).tolist(), range(len(split.keys), len(raw_texts)))
    return LabelDataset(
        texts=list(documents.texts),
        records=None if documents.records is None else list(documents.records),
        raw_texts={
            documents.texts[row]: raw_texts[row] for row in evaluated_rows if documents.texts[row] != raw_texts[row]
        },
        schema=schema,
        truth=build_label_matrix(examples.labels + accepted_labels, label_indices),
        partial_labels=_build_partial_label_matrix(len(examples.ids), partial_labels, label_indices),
        catalog=[listed_entries.get(label_id) or _create_unlisted_entry(label_id) for label_id in label_ids],
        label_indices=label_indices,
        listed_mask=np.array([label_id in listed_entries for label_id in label_ids]),
        split=split,
        id_keys=_hash_document_ids(examples.ids),
        ids=examples.ids,
        file_document_count=file_document_count,
        overwrites=count_overwrites(examples.replacements),
    )


def _create_unlisted_entry(label_id: str) -> LabelEntry:
    return LabelEntry(label_id, label_id, hidden=label_id == NULL_LABEL_ID)


def _create_schema(examples: LabelledExamples, settings: Settings) -> DocumentSchema:
    """The columns are those of the files. Without files, they are those that `settings` name for feedback."""
    if examples.text_columns:
        return DocumentSchema(examples.text_columns, examples.feature_columns)
    return DocumentSchema(list(settings.text_columns or [TEXT_KEY]), list(settings.feature_columns or ()))


def _build_partial_label_matrix(
    labelled_count: int, partial_labels: Sequence[dict[str, bool]], label_indices: dict[str, int]
) -> csr_array | None:
    """Return `LabelDataset.partial_labels`: `labelled_count` empty rows, then one for each of `partial_labels`."""
    if not partial_labels:
        return None
    empty_rows: list[list[str]] = [[]] * labelled_count
    matrix = build_label_matrix(empty_rows + [list(labels) for labels in partial_labels], label_indices)
    matrix.data[:] = [1 if is_true else -1 for labels in partial_labels for is_true in labels.values()]
    return matrix


def _hash_document_ids(ids: Sequence[str | None]) -> IntArray:
    keys = np.full(len(ids), -1)
    has_id = np.array([document_id is not None for document_id in ids], dtype=bool)
    keys[has_id] = hash_texts([document_id for document_id in ids if document_id is not None])
    return keys
