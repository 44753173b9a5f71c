"""Select the columns that a table's model uses, divide them into groups, and give each group its encoder."""

from dataclasses import dataclass

from factorline.errors import InputError
from factorline.io.scan import quote_values
from factorline.settings import Settings
from factorline_training.context import TrainingContext
from factorline_training.presets import ModelPreset, check_encoder_groups
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.design import resolve_column


@dataclass(frozen=True)
class ColumnGroups:
    columns: dict[str, list[str]]
    """The columns of each group."""
    encoders: dict[str, str]
    """The encoder of each group, in the same order."""
    cnn_columns: set[str]
    """The text columns in groups whose encoder is `cnn`."""

    @property
    def group_indices(self) -> dict[str, int]:
        """For each column, the index of its group."""
        return {column: index for index, columns in enumerate(self.columns.values()) for column in columns}


def select_column_types(column_types: dict[str, str], preset: ModelPreset, data: TableDataset) -> dict[str, str]:
    """Return `column_types` with `ignore` for each column that `preset` does not use."""
    if preset.only_types:
        if len(data.key_columns) < 2:
            raise InputError(
                f"The model {preset.name} needs users and items. Name them with --user-column and --item-column."
            )
        column_types = {
            column: column_type if column in data.key_columns.values() or column_type in preset.only_types else "ignore"
            for column, column_type in column_types.items()
        }
    if preset.cnn and "text" not in column_types.values():
        raise InputError(f"The model {preset.name} needs a column of text. Name it with --text-column.")
    if set(column_types.values()) <= {"ignore"}:
        raise InputError(
            f"There is no column to predict {data.target!r} from. "
            "Those with one value, or with another id in every row, are left out."
        )
    return column_types


def choose_groups(column_types: dict[str, str], preset: ModelPreset, context: TrainingContext) -> ColumnGroups:
    """Return the groups of the used columns. Raises `InputError` for a setting that no group would use."""
    settings = context.settings
    group_columns = _assign_columns(column_types, settings)
    check_encoder_groups(settings, group_columns)
    encoders = {
        group: preset.choose_encoder([column_types[column] for column in columns])
        for group, columns in group_columns.items()
    }
    encoders |= settings.encoders or {}
    cnn_columns: set[str] = set()
    for group, encoder in encoders.items():
        if encoder != "cnn":
            continue
        text_columns = {column for column in group_columns[group] if column_types[column] == "text"}
        if not text_columns:
            raise InputError(f"The encoder cnn reads text, and the group {group!r} has none. See --text-column.")
        cnn_columns |= text_columns
    if not cnn_columns and (settings.filters or "vectors" in context.side_tables):
        raise InputError(
            f"{'The setting filters is' if settings.filters else 'Word vectors are'} for the text CNN, "
            "which no group uses. Choose the model deep-in-cnn, or leave that out."
        )
    return ColumnGroups(group_columns, encoders, cnn_columns)


def _assign_columns(column_types: dict[str, str], settings: Settings) -> dict[str, list[str]]:
    """Return the groups of the setting `groups`, and then one group for each other used column."""
    used_columns = [column for column, column_type in column_types.items() if column_type != "ignore"]
    groups = {
        group: [resolve_column(column, used_columns, "groups") for column in columns]
        for group, columns in (settings.groups or {}).items()
    }
    grouped_columns = [column for columns in groups.values() for column in columns]
    duplicates = [
        column
        for column in used_columns
        if grouped_columns.count(column) > 1 or (column in groups and column not in grouped_columns)
    ]
    if duplicates:
        raise InputError(
            f"The setting groups has {quote_values(duplicates)} twice. A column is in one group, or is one itself."
        )
    single_column_groups = {column: [column] for column in used_columns if column not in grouped_columns}
    return {group: columns for group, columns in groups.items() if columns} | single_column_groups
