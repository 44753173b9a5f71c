"""The optional label file, which gives labels their ids, names, synonyms and descriptions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from factorline.errors import InputError
from factorline.io.columns import create_missing_column_error, find_columns, is_totals_label
from factorline.io.labels import LabelIdResolver, read_lists, strip_uri_brackets
from factorline.io.language import choose_language, get_primary_language
from factorline.io.scan import quote_values
from factorline.io.table import Column, Source, Table, open_table
from factorline.schema.label_entry import LabelEntry
from factorline.settings import ReaderOptions

CATALOG_COLUMN_NAMES = {
    "id": ("id", "label_id", "skill_id", "tag_id", "concept_uri", "uri", "code"),
    "name": ("name", "label", "preferred_label", "pref_label", "label_name", "skill", "skill_name", "tag", "title"),
    "synonyms": ("synonyms", "synonym", "aliases", "alt_labels", "alt_label", "hidden_labels"),
    "description": ("description", "definition"),
    "notation": ("notation",),
    "hidden": ("hidden", "deprecated"),
    "translations": ("translations",),
    "broader": ("broader", "parent", "parents", "parent_id", "broader_id"),
    "related": ("related",),
}
_SCALAR_ROLES = ("id", "name", "description", "notation", "hidden")
CATALOG_HEADER_NAMES = [name for names in CATALOG_COLUMN_NAMES.values() for name in names]

_LANGUAGE_COLUMN = re.compile(r"label_([a-z]{2,3}(?:-\w+)?)", re.IGNORECASE)
_TRANSLATION_COLUMN = re.compile(r"(?:label|name)_([a-z]{2}(?:-\w+)?)", re.IGNORECASE)
_HIDDEN_VALUES = ("true", "1", "yes", "obsolete", "deprecated")
_TRANSLATIONS_ADAPTER = TypeAdapter(dict[str, str | list[str]])


def read_catalogs(
    sources: Sequence[Source], options: ReaderOptions, report_notice: Callable[[str], object]
) -> list[LabelEntry]:
    """Merge label files by id, oldest first. A later file sets the fields that it has columns for."""
    entries: dict[str, LabelEntry] = {}
    for source in sources:
        with open_table(source, options, CATALOG_HEADER_NAMES, "labels") as table:
            new_entries = read_catalog(table, options, report_notice)
            columns = find_catalog_columns(table, options)
        ids_by_name = LabelIdResolver(list(entries.values())) if entries and not columns["id"] else None
        for entry in new_entries:
            earlier = entries.get(entry.id if ids_by_name is None else ids_by_name[entry.id])
            if earlier is None:
                entries[entry.id] = entry
                continue
            changes = {field: getattr(entry, field) for field, names in columns.items() if names and field != "id"}
            changes["translations"] = earlier.translations | entry.translations
            if entry.name == entry.id:  # The name is blank, or it is what identified the label.
                changes.pop("name", None)
            entries[earlier.id] = replace(earlier, **changes)
    if len(sources) > 1:
        report_notice(f"The {len(sources):,} label files are merged by id into {len(entries):,} labels.")
    return list(entries.values())


def read_catalog(
    source: Source, options: ReaderOptions, report_notice: Callable[[str], object] | None = None
) -> list[LabelEntry]:
    """An id or a name is enough: each stands in for the other. `report_notice` is given any note about the reading."""
    with open_table(source, options, CATALOG_HEADER_NAMES, "labels") as table:
        if not table.row_count:
            raise InputError(f"{table.name} is empty: it has 0 labels.")
        entries: dict[str, LabelEntry] = {}
        rows: dict[str, int] = {}
        notes = list(table.notes)
        for row, entry in enumerate(_read_entries(table, find_catalog_columns(table, options))):
            if not entry.id and (entry.description or entry.synonyms):
                raise InputError(f"{table.name}, {table.locate_row(row)} has neither an id nor a name.")
            if not entry.id:
                continue
            bare_last_row = row == table.row_count - 1 and len(table.columns) > 1 and _has_only_id(entry)
            if bare_last_row and is_totals_label(entry.id):
                notes.append(f"{table.name}: skipped the row of totals on {table.locate_row(row)}.")
                continue
            if entries.get(entry.id, entry) != entry and not _is_esco(table):  # ESCO lists some revised skills twice.
                raise InputError(
                    f"{table.name}, {table.locate_row(row)} repeats the id {quote_values([entry.id])} "
                    f"of {table.locate_row(rows[entry.id])}. Give each label one row."
                )
            entries[entry.id] = entry
            rows[entry.id] = row
    if hidden := sum(entry.hidden for entry in entries.values()):
        notes.append(f"{table.name}: labels that are deprecated or hidden, and never suggested: {hidden:,}.")
    if report_notice:
        for note in notes:
            report_notice(note)
    return list(entries.values())


def find_catalog_columns(table: Table, options: ReaderOptions) -> dict[str, list[str]]:
    """The columns of each role. Synonyms come from all of theirs; any other value from the first that is filled."""
    columns = {role: find_columns(table, names) for role, names in CATALOG_COLUMN_NAMES.items()}
    uri = table.find_column("uri")
    is_annif_vocabulary = uri and not columns["name"] and any(map(_LANGUAGE_COLUMN.fullmatch, table.columns))
    columns |= {"id": [uri] if uri and is_annif_vocabulary else columns["id"][:1], "name": columns["name"][:1]}
    pattern = _LANGUAGE_COLUMN if is_annif_vocabulary else _TRANSLATION_COLUMN
    matches = filter(None, (pattern.fullmatch(column) for column in table.columns if column not in columns["id"]))
    languages = {match[1].lower(): match[0] for match in matches}
    chosen: list[str] = []
    if languages and not columns["name"]:
        chosen = choose_language(table.name, languages, options.language)
        columns["name"] = [languages[tag] for tag in dict.fromkeys([*chosen, *languages])]
    columns["translations"] += [column for tag, column in languages.items() if tag not in chosen]
    if _is_esco(table):
        columns["hidden"] += find_columns(table, ["status"])
    if not columns["id"] and not columns["name"]:
        raise create_missing_column_error(table, "'id' or 'name'")
    return columns


def is_vocabulary(table: Table) -> bool:
    """Whether the file can only be a label file."""
    return _is_annif_vocabulary(table) or table.format in ("turtle", "rdf-xml") or _is_esco(table)


def _is_annif_vocabulary(table: Table) -> bool:
    if table.format == "annif-vocabulary":
        return True
    return bool(table.find_column("uri")) and any(map(_LANGUAGE_COLUMN.fullmatch, table.columns))


def _read_entries(table: Table, columns: dict[str, list[str]]) -> list[LabelEntry]:
    column_names = list(dict.fromkeys(column for names in columns.values() for column in names))
    cells = dict(zip(column_names, table.read_columns(column_names), strict=True))

    def coalesce_columns(role: str) -> list[str]:
        values = [""] * table.row_count
        for column in columns[role]:
            values = [value or (cell or "").strip() for value, cell in zip(values, cells[column], strict=True)]
        return values

    lists = [_read_synonyms(table, cells[column]) for column in columns["synonyms"]]
    nameless_is_deprecated = _is_annif_vocabulary(table)
    entries = []
    for row, values in enumerate(zip(*(coalesce_columns(role) for role in _SCALAR_ROLES), strict=True)):
        id, name, description, notation, hidden = values
        synonyms = tuple(dict.fromkeys(synonym for column in lists for synonym in column[row]))
        id = strip_uri_brackets(id) or name
        is_hidden = hidden.lower() in _HIDDEN_VALUES or (nameless_is_deprecated and not name)
        entries.append(LabelEntry(id, name or id, synonyms, description, notation, is_hidden))
    for column in columns["translations"]:
        _add_translations(table, entries, column, cells[column])
    if any(cell not in (None, "[]") for column in columns["broader"] + columns["related"] for cell in cells[column]):
        _add_relations(table, entries, columns, cells)
    return entries


def _add_translations(table: Table, entries: list[LabelEntry], column: str, cells: Column) -> None:
    """`column` has the names in one language, such as `name_de`, or else a JSON object of names by language."""
    match = _LANGUAGE_COLUMN.fullmatch(column) or _TRANSLATION_COLUMN.fullmatch(column)
    for row, (entry, cell) in enumerate(zip(entries, cells, strict=True)):
        if not cell or not cell.strip():
            continue
        try:
            names_by_tag = {match[1]: cell.strip()} if match else _TRANSLATIONS_ADAPTER.validate_json(cell)
        except ValidationError:
            raise InputError(
                f'{table.name}, {table.locate_row(row)}: {column!r} must be an object such as {{"de": "Buchhaltung"}}.'
            ) from None
        for tag, names in names_by_tag.items():
            language = get_primary_language(tag)
            new_names = [names] if isinstance(names, str) else names
            if new_names:
                entry.translations[language] = tuple(dict.fromkeys((*entry.translations.get(language, ()), *new_names)))


def _add_relations(
    table: Table, entries: list[LabelEntry], columns: dict[str, list[str]], cells: dict[str, Column]
) -> None:
    """Set the broader and related labels of `entries`. A cell refers to them by id or by name."""
    label_ids = LabelIdResolver(entries)
    for role in ("broader", "related"):
        id_lists = [read_lists(table, cells[column], label_ids)[0] for column in columns[role]]
        for row, entry in enumerate(entries):
            ids = (label_id for id_list in id_lists for label_id in id_list[row] if label_id != entry.id)
            setattr(entry, role, tuple(dict.fromkeys(ids)))


def _has_only_id(entry: LabelEntry) -> bool:
    return entry == LabelEntry(entry.id, entry.id, hidden=entry.hidden)


def _read_synonyms(table: Table, cells: Column) -> list[list[str]]:
    """ESCO's names hold commas and semicolons, and stand one a line."""
    spellings = LabelIdResolver(ignore_case=False)
    if not _is_esco(table):
        return read_lists(table, cells, spellings)[0]
    return read_lists(table, [cell and cell.replace(" | ", "\n") for cell in cells], spellings, "\n")[0]


def _is_esco(table: Table) -> bool:
    return all(map(table.find_column, ("concept_type", "concept_uri", "preferred_label")))
