"""The line formats of fastText and Annif, as rows of a table. Labels become a JSON list, so no separator is guessed."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from factorline.errors import InputError
from factorline.io.formats import URI
from factorline.io.scan import MAX_ROW_BYTES
from factorline.io.staging import StagedFile, decode_bytes, read_head, read_lines
from factorline.schema.record import normalize_column_name

_MAX_METADATA_KEY_COUNT = 100
_LABEL_PREFIX = b"__label__"
_URI = re.compile(URI)
_SUBJECT = re.compile(r"<([^<>\s]+)>")


def read_fasttext_rows(file: StagedFile) -> Iterator[tuple[str, ...]]:
    """As in fastText, only ASCII white space or NUL ends a token, and CR ends no line in a file that has LF."""
    line_end = "\n" if b"\n" in (head := read_head(file.path)) or b"\r" not in head else "\r"
    for line_number, line in enumerate(read_lines(file, line_end), 1):
        tokens = line.encode().replace(b"\0", b" ").split()
        labels = [token[len(_LABEL_PREFIX) :].decode() for token in tokens if token.startswith(_LABEL_PREFIX)]
        text = b" ".join([token for token in tokens if not token.startswith(_LABEL_PREFIX)]).decode()
        yield f"line {line_number}", text, format_list_cell(labels) if labels else ""


def read_annif_corpus_rows(file: StagedFile) -> Iterator[tuple[str, ...]]:
    """A line without a tab is a text without subjects: training skips and reports it, and `predict` labels it."""
    for line_number, (text, *subject_cells) in _read_tsv_lines(file):
        subjects = " ".join(subject_cells).split()
        has_several_cells = bool("".join(subject_cells[1:]).strip())
        if has_several_cells and not all(map(_URI.fullmatch, subjects)):
            raise InputError(
                f"{file.name}, line {line_number} has {len(subject_cells)} tabs, and more than URIs after the first. "
                "In Annif's format a line is a text without tabs, a tab, and the URIs."
            )
        yield f"line {line_number}", text, format_list_cell([uri.strip("<>") for uri in subjects]) if subjects else ""


def read_annif_vocabulary_rows(file: StagedFile) -> Iterator[tuple[str, ...]]:
    """A URI alone on its line has an empty name, which is how Annif writes a deprecated subject."""
    for line_number, cells in _read_tsv_lines(file):
        uri, name, notation, *extra_cells = [*cells, "", ""]
        if "".join(extra_cells).strip() or (len(cells) == 1 and not _URI.fullmatch(uri.strip())):
            raise InputError(
                f"{file.name}, line {line_number} has {len(cells) - 1} tabs. "
                "In Annif's format a line is a URI, a tab and a label, and optionally a tab and a notation."
            )
        yield f"line {line_number}", uri.strip("<> "), name, notation


def read_json_document(path: Path, name: str, encoding: str | None) -> dict[str, Any] | None:
    """Parse one of Annif's `*.json` documents. Returns None unless the file is one object with a string `text`."""
    if not name.lower().endswith(".json"):
        return None
    try:
        if path.stat().st_size > MAX_ROW_BYTES:
            return None
        document = orjson.loads(decode_bytes(path.read_bytes(), name, encoding))
    except (orjson.JSONDecodeError, InputError, OSError):
        return None
    if isinstance(document, dict) and isinstance(document.get("text"), str):
        return document
    return None


def list_metadata_keys(documents: Iterable[dict[str, Any]], reserved_names: Sequence[str]) -> list[str]:
    """Return the most frequent keys of the `metadata` of JSON `documents`, except `reserved_names`."""
    counts = Counter(key for document in documents for key in _get_metadata(document))
    keys = [key for key, _ in counts.most_common(_MAX_METADATA_KEY_COUNT)]
    return [key for key in keys if normalize_column_name(key) not in reserved_names]


def format_metadata_cells(document: dict[str, Any], keys: Sequence[str]) -> list[str]:
    """Return the values of `keys` in the `metadata` of `document`, as a CSV file would hold them."""
    values = ("" if value is None else value for value in map(_get_metadata(document).get, keys))
    return [value if isinstance(value, str) else orjson.dumps(value).decode() for value in values]


def _get_metadata(document: dict[str, Any]) -> dict[str, Any]:
    metadata = document.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def parse_subjects(text: str) -> list[str]:
    """Parse a subject file of a directory corpus. A line is a `<uri>` with an optional label, or only a label."""
    lines = filter(None, map(str.strip, re.split(r"[\r\n]", text)))
    return [match[1] if (match := _SUBJECT.match(line)) else line.partition("\t")[0] for line in lines]


def format_list_cell(values: Sequence[object]) -> str:
    return orjson.dumps(values).decode()


def _read_tsv_lines(file: StagedFile) -> Iterator[tuple[int, list[str]]]:
    return (
        (line_number, line.rstrip("\r\n").split("\t"))
        for line_number, line in enumerate(read_lines(file), 1)
        if line.strip()
    )
