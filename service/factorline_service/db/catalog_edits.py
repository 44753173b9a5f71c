"""Stored catalogue edits: for each id, the fields that were set. They apply to every version of the model."""

from collections.abc import Sequence
from typing import Any

import orjson
from sqlalchemy import Connection, bindparam, func, select

from factorline.errors import InputError
from factorline_service.db.change_counters import get_or_create_counters, update_counters
from factorline_service.db.database import Database
from factorline_service.db.tables import catalog_edits

MAX_EDITS = 100_000


class CatalogEditRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list_edits(self, model: str, after: int = 0) -> list[dict[str, Any]]:
        """Return the merged edit of each id that has changed since the model's `edit_count` was `after`."""
        query = select(catalog_edits.c.id, catalog_edits.c.fields).where(
            catalog_edits.c.model == model, catalog_edits.c.edit_number > after
        )
        with self._database.connect_reader() as connection:
            rows = connection.execute(query).all()
        return [{"id": entry_id, **orjson.loads(fields)} for entry_id, fields in sorted(map(tuple, rows))]

    def put_edits(self, model: str, entries: Sequence[dict[str, Any]]) -> None:
        """Merge the validated `entries` into the earlier edits. A field that is None reverts its edit."""
        is_of_model = catalog_edits.c.model == model
        with self._database.begin_write() as connection:
            edit_number = get_or_create_counters(connection, model).edit_count + 1
            fields_by_id = _pop_edits(connection, model, {entry["id"] for entry in entries})
            replaced_count = len(fields_by_id)
            for entry in entries:
                fields_by_id[entry["id"]] = fields_by_id.get(entry["id"], {}) | entry
            rows = [
                {"model": model, "id": entry_id, "fields": _serialize_fields(fields), "edit_number": edit_number}
                for entry_id, fields in fields_by_id.items()
            ]
            connection.execute(catalog_edits.insert(), rows)
            has_new_ids = len(rows) > replaced_count
            if has_new_ids and connection.execute(select(func.count()).where(is_of_model)).scalar_one() > MAX_EDITS:
                raise InputError(
                    f"A model can have edits for at most {MAX_EDITS:,} ids. "
                    "Bring larger changes in a label file or an item table, and retrain."
                )
            update_counters(connection, model, edit_count=edit_number)


def _pop_edits(connection: Connection, model: str, entry_ids: set[str]) -> dict[str, dict[str, Any]]:
    """Delete the stored edits of `entry_ids`, and return their fields by id."""
    is_of_model = catalog_edits.c.model == model
    query = select(catalog_edits.c.id, catalog_edits.c.fields).where(is_of_model, catalog_edits.c.id.in_(entry_ids))
    fields_by_id = {entry_id: orjson.loads(fields) for entry_id, fields in connection.execute(query)}
    if fields_by_id:
        statement = catalog_edits.delete().where(is_of_model, catalog_edits.c.id == bindparam("entry_id"))
        connection.execute(statement, [{"entry_id": entry_id} for entry_id in fields_by_id])
    return fields_by_id


def _serialize_fields(entry: dict[str, Any]) -> str:
    return orjson.dumps({name: value for name, value in entry.items() if name != "id" and value is not None}).decode()
