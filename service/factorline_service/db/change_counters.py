"""Per-model counters, from which a worker learns in a single query whether it has changes to apply."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select

from factorline_service.db.database import Database
from factorline_service.db.models import require_model
from factorline_service.db.tables import change_counters, models


class ChangeCounters(NamedTuple):
    """Counters that never decrease while the model exists."""

    feedback_position: int = 0
    """The position of the latest feedback."""
    withdrawal_count: int = 0
    edit_count: int = 0
    deletion_count: int = 0
    compacted_deletion_count: int = 0
    """The number of deletions whose data is no longer anywhere in the database file."""
    rewrite_count: int = 0
    """The number of times that a deletion has changed a version directory."""


class ModelState(NamedTuple):
    active_number: int
    counters: ChangeCounters


_COUNTER_COLUMNS = [change_counters.c[name] for name in ChangeCounters._fields]
_MODEL_STATES_QUERY = (
    select(models.c.name, models.c.active)
    .add_columns(*(func.coalesce(column, 0) for column in _COUNTER_COLUMNS))
    .outerjoin(change_counters, change_counters.c.model == models.c.name)
)


def read_model_states(database: Database) -> dict[str, ModelState]:
    """Return the active version and the counters of every model, by name."""
    with database.connect_reader() as connection:
        rows = connection.execute(_MODEL_STATES_QUERY)
        return {name: ModelState(active_number, ChangeCounters(*values)) for name, active_number, *values in rows}


def read_counters(database: Database, model: str) -> ChangeCounters:
    with database.connect_reader() as connection:
        return _find_counters(connection, model) or ChangeCounters()


def get_or_create_counters(connection: Connection, model: str) -> ChangeCounters:
    """Return the counters of `model` at the start of a change. Call `update_counters` in the same transaction."""
    counters = _find_counters(connection, model)
    if counters is None:
        require_model(connection, model)
        counters = ChangeCounters()
        connection.execute(change_counters.insert().values(model=model, **counters._asdict()))
    return counters


def update_counters(connection: Connection, model: str, **values: int) -> None:
    connection.execute(change_counters.update().where(change_counters.c.model == model).values(**values))


def _find_counters(connection: Connection, model: str) -> ChangeCounters | None:
    row = connection.execute(select(*_COUNTER_COLUMNS).where(change_counters.c.model == model)).first()
    return ChangeCounters(*row) if row else None
