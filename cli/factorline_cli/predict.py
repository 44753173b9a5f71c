"""`factorline predict`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from factorline.errors import InputError
from factorline_cli import options
from factorline_cli.garbage_collection import reduce_garbage_collection
from factorline_cli.lookup import build_reader_options, is_version_path, open_home
from factorline_cli.signals import exit_on_sigterm

_CONDITION_PATTERN = re.compile(r"(.+?)\s*(>=|<=|!=|=)\s*(.+)", re.DOTALL)


@exit_on_sigterm()
def predict_files(
    context: Context,
    name: options.ModelOrDirectory,
    sources: Annotated[
        list[Path],
        Argument(metavar="INPUT", help="A table of texts, users, pairs or rows; or documents, or folders of them."),
    ],
    top: Annotated[int, Option(min=1, help="The most labels or items for each row.")] = 10,
    threshold: Annotated[float, Option(min=0, max=1, help="Leave out labels that score less.")] = 0.0,
    explain: Annotated[
        bool, Option("--explain", help="Add the evidence for each label or item, or each column's contribution.")
    ] = False,
    keep_columns: Annotated[bool, Option("--keep-columns", help="Copy the input's columns into the output.")] = False,
    include_seen: Annotated[bool, Option("--include-seen", help="Keep the items that a user has seen.")] = False,
    only: Annotated[Path | None, Option(metavar="FILE", help="Rank the items listed here and no others.")] = None,
    filter: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Keep the items that match; also !=, >= and <=. Repeatable."),
    ] = None,
    boost: Annotated[
        list[str] | None, Option(metavar="CONDITION:WEIGHT", help="Add to the scores of matching items. Repeatable.")
    ] = None,
    max_per: Annotated[
        list[str] | None, Option(metavar="COLUMN=COUNT", help="The most items that may share a value. Repeatable.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="A .jsonl, .csv, .parquet or .xlsx file to write.")] = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to search and encode.")] = "auto",
    id_column: options.IdColumn = None,
    text_columns: options.TextColumns = None,
    user_column: options.UserColumn = None,
    item_column: options.ItemColumn = None,
    time_format: options.TimeFormat = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Label documents, recommend for users, or score pairs or table rows: one JSON line for each row, in order."""
    reduce_garbage_collection()
    from factorline.bulk import BulkOptions, predict_file
    from factorline.io.documents import DocumentPaths
    from factorline.io.output import get_output_format
    from factorline.io.queries import read_item_ids

    for input_path in (*sources, only):
        if input_path and out and out.exists() and out.samefile(input_path):
            raise InputError(f"--out would overwrite the input, {input_path}. Choose another name.")
    get_output_format(out)  # Rejects an unsupported extension before the model is loaded.
    model = _load_model(name, home, device)
    source = DocumentPaths(sources) if len(sources) > 1 else sources[0]
    reader_options = build_reader_options(model.settings, context)
    bulk_options = BulkOptions(
        reader_options,
        top=top,
        threshold=threshold,
        explain=explain,
        keep_columns=keep_columns,
        include_seen=include_seen,
        only=read_item_ids(only, reader_options) if only else None,
        filter=parse_filter(filter or []) or None,
        boost=list(map(parse_boost, boost or [])) or None,
        max_per=dict(map(parse_cap, max_per or [])) or None,
    )
    predict_file(model, source, out, bulk_options, lambda notice: print(notice, file=sys.stderr))


def _load_model(name: str, home: Path, device: str) -> Any:
    """Load a version directory, or a named model with its catalogue edits, events and deletions applied."""
    import factorline

    if is_version_path(name):
        return factorline.load(name, device=device)

    from factorline_service.feedback.online_model import load_online_model

    return load_online_model(open_home(home, name), name, device=device)


def parse_filter(conditions: list[str]) -> dict[str, Any]:
    """Several values for one column are alternatives."""
    parsed: dict[str, Any] = {}
    for condition in conditions:
        match = _CONDITION_PATTERN.fullmatch(condition)
        if not match:
            forms = "COLUMN=VALUE, COLUMN!=VALUE, COLUMN>=NUMBER or COLUMN<=NUMBER"
            raise InputError(f"Write the condition of --filter or --boost as {forms}, not {condition!r}.")
        column, operator, value = match.groups()
        constraint = parsed.setdefault(column, [] if operator == "=" else {})
        if isinstance(constraint, list) != (operator == "="):
            raise InputError(f"Filter the column {column!r} with = or with the other operators, not both.")
        if operator == "=":
            constraint.append(value)
        elif operator == "!=":
            constraint.setdefault("not", []).append(value)
        else:
            constraint["min" if operator == ">=" else "max"] = value
    return parsed


def parse_boost(text: str) -> dict[str, Any]:
    """Return the entry of `boost` for `text`, which is a condition of --filter, a colon and a weight."""
    condition, _, weight = text.rpartition(":")
    try:
        return {"weight": float(weight), "filter": parse_filter([condition])}
    except ValueError:
        raise InputError(f"Write --boost as CONDITION:WEIGHT, such as brand=acme:0.5, not {text!r}.") from None


def parse_cap(text: str) -> tuple[str, int]:
    """Return the column and the count of a --max-per option."""
    column, _, count = (part.strip() for part in text.rpartition("="))
    if not column or not count.isdecimal():
        raise InputError(f"Write --max-per as COLUMN=COUNT, such as brand=2, not {text!r}.")
    return column, int(count)
