"""`factorline catalog`. Running servers follow these changes within a second."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from factorline.errors import InputError
from factorline_cli import options
from factorline_cli.lookup import open_home

app = Typer(
    help="List, add, change or hide labels or items, with no training.", no_args_is_help=True, rich_markup_mode=None
)

Ids = Annotated[list[str], Argument(metavar="ID...", help="Ids of labels or items.")]


@app.command("list")
def list_entries(
    name: options.ModelName,
    text: Annotated[str, Argument(help="Part of an id, a name or a synonym.")] = "",
    limit: Annotated[int, Option(min=1, max=10_000)] = 100,
    offset: Annotated[int, Option(min=0)] = 0,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Print the matching entries as JSON Lines, hidden ones included."""
    from factorline.io.output import write_results
    from factorline_service.feedback.catalog_search import CatalogQuery, search_catalog
    from factorline_service.feedback.online_model import load_online_model

    query = CatalogQuery.model_construct(q=text, limit=limit, offset=offset)
    page = search_catalog(name, load_online_model(open_home(home), name), query, hidden=True)
    write_results([page["entries"]], None)
    print(f"{len(page['entries']):,} of {page['total']:,}.", file=sys.stderr)


@app.command("set")
def set_entry(
    name: options.ModelName,
    id: Annotated[str, Argument(metavar="ID", help="A new id adds a label or an item.")],
    title: Annotated[str | None, Option("--name", metavar="TEXT", help="What it is called.")] = None,
    description: Annotated[str | None, Option(metavar="TEXT")] = None,
    synonyms: Annotated[list[str] | None, Option("--synonym", help="Of a label. Repeat it to give them all.")] = None,
    cells: Annotated[
        list[str] | None, Option("--column", metavar="COLUMN=VALUE", help="Of an item. Repeatable.")
    ] = None,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Add or change one label or item. Omitted fields are unchanged."""
    fields = {"name": title, "description": description, "synonyms": synonyms or None}
    entry: dict[str, Any] = {field: value for field, value in fields.items() if value is not None}
    for cell in cells or ():
        column, equals, value = cell.partition("=")
        if not equals:
            raise InputError(f"Write --column as COLUMN=VALUE, not {cell[:80]!r}.")
        entry[column.strip()] = value
    _store_entries(home, name, [entry | {"id": id}])


@app.command("hide")
def hide_entries(name: options.ModelName, ids: Ids, home: options.HomeDirectory = options.DEFAULT_HOME) -> None:
    """Exclude labels or items from all results."""
    _store_entries(home, name, [{"id": id, "hidden": True} for id in ids], require_existing=True)


@app.command("unhide")
def unhide_entries(name: options.ModelName, ids: Ids, home: options.HomeDirectory = options.DEFAULT_HOME) -> None:
    """Let hidden labels or items appear again."""
    _store_entries(home, name, [{"id": id, "hidden": False} for id in ids], require_existing=True)


def _store_entries(home: Path, name: str, entries: list[dict[str, Any]], require_existing: bool = False) -> None:
    """Store `entries`. With `require_existing`, an unknown id raises InputError instead of adding an entry."""
    from factorline_service.feedback.catalog_edits import put_entries
    from factorline_service.feedback.catalog_search import require_catalog
    from factorline_service.feedback.online_model import load_online_model

    store = open_home(home)
    model = load_online_model(store, name)
    if require_existing:
        require_catalog(name, model)
        ids = [entry["id"] for entry in entries]
        unknown_ids = sorted(set(ids) - {entry["id"] for entry in model.entries(ids)})
        if unknown_ids:
            raise InputError(f"{name!r} has no id {unknown_ids[0][:80]!r}. Search with `factorline catalog list`.")
    put_entries(store, name, model, entries)
    print(f"Entries stored: {len(entries):,}.")
