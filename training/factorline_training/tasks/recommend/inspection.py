"""What the recommend task reads from its files, for `factorline inspect`."""

from factorline.io import events
from factorline.io.table import Table
from factorline_training.context import TrainingContext
from factorline_training.tasks.base import DataSummary
from factorline_training.tasks.recommend.dataset import read_dataset


def inspect_data(tables: list[Table], side_tables: dict[str, Table], context: TrainingContext) -> DataSummary:
    roles: dict[Table, dict[str, str]] = {}
    data = read_dataset(context)
    for table in tables:
        roles[table] = {
            column: role for role, column in events.find_event_columns(table, context.settings).items() if column
        }
    for role, side in (("items", data.items), ("users", data.users)):
        if role in side_tables:
            roles[side_tables[role]] = {name: column.type for name, column in side.attributes.schema.columns.items()}
    return DataSummary(
        {
            "rows": sum(table.row_count for table in tables),
            "users": len(data.users.ids),
            "items": len(data.items.ids),
            "pairs": len(data.pairs.users),
        },
        roles,
    )
