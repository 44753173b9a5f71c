"""`factorline inspect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from factorline_cli import options
from factorline_cli.garbage_collection import reduce_garbage_collection

_EXAMPLE_CHARACTERS = 60


def inspect_files(
    context: Context,
    data: Annotated[
        list[Path] | None, Argument(metavar="FILE", help="Examples, as for train, or a vocabulary.")
    ] = None,
    labels: options.LabelFile = None,
    items: options.ItemTable = None,
    users: options.UserTable = None,
    as_json: Annotated[bool, Option("--json", help="Print everything as JSON, with the first rows.")] = False,
    task: options.Task = None,
    column_types: options.ColumnTypes = None,
    positive: options.Positive = None,
    id_column: options.IdColumn = None,
    text_columns: options.TextColumns = None,
    feature_columns: options.FeatureColumns = None,
    labels_column: options.LabelsColumn = None,
    label_separator: options.LabelSeparator = None,
    user_column: options.UserColumn = None,
    item_column: options.ItemColumn = None,
    event_column: options.EventColumn = None,
    time_column: options.TimeColumn = None,
    time_format: options.TimeFormat = None,
    target: options.Target = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    language: options.Language = None,
) -> None:
    """Show how files will be read, with counts and warnings, before any training."""
    reduce_garbage_collection()
    import json

    from factorline.settings import Settings
    from factorline_service.user_settings import validate_user_settings
    from factorline_training import inspection

    settings = Settings.from_values(
        **validate_user_settings(options.get_explicit_options(context, Settings.model_fields))
    )
    paths = {"labels": labels, "items": items, "users": users}
    result = inspection.inspect_sources(data or [], {role: path for role, path in paths.items() if path}, settings)
    print(json.dumps(result, indent=2) if as_json else format_inspection(result))


def format_inspection(result: dict[str, Any]) -> str:
    """Format an inspection `result`. Cells are printed with `repr`, so no control character reaches the terminal."""
    counts = ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in result["counts"].items())
    lines = [f"Task {result['task']}: {counts}."]
    for file in result["files"]:
        lines += ["", f"{file['name']} ({file['role']}): {file['format']}, {file['rows']:,} rows"]
        width = max(len(repr(column["name"])) for column in file["columns"])
        for column in file["columns"]:
            example = next(filter(None, (row[column["name"]] for row in file["sample"])), "")
            preview = example[:_EXAMPLE_CHARACTERS] + "…" * (len(example) > _EXAMPLE_CHARACTERS)
            lines.append(f"  {column['name']!r:{width}}  {column['role']:11}  {preview!r}")
    return "\n".join([*lines, "", *result["notes"]]).rstrip()
