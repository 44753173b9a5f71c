"""Bring the catalogue's edits into the item table, and take from it what a version keeps for people to read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson

from factorline.io.side_table import SideTable
from factorline.schema.values import format_cell
from factorline.tasks.recommend.entries import (
    Columns,
    EntrySchema,
    ItemNames,
    compute_fingerprint,
    find_description_column,
    find_name_column,
)
from factorline.tasks.recommend.item_embeddings import join_item_text


def apply_catalog_edits(
    table: SideTable, kinds: Columns, edits: Sequence[Mapping[str, Any]]
) -> tuple[SideTable, list[str]]:
    """Also the fingerprints of the edits that were applied. Hiding is left to serving, so that it can be undone."""
    if not edits:
        return table, []
    spelling, learned = EntrySchema(kinds), []
    rows = {id: row for row, id in enumerate(table.ids)}
    columns = {name: list(column) for name, column in table.columns.items()}
    for edit in edits:
        if cells := spelling.select_cells(spelling.normalize_entry(edit, lenient=True)):
            item_id = format_cell(edit["id"])
            if item_id not in rows:
                rows[item_id] = len(rows)
                for column in columns.values():
                    column.append(None)
            for name, value in cells.items():
                columns[name][rows[item_id]] = _format_cell(value, kinds[name].decimal_mark)
            learned.append(compute_fingerprint(item_id, cells))
    return replace(table, ids=list(rows), columns=columns), learned


def _format_cell(value: Any, decimal_mark: str) -> str:
    if isinstance(value, list | dict):
        return orjson.dumps(value).decode()
    return str(value).replace(".", ",") if isinstance(value, float) and decimal_mark == "," else str(value)


def collect_item_names(table: SideTable, kinds: Columns, ids: list[str], learned: list[str]) -> ItemNames:
    if not (column := find_name_column(kinds) or find_description_column(kinds)):
        return ItemNames.from_names([], learned)
    names = dict(zip(table.ids, table.columns[column], strict=True))
    return ItemNames.from_names((names.get(id) or "" for id in ids), learned)


def collect_item_texts(table: SideTable, kinds: Columns, ids: list[str]) -> list[str]:
    texts = {
        id: join_item_text(kinds, {name: table.columns[name][row] for name in kinds})
        for row, id in enumerate(table.ids)
    }
    return [texts.get(id, "") for id in ids]
