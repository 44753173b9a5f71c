"""Search a model's catalogue."""

from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from operator import contains
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import BaseModel, Field

from factorline.arrays import BoolArray, IntArray
from factorline.errors import InputError
from factorline.retrieval.splice import Splice
from factorline_service.feedback.task_behaviors import TASK_BEHAVIORS


class CatalogQuery(BaseModel):
    q: str = Field("", max_length=1000, description="Part of an id, a name or a synonym, in any letter case.")
    id: list[str] = Field([], max_length=1000, description="Only these ids.")
    limit: int = Field(100, ge=1, le=10_000)
    offset: int = Field(0, ge=0)


class _SearchIndex(NamedTuple):
    ids: list[str]
    texts: list[str]
    """Each entry's id, name and synonyms in lower case, with a line break before and after each."""
    is_hidden: BoolArray


_search_indexes: WeakKeyDictionary[Any, _SearchIndex] = WeakKeyDictionary()
"""The index of each loaded model that has been searched."""


def search_catalog(name: str, model: Any, query: CatalogQuery, *, hidden: bool) -> dict[str, Any]:
    """Return a page of the matching entries: exact matches, then prefix matches, then the others.

    Hidden entries are included only if `hidden` is true.
    """
    require_catalog(name, model)
    if query.id:
        index = _build_search_index(model.entries(dict.fromkeys(query.id)))
    else:
        index = _search_indexes.get(model) or _search_indexes.setdefault(model, _build_search_index(model.entries()))
    matches = _rank_matches(index.texts, query.q.strip().casefold())
    if not hidden:
        matches = matches[~index.is_hidden[matches]]
    page_ids = [index.ids[match] for match in matches[query.offset : query.offset + query.limit].tolist()]
    return {"total": len(matches), "entries": list(model.entries(page_ids))}


def update_search_index(old_model: Any, new_model: Any, edited_ids: Sequence[str]) -> None:
    """Derive the index of `new_model`, which differs from `old_model` only in `edited_ids`, without a full rebuild."""
    old_index = _search_indexes.get(old_model)
    if new_model is old_model or old_index is None:
        return
    behavior = TASK_BEHAVIORS[new_model.task]
    old_indices = behavior.get_entry_indices(old_model)
    if len(old_index.ids) != len(old_indices):  # The model has an unlisted null label. The next search rebuilds.
        return
    new_indices = behavior.get_entry_indices(new_model)
    resolved_ids = {behavior.resolve_id(new_model, entry_id).strip() for entry_id in edited_ids}
    changes = _build_search_index(new_model.entries(sorted(resolved_ids, key=new_indices.__getitem__)))
    changed_indices = np.array([new_indices[entry_id] for entry_id in changes.ids], dtype=np.int64)
    added_indices = [new_indices[entry_id] for entry_id in changes.ids if entry_id not in old_indices]
    existing_indices = np.delete(np.arange(len(new_indices)), added_indices)
    splice = Splice(existing_indices, changed_indices, changed_indices)
    _search_indexes[new_model] = _SearchIndex(
        splice.apply_to_list(old_index.ids, changes.ids),
        splice.apply_to_list(old_index.texts, changes.texts),
        splice.apply_to_array(old_index.is_hidden, changes.is_hidden),
    )


def require_catalog(name: str, model: Any) -> None:
    if not TASK_BEHAVIORS[model.task].has_catalog:
        raise InputError(f"The model {name!r} scores the rows of a table, so it has no catalogue of labels or items.")


def _build_search_index(entries: Iterable[dict[str, Any]]) -> _SearchIndex:
    ids = []
    texts = []
    is_hidden = []
    for entry in entries:
        ids.append(entry["id"])
        texts.append("\n".join(("", entry["id"], entry["name"], *entry.get("synonyms", ()), "")).casefold())
        is_hidden.append(entry["hidden"])
    return _SearchIndex(ids, texts, np.array(is_hidden, dtype=bool))


def _rank_matches(texts: list[str], term: str) -> IntArray:
    """Return the indices of the `texts` that contain `term`, best first.

    Each pattern is tested only on the texts that matched the weaker pattern before it.
    """
    indices = np.arange(len(texts))
    if not term:
        return indices
    eliminated_indices = []
    for pattern in (term, f"\n{term}", f"\n{term}\n"):
        match_bytes = bytes(map(contains, texts, repeat(pattern)))
        is_match = np.frombuffer(match_bytes, dtype=bool)
        eliminated_indices.append(indices[~is_match])
        indices = indices[is_match]
        texts = list(compress(texts, match_bytes))
    _, substring_matches, prefix_matches = eliminated_indices
    return np.concatenate([indices, prefix_matches, substring_matches])
