"""Validate and store edits of a model's catalogue."""

from collections.abc import Sequence
from typing import Any

import orjson

from factorline.errors import InputError
from factorline_service.db.tables import MAX_ENTRY_ID_CHARACTERS
from factorline_service.feedback.catalog_search import require_catalog
from factorline_service.feedback.task_behaviors import TASK_BEHAVIORS, CatalogEdit
from factorline_service.home import Home

MAX_ENTRIES = 10_000
MAX_ENTRY_KB = 100


def put_entries(home: Home, name: str, model: Any, entries: Sequence[CatalogEdit]) -> None:
    """Store `entries` atomically. Raise InputError if the loaded `model` could not apply one of them."""
    require_catalog(name, model)
    if not 1 <= len(entries) <= MAX_ENTRIES:
        raise InputError(f"Send from 1 to {MAX_ENTRIES:,} entries at once.")
    behavior = TASK_BEHAVIORS[model.task]
    edits_by_id: dict[str, CatalogEdit] = {}
    added_ids: dict[str, str] = {}
    for number, entry in enumerate(entries, 1):
        try:
            edit = _validate_edit(behavior.normalize_edit(model, entry))
            edit = behavior.resolve_edit(model, edit, added_ids)
        except InputError as error:
            raise InputError(f"Entry {number}: {error} Nothing was stored.") from None
        edits_by_id[edit["id"]] = edits_by_id.get(edit["id"], {}) | edit
    home.catalog.put_edits(name, [behavior.complete_edit(model, edit) for edit in edits_by_id.values()])
    home.notify_change()


def _validate_edit(edit: CatalogEdit) -> CatalogEdit:
    """Check the id and the size of `edit`, and return it with the id as a stripped string."""
    raw_id = edit.get("id")
    entry_id = str(raw_id).strip() if isinstance(raw_id, str) or type(raw_id) is int else ""
    if not 0 < len(entry_id) <= MAX_ENTRY_ID_CHARACTERS or "\0" in entry_id:
        raise InputError(f"It needs an `id`: a string of up to {MAX_ENTRY_ID_CHARACTERS} characters, without NUL.")
    edit = edit | {"id": entry_id}
    try:
        byte_count = len(orjson.dumps(edit))
    except TypeError as error:
        raise InputError(f"It cannot be kept as JSON: {error}.") from None
    if byte_count > MAX_ENTRY_KB * 1000:
        raise InputError(f"It is over the limit of {MAX_ENTRY_KB} kB.")
    return edit
