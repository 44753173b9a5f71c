"""Read a column of labels, and tie the names that people use to the catalog's ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

from factorline.errors import InputError
from factorline.io.scan import quote_values
from factorline.io.table import Column, Table
from factorline.schema.label_entry import LabelEntry
from factorline.schema.lists import SEPARATORS, KnownValues, choose_separator, parse_list, split_cell

_BRACKETED_URI = re.compile(r"<(\w+:[^<>\s]+)>")
_SUBJECT_KEYS = ("uri", "id", "label", "name")
_LABEL_LIST_KEYS = ("choices", "taxonomy", "labels")
"""The keys under which Label Studio lists labels."""
FLAG_VALUES = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}


class LabelIdResolver(dict[object, str]):
    """Maps a label as written to its id.

    `catalog` is the label file, which is matched first: by exact id, then by a unique name, synonym or id in any letter
    case. `existing` holds the labels that a model already has, and is matched in the same way. Any other label takes
    the first spelling that was looked up. With `ignore_case` false, those other labels keep their letter case.
    """

    def __init__(
        self, catalog: Sequence[LabelEntry] = (), existing: Sequence[LabelEntry] = (), ignore_case: bool = True
    ) -> None:
        self._ids = {entry.id for entry in catalog}
        self._ids_by_name = _group_ids_by_name((entry.id, entry.id) for entry in catalog)
        self._ids_by_name = (
            _group_ids_by_name(
                (name, entry.id) for entry in catalog for names in entry.translations.values() for name in names
            )
            | self._ids_by_name
        )
        for hidden in (True, False):  # A deprecated concept often has the name of the one that replaced it.
            entries = [entry for entry in catalog if entry.hidden == hidden]
            self._ids_by_name |= _group_ids_by_name(
                (synonym, entry.id) for entry in entries for synonym in entry.synonyms
            )
            self._ids_by_name |= _group_ids_by_name((entry.name, entry.id) for entry in entries)
        self._spellings = {_normalize_appearance(entry.id): entry.id for entry in catalog}
        self._catalog = {entry.id: entry for entry in catalog}
        self.catalog_ids = list(self._catalog)
        self._existing_ids = {entry.id for entry in existing}
        self._ids_by_key = _index_by_key(existing)
        self._ignore_case = ignore_case
        self._merged_spellings: dict[str, str] = {}
        names = chain(self._ids_by_name, self._ids)
        self._prefixes = {_fold_name(cut[0]) for name in names if len(cut := re.split(f"[{SEPARATORS}]", name)) > 1}
        self._has_prefix = cache(lambda piece: _fold_name(piece) in self._prefixes)
        self.known_values: KnownValues | None = self if catalog else None

    def __missing__(self, written: object) -> str:
        label = strip_uri_brackets(written.strip()) if isinstance(written, str) else _format_scalar(written)
        if label not in self._ids:  # Of spellings that nobody can tell apart, the first stands for all.
            label = self._spellings.setdefault(_normalize_appearance(label), label)
        self[written] = label_id = self._resolve_id(label)
        return label_id

    def _resolve_id(self, label: str) -> str:
        if label in self._ids:
            return label
        candidate_ids = self._ids_by_name.get(_fold_name(label), set())
        if len(candidate_ids) == 1:
            return next(iter(candidate_ids))
        if candidate_ids:  # Letter case can still select one of several entries, as with `Polish` and `polish`.
            exact_ids = [label_id for label_id in candidate_ids if self._catalog[label_id].name == label]
            if len(exact_ids) == 1:
                return exact_ids[0]
        if label in self._existing_ids or not self._ignore_case:
            return label
        label_id = self._ids_by_key.setdefault(normalize_label_id(label), label)
        if label_id != label:
            self._merged_spellings[label] = label_id
        return label_id

    def collect_notes(self, labels: Iterable[list[str]]) -> list[str]:
        """Say which labels are nearly the same, and which found no entry, most used first."""
        uses = Counter(filter(None, chain.from_iterable(labels)))
        alike = _group_ids_by_name((label.rstrip("."), label) for label in uses)
        twins = [label for same in alike.values() if len(same) > 1 and same - self._ids for label in sorted(same)]
        notes = []
        if self._merged_spellings:
            pairs = [f"{spelling} as {label_id}" for spelling, label_id in self._merged_spellings.items()]
            notes.append(
                f"Spellings read as another label: {len(pairs):,}: {quote_values(pairs)}. "
                "To keep two apart, list both in a label file."
            )
        if twins:
            advice = "Correct them, or list the right one in a label file."
            notes.append(f"Labels that are nearly the same stay apart: {quote_values(twins, 6)}. {advice}")
        if not self._ids:
            return notes
        uses = Counter({label: count for label, count in uses.items() if label not in self._ids})
        for ambiguous, fault in ((False, "not in the label file"), (True, "fitting several entries of the label file")):
            if found := [label for label, _ in uses.most_common() if self.contains_value(label) == ambiguous]:
                total = sum(uses[label] for label in found)
                notes.append(
                    f"Labels {fault}, kept as they are: {len(found):,} ({total:,} uses): {quote_values(found)}."
                )
        return notes

    def contains_value(self, value: str) -> bool:
        return value.strip() in self._ids or _fold_name(value) in self._ids_by_name

    def is_known_label(self, value: str) -> bool:
        """Return whether `value` is a label of the label file or of the existing model."""
        return value in self._existing_ids or (bool(self._ids) and self.contains_value(value))

    def has_prefix(self, piece: str) -> bool:
        return self._has_prefix(piece)


def read_lists(
    table: Table, cells: Column, ids: LabelIdResolver, separator: str | Callable[[list[str]], str] | None = None
) -> tuple[list[list[str]], str]:
    """Each cell's distinct values, and the separator used. A function may choose it from the cells that need one."""
    lists: list[list[str]] = []
    plain: dict[int, str] = {}
    for row, written in enumerate(cells):
        cell = written.strip() if written else ""
        items = parse_list(cell)
        if items is None and cell:
            plain[row] = cell
        try:
            lists.append(_resolve_distinct(_unwrap_items(items) if "{" in cell else items, ids) if items else [])
        except TypeError:  # Lists and objects cannot be looked up.
            raise InputError(
                f"{table.name}, {table.locate_row(row)}: {quote_values([cell])} holds nested lists, or "
                "objects with no uri, id, "
                'label or name. Write a plain list, such as ["python", "sql"].'
            ) from None
    if not isinstance(separator, str):
        values = list(plain.values())
        separator = separator(values) if separator else choose_separator(values, ids.known_values)
    for row, cell in plain.items():
        lists[row] = _resolve_distinct(split_cell(cell, separator, ids.known_values), ids)
    return lists, separator


def normalize_label_id(label_id: str) -> str:
    """Return the key that ids share if they differ only in letter case, white space or Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", label_id).casefold().split())


def _index_by_key(entries: Sequence[LabelEntry]) -> dict[str, str]:
    """Map normalized ids, and normalized names and synonyms that belong to one entry only, to the entry's id."""
    ids_by_name: dict[str, set[str]] = {}
    for entry in entries:
        for name in (entry.name, *entry.synonyms):
            ids_by_name.setdefault(normalize_label_id(name), set()).add(entry.id)
    unique_names = {key: next(iter(ids)) for key, ids in ids_by_name.items() if len(ids) == 1}
    return unique_names | {normalize_label_id(entry.id): entry.id for entry in reversed(entries)}


def strip_uri_brackets(label: str) -> str:
    """A URI without the angle brackets that Annif's files may put around it."""
    return match[1] if (match := _BRACKETED_URI.fullmatch(label)) else label


def is_empty_list(cell: str) -> bool:
    """Return whether `cell` states that no label applies, as `[]` does and a blank does not."""
    items = parse_list(cell.strip())
    return items is not None and not _unwrap_items(items)


def unwrap_labels(item: dict[str, Any]) -> list[object] | None:
    """Return the labels of an object of Label Studio's, such as `{"choices": ["a"]}`, or None if it lists none.

    A taxonomy's path stands for its last label.
    """
    for key in _LABEL_LIST_KEYS:
        if isinstance(item.get(key), list):
            return [label[-1] if isinstance(label, list) and label else label for label in item[key]]
    return None


def _unwrap_items(items: list[object]) -> list[object]:
    """Replace each object of `items` with its labels. One of an unknown form is kept, and cannot be resolved."""
    labels: list[object] = []
    for item in items:
        if not isinstance(item, dict):
            labels.append(item)
            continue
        subjects = [item[key] for key in _SUBJECT_KEYS if item.get(key)]  # As Annif writes a label.
        listed_labels = unwrap_labels(item)
        flags = {label: FLAG_VALUES.get(_format_scalar(value)) for label, value in item.items()}
        if subjects:
            labels.append(subjects[0])
        elif listed_labels is not None:
            labels += listed_labels
        elif len(flags) > 1 and None not in flags.values():  # As in spaCy's `cats`.
            labels += [label for label, flag in flags.items() if flag]
        else:
            labels.append(item)
    return labels


def _resolve_distinct(items: Iterable[object], ids: LabelIdResolver) -> list[str]:
    labels = dict.fromkeys(map(ids.__getitem__, items))
    return list(filter(None, labels) if "" in labels else labels)


def _format_scalar(item: object) -> str:
    """A JSON number, truth value or null, as a cell would hold it."""
    return "" if item is None else str(item).lower().removesuffix(".0")


def _group_ids_by_name(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    ids: dict[str, set[str]] = {}
    for name, label in pairs:
        ids.setdefault(_fold_name(name), set()).add(label)
    return ids


def _normalize_appearance(label: str) -> str:
    """An accent may be a character of its own, and a space a no-break one."""
    return unicodedata.normalize("NFC", label).replace("\xa0", " ")


def _fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
