"""How files will be read, by the readers that training uses and with no fitting: `factorline inspect`."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, cast

from factorline.errors import InputError
from factorline.io import columns, events, label_file, side_table
from factorline.io.table import Source, Table, open_table
from factorline.settings import Settings
from factorline_training.context import JobInputs, TrainingContext
from factorline_training.progress import ProgressReporter
from factorline_training.tasks import detection
from factorline_training.tasks.registry import get_task

_SAMPLE_ROW_COUNT = 5
_MAX_CELL_CHARACTERS = 200
_MAX_COLUMNS = 200


def inspect_sources(data: Sequence[Source], side_sources: dict[str, Source], settings: Settings) -> dict[str, Any]:
    """Return `{task, files, counts, notes}`. What training would refuse while it reads raises the same error here.

    Args:
        data: The files of examples, oldest first. A label file alone is recognised too.
        side_sources: The side tables by role.
        settings: The settings that a training would be given.
    """
    progress = ProgressReporter(None)
    with ExitStack() as resources:

        def open_source(source: Source, expected_columns: list[str], role: str | None = None) -> Table:
            return resources.enter_context(open_table(source, settings, expected_columns, role))

        tables = [open_source(source, detection.list_expected_columns(settings)) for source in data]
        side_tables: dict[str, Table] = {}
        if len(tables) == 1 and not side_sources and label_file.is_vocabulary(tables[0]):
            side_tables["labels"] = tables.pop()
        if not tables and "labels" not in (*side_tables, *side_sources):
            raise InputError("There is nothing to inspect: pass a file of examples or a label file.")
        task_name = detection.choose_task(tables[-1], settings, set(side_sources)) if tables else "label"
        if "labels" in side_sources:
            side_tables["labels"] = open_source(side_sources["labels"], label_file.CATALOG_HEADER_NAMES, "labels")

        id_roles: dict[Table, dict[str, str]] = {}
        for entity in ("item", "user"):
            role = f"{entity}s"
            if tables and role in side_sources:
                event_column = events.find_column(tables[-1], settings, entity)
                id_names = side_table.list_id_column_names(entity, settings, event_column)
                table = open_source(side_sources[role], id_names, role)
                side_tables[role] = table
                id_roles[table] = dict.fromkeys(columns.find_columns(table, id_names)[:1], entity)

        context = TrainingContext(tables, dict(side_tables), settings, cast(Any, None), progress, None, JobInputs())
        summary = get_task(task_name).inspect_data(tables, side_tables, context)
        files = []
        for role, table in [*(("data", table) for table in tables), *side_tables.items()]:
            column_roles = summary.column_roles.get(table, {}) | id_roles.get(table, {})
            files.append(_describe_file(table, role, column_roles))
    return {"task": task_name, "files": files, "counts": summary.counts, "notes": progress.notices}


def inspect_paths(data: list[str], side_tables: dict[str, str], settings: dict[str, Any]) -> dict[str, Any]:
    """`inspect_sources` with JSON arguments, as the service calls it in a child process."""
    return inspect_sources(data, dict(side_tables), Settings.from_values(**settings))


def _describe_file(table: Table, role: str, column_roles: dict[str, str]) -> dict[str, Any]:
    names = [name for name in dict.fromkeys(table.columns) if name][:_MAX_COLUMNS]
    first_batch = next(table.read_batches(names, _SAMPLE_ROW_COUNT), [])
    sample = [
        {name: cell and cell[:_MAX_CELL_CHARACTERS] for name, cell in zip(names, row, strict=True)}
        for row in zip(*first_batch, strict=True)
    ]
    return {
        "name": table.name,
        "role": role,
        "format": table.format,
        "rows": table.row_count,
        "columns": [{"name": name, "role": column_roles.get(name, "unused")} for name in names],
        "sample": sample,
    }
