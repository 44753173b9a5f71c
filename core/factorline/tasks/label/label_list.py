"""The labels of a version, and how a live edit changes a label's entry."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from factorline.arrays import IntArray
from factorline.errors import InputError
from factorline.features.text.names import list_label_names
from factorline.retrieval.overlay import CatalogOverlay
from factorline.retrieval.splice import IndexRemapper, Splice
from factorline.schema.label_entry import LabelEntry

_FIELD_TYPES: dict[str, Any] = {
    "id": str,
    "name": str,
    "description": str,
    "notation": str,
    "synonyms": list | tuple,
    "hidden": bool,
}


@dataclass(frozen=True)
class LabelList:
    """The labels, in the order of the index."""

    ids: list[str]
    names: list[str]
    counts: IntArray
    """The number of training documents of each label."""
    hidden: list[int] = field(default_factory=list)
    """The indices of the labels that are never returned."""


def apply_label_edits(
    labels: LabelList,
    overlay: CatalogOverlay[LabelEntry, Any],
    remap_indices: IndexRemapper,
    entries: Mapping[str, LabelEntry],
) -> LabelList:
    """Return `labels` with `entries`. `overlay` and `remap_indices` are what `CatalogOverlay.apply_edits` returned."""
    edited_ids = sorted(entries, key=overlay.id_map.__getitem__)
    edited_indices = overlay.id_map.get_indices(edited_ids)
    splice = Splice(remap_indices(np.arange(len(labels.ids))), edited_indices, edited_indices)
    return LabelList(
        splice.apply_to_list(labels.ids, edited_ids),
        splice.apply_to_list(labels.names, [entries[id].name for id in edited_ids]),
        np.pad(labels.counts, (0, overlay.size - len(labels.ids))),
        overlay.hidden.tolist(),
    )


def has_removed_name(entry: LabelEntry, original: LabelEntry | None) -> bool:
    """Return whether `original` has a name or a synonym that `entry` lacks."""
    return original is not None and not {original.name, *original.synonyms} <= {entry.name, *entry.synonyms}


def get_segment_entry(entry: LabelEntry, original: LabelEntry | None) -> LabelEntry | None:
    """Return the fields of an edited label that the segment scores it by, or None if its names are unchanged."""
    if original is None:
        return LabelEntry(entry.id, entry.name, entry.synonyms, entry.description)
    if (entry.name, entry.synonyms) == (original.name, tuple(original.synonyms)):
        return None
    if has_removed_name(entry, original):
        return LabelEntry(
            entry.id, entry.name, entry.synonyms, original.description, translations=original.translations
        )
    # The version's index still matches the original name.
    return LabelEntry(entry.id, entry.name, tuple(synonym for synonym in entry.synonyms if synonym != original.name))


def add_old_name_as_synonym(entry: LabelEntry, original: LabelEntry | None) -> LabelEntry:
    """Keep the name of `original` as a synonym of `entry`, since files and texts still use it. A code is dropped."""
    if not original or original.name in (entry.name, *entry.synonyms):
        return entry
    if not list_label_names([LabelEntry(original.id, original.name)])[0]:
        return entry
    return replace(entry, synonyms=(*entry.synonyms, original.name))


def apply_edit(original: LabelEntry | None, edit: Mapping[str, Any]) -> LabelEntry:
    """Return the edited entry. A replaced name becomes a synonym, unless `edit` gives the whole list of `synonyms`."""
    entry = merge_entry_fields(original, edit)
    return add_old_name_as_synonym(entry, original) if edit.get("synonyms") is None else entry


def merge_entry_fields(original: LabelEntry | None, edit: Mapping[str, Any]) -> LabelEntry:
    """Validate `edit`, and return `original` with the fields that it sets. A new label's default name is its id."""
    fields = {key: value for key, value in edit.items() if value is not None}
    subject = f"The catalog entry {str(edit.get('id'))[:200]!r}"
    for key, value in fields.items():
        if key not in _FIELD_TYPES:
            raise InputError(f"{subject} has the field {key[:200]!r}. A label has: {', '.join(_FIELD_TYPES)}.")
        if not _has_field_type(key, value):
            raise InputError(
                f"{subject} has a bad {key}: hidden is true or false, synonyms a list of texts, the rest text."
            )
    if not fields.get("id", "").strip() or not fields.get("name", "name").strip():
        raise InputError(f"{subject} has an empty id or name.")
    entry = replace(original or LabelEntry(fields["id"], fields["id"]), **fields)
    return replace(entry, synonyms=tuple(entry.synonyms))


def _has_field_type(key: str, value: Any) -> bool:
    if not isinstance(value, _FIELD_TYPES[key]):
        return False
    return key != "synonyms" or all(isinstance(synonym, str) for synonym in value)
