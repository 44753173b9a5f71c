"""Apply catalogue edits to a recommender's overlay."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import vstack

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray, normalize_vectors
from factorline.errors import InputError
from factorline.retrieval.splice import IndexRemapper, Splice
from factorline.schema.record import Schema
from factorline.tasks.recommend.cold_items import ColdItems, ItemContent
from factorline.tasks.recommend.entities import EntityStore, resolve_id
from factorline.tasks.recommend.entries import compute_fingerprint
from factorline.tasks.recommend.filters import EditedColumn, FilterIndex, build_filter_index
from factorline.tasks.recommend.segment import ItemOverlay, ItemSegment

Cells = dict[str, Any]


class CatalogEditor:
    """Builds the overlays of one version, each from the previous one."""

    def __init__(self, entities: EntityStore) -> None:
        """`entities` is the version's store, without edits."""
        self._entities = entities
        self._scorer = entities.scorer

    def apply_edits(self, overlay: ItemOverlay, edits: Iterable[Mapping[str, Any]], lenient: bool) -> ItemOverlay:
        """Return `overlay` with `edits`, each replacing the earlier edit of its id. Only `edits` are encoded.

        With `lenient`, invalid fields are dropped instead of rejected.
        """
        entries = self._parse_entries(edits, lenient)
        cells_by_id = self._select_new_cells(entries)
        hidden_ids = [id for id, entry in entries.items() if entry.get("hidden")]
        stale_ids = [id for id in cells_by_id if id in self._entities.items and not self._is_warm(id)]
        overlay, remap_indices = overlay.apply_edits(entries, hidden_ids, stale_ids)

        id_map = overlay.id_map
        edited_items = id_map.get_indices(entries)
        sorted_ids = sorted(cells_by_id, key=id_map.__getitem__)
        cold_ids = [id for id in sorted_ids if not self._is_warm(id)]
        new_items = self._scorer.encode_cold_items([self._encode_item(id_map[id], cells_by_id[id]) for id in cold_ids])
        splice = Splice(overlay.segment_indices, edited_items, id_map.get_indices(cold_ids))
        previous = overlay.segment or ItemSegment(None, {})
        cells_by_item = {id_map[id]: cells_by_id[id] for id in sorted_ids}
        segment = ItemSegment(
            _splice_cold_items(splice, previous.cold_items, new_items),
            self._update_columns(previous.edited_columns, remap_indices, edited_items, cells_by_item),
        )
        return replace(overlay, segment=segment, segment_indices=splice.keys)

    @cached_property
    def _trained_fingerprints(self) -> set[str]:
        return set(self._entities.names.edit_fingerprints)

    def _is_warm(self, item_id: str) -> bool:
        item = self._entities.items.get(item_id)
        return item is not None and bool(self._scorer.weights.warm_mask[item])

    def _parse_entries(self, edits: Iterable[Mapping[str, Any]], lenient: bool) -> dict[str, dict[str, Any]]:
        entries = {}
        for edit in edits:
            entry = self._entities.entry_schema.normalize_entry(edit, lenient)
            item_id = entry.get("id")
            if not isinstance(item_id, str) or not item_id.strip():
                raise InputError("Every entry needs an `id`, which is a string.")
            entry["id"] = resolve_id(item_id.strip(), self._entities.items)
            entries[entry["id"]] = {name: value for name, value in entry.items() if value is not None}
        return entries

    def _select_new_cells(self, entries: dict[str, dict[str, Any]]) -> dict[str, Cells]:
        """Return, by id, the cells of added items and the cells that the version was not trained with."""
        cells_by_id = {}
        for item_id, entry in entries.items():
            cells = self._entities.entry_schema.select_cells(entry)
            is_added = item_id not in self._entities.items
            if is_added or (cells and compute_fingerprint(item_id, cells) not in self._trained_fingerprints):
                cells_by_id[item_id] = cells
        return cells_by_id

    def _encode_item(self, item: int, cells: Cells) -> ItemContent:
        """An item of the version keeps the features of the columns that `cells` lacks.

        A word's feature does not record its column, so the old words stay unless `cells` has every text column.
        """
        new_content = self._entities.encode_item(cells)
        if item >= self._scorer.index.size:
            return new_content
        attributes = self._entities.item_attributes
        old_content = self._scorer.get_item_content(item)
        text_columns = set(attributes.schema.list_columns("text"))
        replaces_texts = text_columns <= cells.keys()
        is_retained = np.array(
            [not set(featurizer.input_columns) <= cells.keys() for featurizer in attributes.featurizers], dtype=bool
        )
        retained_mask = is_retained[attributes.find_featurizers(old_content.features)]
        features = np.union1d(old_content.features[retained_mask], new_content.features)
        embedding = new_content.text_embedding
        old_embedding = old_content.text_embedding
        if not replaces_texts and old_embedding is not None:
            embedding = old_embedding if embedding is None else normalize_vectors(old_embedding + embedding)
        return ItemContent(features, normalize_vectors(attributes.feature_weights[features]), embedding)

    def _update_columns(
        self,
        old_columns: dict[str, EditedColumn],
        remap_indices: IndexRemapper,
        edited_items: IntArray,
        cells_by_item: dict[int, Cells],
    ) -> dict[str, EditedColumn]:
        """Return `old_columns` with the values of `edited_items` replaced by `cells_by_item`, whose keys are sorted."""
        edited_columns = {}
        for name, schema_entry in self._entities.item_attributes.schema.columns.items():
            values = {item: cells[name] for item, cells in cells_by_item.items() if name in cells}
            old_column = old_columns.get(name)
            old_items = remap_indices(old_column.items) if old_column else EMPTY_INDICES
            splice = Splice(old_items, edited_items, np.fromiter(values, np.int64))
            if not len(splice.keys):
                continue
            column_schema = Schema({name: schema_entry})
            indexes = [old_column.filters] if old_column else []
            if values:
                column = {name: list(values.values())}
                indexes.append(build_filter_index(column_schema, column, range(len(values)), len(values)))
            edited_columns[name] = EditedColumn(splice.keys, column_schema, _splice_filters(splice, indexes))
        return edited_columns


def _splice_cold_items(splice: Splice, old: ColdItems | None, new: ColdItems) -> ColdItems | None:
    if not len(splice.keys):
        return None
    if not old:
        return new
    embeddings = None
    template = new.text_embeddings if old.text_embeddings is None else old.text_embeddings
    if template is not None:
        embeddings = splice.apply_to_array(_fill_embeddings(old, template), _fill_embeddings(new, template))
    features = vstack((old.features, new.features), format="csr")[splice.order]
    contents = splice.apply_to_list(old.contents, new.contents)
    return ColdItems(contents, features, splice.apply_to_array(old.vectors, new.vectors), embeddings)


def _fill_embeddings(items: ColdItems, template: FloatArray) -> FloatArray:
    """Return the text embeddings of `items`, or zeros with the width and type of `template` if they have none."""
    if items.text_embeddings is not None:
        return items.text_embeddings
    return np.zeros((len(items.contents), template.shape[1]), dtype=template.dtype)


def _splice_filters(splice: Splice, indexes: list[FilterIndex]) -> FilterIndex:
    """`indexes` has the index of the old rows and that of the new rows, each only if there are such rows."""
    first_row_count = indexes[0].numbers.shape[1]
    source_rows = np.concatenate([index.items + first_row_count * number for number, index in enumerate(indexes)])
    rows = splice.compute_new_indices()[source_rows]
    keys = np.concatenate([index.keys for index in indexes])[rows >= 0]
    order = keys.argsort(kind="stable")  # A stable sort merges the two sorted runs in one pass.
    numbers = np.hstack([index.numbers for index in indexes])[:, splice.order]
    return FilterIndex(keys[order], rows[rows >= 0][order], numbers)
