"""Work out the task from a file's columns."""

from factorline.errors import InputError
from factorline.io import columns, events, libfm
from factorline.io.table import Table
from factorline.settings import Settings
from factorline_training.tasks.registry import get_task


def list_expected_columns(settings: Settings) -> list[str]:
    return columns.list_document_column_names(settings) + events.list_event_column_names(settings)


def choose_task(table: Table, settings: Settings, roles: set[str]) -> str:
    """`roles` are those of the side tables that were given."""
    task = settings.task or _infer_task(table, settings, roles)
    unused_roles = sorted(roles - get_task(task).side_table_roles)
    if unused_roles:
        raise InputError(f"The {task} task has no use for --{unused_roles[0]}. Leave it out, or choose another --task.")
    return task


def _infer_task(table: Table, settings: Settings, roles: set[str]) -> str:
    if settings.target:
        return "recommend" if not settings.model and _is_event_log(table, settings) else "predict"
    if table.columns == libfm.COLUMNS:
        return "predict"
    if "labels" in roles or settings.labels_column or table.find_column("labels"):
        return "label"
    if roles - {"vectors"} or settings.user_column or settings.item_column or events.has_pairs(table, settings):
        return "recommend"
    if _is_incomplete_log(table, settings):
        raise events.create_missing_id_error(table, settings)
    return "label"


def _is_incomplete_log(table: Table, settings: Settings) -> bool:
    """Return whether `table` resembles a log, or a matrix of users by items, more than labelled documents."""
    if settings.text_columns or table.find_column("text"):
        return False
    event_roles = {role for role, name in events.find_event_columns(table, settings).items() if name}
    try:
        columns.find_document_columns(table, settings)
    except InputError:
        is_log = "user" in event_roles or ("item" in event_roles and len(event_roles) > 1)
        return is_log or events.is_wide_matrix(table)
    return {"user", "quantity"} <= event_roles or {"item", "quantity"} <= event_roles


def _is_event_log(table: Table, settings: Settings) -> bool:
    """Whether the table holds nothing that the recommend task would leave unused."""
    if not events.has_pairs(table, settings):
        return False
    used_columns = [events.find_column(table, settings, role) for role in events.EVENT_COLUMN_NAMES]
    used_columns += columns.find_columns(table, [settings.target or "", *events.AMOUNT_NAMES])
    return set(table.columns) <= set(used_columns)
