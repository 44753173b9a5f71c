"""Copy the database tables to and from an archive, as JSON Lines that both SQLite and PostgreSQL can load."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Table, func, select, text

from factorline.errors import InputError
from factorline_service.db.tables import change_counters, feedback, identity, metadata
from factorline_service.lifecycle.archive import ArchiveReader, ArchiveWriter

_BATCH_SIZE = 1000


def list_copied_tables() -> list[Table]:
    """Return every table but `identity`: a restored home is another home, and does not own the original's storage."""
    return [table for table in metadata.sorted_tables if table is not identity]


def dump_tables(connection: Connection, writer: ArchiveWriter) -> dict[str, int]:
    """Write every row under the stored column names, and return the number of rows in each table."""
    row_counts = {}
    for table in list_copied_tables():
        row_counts[table.name] = 0
        column_names = [column.name for column in table.c]
        query = select(table).order_by(*table.primary_key).execution_options(yield_per=_BATCH_SIZE)
        with writer.open_member(_get_member_name(table)) as member:
            for batch in connection.execute(query).partitions():
                lines = [json.dumps(dict(zip(column_names, row, strict=True))) + "\n" for row in batch]
                member.write("".join(lines).encode())
                row_counts[table.name] += len(batch)
    return row_counts


def read_table_rows(reader: ArchiveReader, table: Table) -> Iterator[dict[str, Any]]:
    """Yield the archived rows of `table`, by the columns' keys."""
    keys_by_name = {column.name: column.key for column in table.c}
    with reader.open_member(_get_member_name(table)) as lines:
        for line in lines:
            try:
                row = dict(json.loads(line))
            except (ValueError, TypeError):
                raise reader.create_damage_error(f"{_get_member_name(table)} is unreadable") from None
            if not row.keys() <= keys_by_name.keys():
                raise _create_newer_release_error(reader)
            yield {keys_by_name[name]: value for name, value in row.items()}


def load_tables(connection: Connection, reader: ArchiveReader, table_names: list[str]) -> None:
    """Replace all rows. Tables and columns that an older backup lacks get their defaults."""
    if not set(table_names) <= metadata.tables.keys():
        raise _create_newer_release_error(reader)
    for table in reversed(list_copied_tables()):
        connection.execute(table.delete())
    for table in list_copied_tables():
        rows = read_table_rows(reader, table) if table.name in table_names else iter(())
        while batch := list(islice(rows, _BATCH_SIZE)):
            connection.execute(table.insert(), batch)
    for table in list_copied_tables():
        _advance_sequence(connection, table)


def _advance_sequence(connection: Connection, table: Table) -> None:
    """Make new rows follow the loaded ones, and also withdrawn feedback, whose positions versions may have recorded."""
    column = table.autoincrement_column
    if column is None:
        return
    last_value = connection.scalar(
        select(func.max(change_counters.c.feedback_position if table is feedback else column))
    )
    if not last_value:
        return
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, column.name), last_value)))
    elif table is feedback:
        parameters = {"name": table.name, "last_value": last_value}
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), parameters)
        connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last_value)"), parameters)


def _create_newer_release_error(reader: ArchiveReader) -> InputError:
    return InputError(f"{reader.name} comes from a newer release. Upgrade Factorline.")


def _get_member_name(table: Table) -> str:
    return f"records/{table.name}.jsonl"
