"""The labels that exist before examples are read: the label file's, the active version's and the catalogue edits'."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from factorline.io.examples import LabelledExamples
from factorline.io.labels import LabelIdResolver, normalize_label_id
from factorline.schema.label_entry import NULL_LABEL_ID, LabelEntry
from factorline.tasks.label.label_list import apply_edit, merge_entry_fields
from factorline.tasks.label.labeller import Labeller

Edit = Mapping[str, Any]


def resolve_known_labels(
    file_entries: Sequence[LabelEntry], active: Labeller | None, edits: Sequence[Edit]
) -> tuple[LabelIdResolver, list[Edit]]:
    """Return the lookup for labels in examples and feedback, and `edits` with their ids in that lookup's spelling."""
    active_ids = _select_active_ids(active, edits) if active else []
    exact_ids = {entry.id for entry in file_entries}
    ids_by_key = {normalize_label_id(entry.id): entry.id for entry in reversed(file_entries)}
    existing: dict[str, LabelEntry] = {}
    for label_id in active_ids:
        existing[label_id] = LabelEntry(label_id, label_id)
        if ids_by_key.setdefault(normalize_label_id(label_id), label_id) in existing:
            exact_ids.add(label_id)

    resolved_edits: dict[str, Edit] = {}
    for edit in edits:
        label_id = edit["id"]
        if label_id not in exact_ids:
            label_id = ids_by_key.setdefault(normalize_label_id(label_id), label_id)
        resolved_edits[label_id] = {**resolved_edits.get(label_id, {}), **edit, "id": label_id}
        existing[label_id] = merge_entry_fields(None, resolved_edits[label_id])
    return LabelIdResolver(file_entries, list(existing.values())), list(resolved_edits.values())


def _select_active_ids(active: Labeller, edits: Sequence[Edit]) -> list[str]:
    """Return one id for each label of `active`. Of ids that differ only in letter case, the most used is kept.

    All such ids are kept if one has an edit: merging a hidden duplicate would hide the label that it duplicates.
    """
    edited_keys = {normalize_label_id(edit["id"]) for edit in edits}
    seen_keys: set[str] = set()
    selected_ids = []
    for index in np.argsort(-active.labels.counts, kind="stable").tolist():
        label_id = active.labels.ids[index]
        key = normalize_label_id(label_id)
        if label_id != NULL_LABEL_ID and (key not in seen_keys or key in edited_keys):
            selected_ids.append(label_id)
        seen_keys.add(key)
    return selected_ids


def apply_edits(
    file_entries: Sequence[LabelEntry], edits: Sequence[Edit], examples: LabelledExamples
) -> dict[str, LabelEntry]:
    """Return the entries of the label file and of `edits`, by id."""
    entries = {entry.id: entry for entry in file_entries}
    used_ids = set(chain.from_iterable(examples.labels)) if edits else set()
    for edit in edits:
        label_id = edit["id"]
        original = entries.get(label_id) or (LabelEntry(label_id, label_id) if label_id in used_ids else None)
        entries[label_id] = apply_edit(original, edit)
    return entries
