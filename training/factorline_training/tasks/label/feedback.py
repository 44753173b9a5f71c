"""Apply users' corrections to the examples."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from factorline.io.examples import LabelledExamples
from factorline.io.labels import LabelIdResolver
from factorline.schema.label_entry import NULL_LABEL_ID
from factorline.schema.record import Record
from factorline.tasks.label.documents import TEXT_KEY, DocumentSchema
from factorline_training.evaluation.split import hash_texts

_LABEL_KEYS = ("labels", "accepted", "rejected")
_FeatureKey = tuple[str, ...]
"""A document's value in each feature column, in a form that is equal for a file's cell and for JSON."""


@dataclass
class PartiallyLabelledDocument:
    """A document for which only some labels are known to be true or false."""

    text: str
    partial_labels: dict[str, bool] = field(default_factory=dict)
    record: Record = field(default_factory=dict)


def apply_feedback(
    feedback: Path, examples: LabelledExamples, label_resolver: LabelIdResolver, schema: DocumentSchema
) -> tuple[list[PartiallyLabelledDocument], int]:
    """Apply the JSON Lines file `feedback` to `examples` in place.

    Feedback refers to an existing document if it has its id, or else its text and feature values. `labels` replace
    that document's labels; `accepted` and `rejected` amend them.

    Returns:
        The documents that remain partially labelled, and how many of `examples` are still from files.
    """
    editor = _ExampleEditor(examples, schema)
    file_row_count = len(examples.ids)
    with feedback.open("rb") as lines:
        for item in map(orjson.loads, lines):
            record = _select_record(item, schema)
            if item.get("labels") is not None:
                labels = list(dict.fromkeys(label_resolver[label] for label in item["labels"])) or [NULL_LABEL_ID]
                editor.replace_document(item.get("id"), item[TEXT_KEY], record, labels)
            else:
                partial_labels = {label_resolver[label]: True for label in item.get("accepted") or ()}
                partial_labels |= {label_resolver[label]: False for label in item.get("rejected") or ()}
                editor.amend_document(item.get("id"), item[TEXT_KEY], record, partial_labels)
    has_labels = list(map(bool, examples.labels))
    examples.keep_rows(has_labels)
    partial_documents = [document for document in editor.partial_documents.values() if document.partial_labels]
    return partial_documents, sum(has_labels[:file_row_count])


def _select_record(item: dict[str, Any], schema: DocumentSchema) -> Record:
    """Return the text fields and feature values of the feedback `item`, whose `text` is always the joined text."""
    return schema.select_fields({key: value for key, value in item.items() if key not in (TEXT_KEY, *_LABEL_KEYS)})


class _ExampleEditor:
    """A replaced example stays in `examples` without labels, so that row indices remain valid."""

    def __init__(self, examples: LabelledExamples, schema: DocumentSchema) -> None:
        self.partial_documents: dict[tuple[int, _FeatureKey], PartiallyLabelledDocument] = {}
        self._examples = examples
        self._feature_columns = schema.feature_columns
        self._replacements = examples.replacements.setdefault("the feedback", [])
        self._rows_by_id: defaultdict[str | None, list[int]] = defaultdict(list)
        self._rows_by_text: defaultdict[int, list[int]] = defaultdict(list)
        for row, text_key in enumerate(hash_texts(examples.texts).tolist()):
            self._rows_by_id[examples.ids[row]].append(row)
            self._rows_by_text[text_key].append(row)
        self._rows_by_id.pop(None, None)

    def replace_document(self, document_id: str | None, text: str, record: Record, labels: list[str]) -> None:
        examples = self._examples
        text_key = int(hash_texts([text])[0])
        feature_key = self._compute_feature_key(record)
        self.partial_documents.pop((text_key, feature_key), None)
        replaced_rows = self._find_rows(document_id, text_key, feature_key)
        for row in replaced_rows:
            self._replacements.append((examples.texts[row], text))
            examples.labels[row] = []
        if examples.records is not None:
            if replaced_rows and examples.texts[replaced_rows[-1]] == text:  # Omitted fields are then unchanged.
                record = examples.records[replaced_rows[-1]] | record
            examples.records.append(record)

        new_row = len(examples.ids)
        examples.ids.append(document_id)
        examples.texts.append(text)
        examples.labels.append(labels)
        feature_key = self._get_feature_key(new_row)
        other_rows = [row for row in self._rows_by_text[text_key] if self._get_feature_key(row) != feature_key]
        self._rows_by_text[text_key] = [row for row in other_rows if examples.labels[row]] + [new_row]
        if document_id is not None:
            self._rows_by_id[document_id] = [new_row]

    def amend_document(
        self, document_id: str | None, text: str, record: Record, partial_labels: dict[str, bool]
    ) -> None:
        labels = self._examples.labels
        text_key = int(hash_texts([text])[0])
        feature_key = self._compute_feature_key(record)
        rows = [row for row in self._find_rows(document_id, text_key, feature_key) if labels[row]]
        for row in rows:
            amended = dict.fromkeys(labels[row], True) | partial_labels
            true_labels = [label for label, is_true in amended.items() if is_true]
            labels[row] = [label for label in true_labels if label != NULL_LABEL_ID] or true_labels
        if not any(labels[row] for row in rows):
            document = PartiallyLabelledDocument(text, record=record)
            self.partial_documents.setdefault((text_key, feature_key), document).partial_labels |= partial_labels

    def _find_rows(self, document_id: str | None, text_key: int, feature_key: _FeatureKey) -> list[int]:
        """Feedback without feature values matches by its text alone, unless those examples differ in theirs."""
        if self._rows_by_id.get(document_id):
            return self._rows_by_id[document_id]
        rows = self._rows_by_text[text_key]
        row_keys = list(map(self._get_feature_key, rows))
        if not any(feature_key) and len(set(row_keys)) == 1:
            return rows
        return [row for row, row_key in zip(rows, row_keys, strict=True) if row_key == feature_key]

    def _get_feature_key(self, row: int) -> _FeatureKey:
        records = self._examples.records
        return () if records is None else self._compute_feature_key(records[row])

    def _compute_feature_key(self, record: Record) -> _FeatureKey:
        values = (record.get(column, "") for column in self._feature_columns)
        cells = (value if isinstance(value, str) else orjson.dumps(value).decode() for value in values)
        return tuple("".join(cell.casefold().split()).removesuffix(".0") for cell in cells)
