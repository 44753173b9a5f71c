"""Read one or many document files as the rows of a table. With subject files, they form a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from factorline.errors import InputError
from factorline.io.archive import list_directory_members, sanitize_name
from factorline.io.corpora import (
    format_list_cell,
    format_metadata_cells,
    list_metadata_keys,
    parse_subjects,
    read_json_document,
)
from factorline.io.normalized_csv import scan_rows
from factorline.io.sandbox import Sandbox
from factorline.io.scan import TableScan, quote_values
from factorline.io.staging import decode_bytes

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TIMEOUT_SECONDS = 30
MEMORY_LIMIT_MB = 1024
ERROR_COLUMN = "unreadable because"
"""The column that holds the error message of a document without text."""

DOCUMENT_SUFFIXES = (".pdf", ".docx", ".html", ".htm", ".xhtml", ".txt", ".text", ".md")
_SUBJECT_SUFFIXES = (".tsv", ".key")
_TABLE_SUFFIXES = (".csv", ".jsonl", ".json", ".xlsx", ".parquet", ".gz")
_DOCUMENT_KINDS = f"{', '.join(DOCUMENT_SUFFIXES)}, or .json with a `text`"
_MAX_REPORTED_ERRORS = 20


@dataclass(frozen=True)
class DocumentPaths:
    """Documents, and directories of documents, that are read as one table."""

    paths: list[Path]

    def list_members(self) -> dict[str, Path]:
        members: dict[str, Path] = {}
        for path in self.paths:
            if path.is_dir():
                members |= {
                    sanitize_name(str(path / name)): file for name, file in list_directory_members(path).items()
                }
            elif path.suffix.lower() in DOCUMENT_SUFFIXES or read_json_document(path, path.name, None):
                members[sanitize_name(str(path))] = path
            else:
                raise InputError(f"{path} is not named as a document ({_DOCUMENT_KINDS}). Pass a table by itself.")
        return members


class DocumentReader(Sandbox):
    def __init__(self) -> None:
        super().__init__(MEMORY_LIMIT_MB)

    def read_text(self, path: Path, name: str, encoding: str | None = None) -> str:
        if not path.is_file():
            raise InputError(f"Cannot read {name}: there is no such file.")
        return self.call_function(
            "factorline.io.extract:extract_text", [str(path.absolute()), name, encoding], name, TIMEOUT_SECONDS
        )


def scan_document(
    connection: "DuckDBPyConnection", path: Path, name: str, encoding: str | None, temporary_directory: Path
) -> TableScan:
    with DocumentReader() as reader:
        return scan_rows(
            connection,
            name,
            ["id", "text"],
            [(name, name, reader.read_text(path, name, encoding))],
            temporary_directory,
        )


def scan_documents(
    connection: "DuckDBPyConnection",
    members: dict[str, Path],
    name: str,
    encoding: str | None,
    labelled: bool,
    temporary_directory: Path,
) -> TableScan:
    """Read `members` as a table. An unreadable file keeps its row, with the error message instead of its text."""
    json_documents = {}
    for member, path in members.items():
        json_document = read_json_document(path, member, encoding)
        if json_document is not None:
            json_documents[member] = json_document
    names = [member for member in members if member in json_documents or member.lower().endswith(DOCUMENT_SUFFIXES)]
    subject_files = {
        _remove_suffix(member): member
        for suffix in _SUBJECT_SUFFIXES[::-1]
        for member in members
        if member.lower().endswith(suffix)
    }
    other_members = [
        member
        for member in members
        if member not in json_documents and not member.lower().endswith(DOCUMENT_SUFFIXES + _SUBJECT_SUFFIXES)
    ]
    tables = [member for member in other_members if member.lower().endswith(_TABLE_SUFFIXES)]
    advice = f" To read a table such as {tables[0]}, pass that file by itself." if tables else ""
    if not names:
        raise InputError(f"{name} holds no documents ({_DOCUMENT_KINDS}) among its {len(members):,} files.{advice}")
    has_json_subjects = any(document.get("subjects") for document in json_documents.values())
    if labelled and not has_json_subjects and not subject_files.keys() & map(_remove_suffix, names):
        remedy = f"Beside {names[0]}, put {_remove_suffix(names[0])}.tsv with one label a line."
        raise InputError(f"{name} has no labels. {remedy}{advice}")
    errors: list[str] = []
    columns = ["id", "text", "labels" if labelled else ERROR_COLUMN]
    metadata_keys = list_metadata_keys(json_documents.values(), columns)

    def read_labels(member: str) -> list[object]:
        json_subjects = json_documents.get(member, {}).get("subjects")
        if json_subjects:
            if not isinstance(json_subjects, list):
                raise InputError(f'{member}: `subjects` must be a list, such as [{{"uri": "http://example.org/1"}}].')
            return json_subjects
        subject_file = subject_files.get(_remove_suffix(member))
        if subject_file is None:
            return []
        return list(parse_subjects(decode_bytes(members[subject_file].read_bytes(), subject_file, encoding)))

    def read_rows(reader: DocumentReader) -> Iterator[tuple[str, ...]]:
        for member in names:
            document = json_documents.get(member, {})
            text = ""
            error_message = ""
            labels: list[object] = []
            try:
                if labelled:
                    labels = read_labels(member)
                text = document["text"] if document else reader.read_text(members[member], member, encoding)
            except InputError as error:
                error_message = str(error)
                errors.append(error_message)
            document_id = document.get("document_id")
            if document_id in (None, ""):
                document_id = member
            labels_cell = format_list_cell(labels) if labels or document.get("subjects") == [] else ""
            cells = str(document_id), text, labels_cell if labelled else error_message
            yield f"file {member}", *cells, *format_metadata_cells(document, metadata_keys)

    with DocumentReader() as reader:
        scan = scan_rows(
            connection,
            name,
            columns + metadata_keys,
            read_rows(reader),
            temporary_directory,
        )
    if len(errors) == len(names):
        raise InputError(f"None of the {len(names):,} documents in {name} can be read. {' '.join(errors[:3])}")
    if errors:
        scan.notes.append(f"{name}: {len(errors):,} of {len(names):,} documents cannot be read.")
        scan.notes.extend(errors[:_MAX_REPORTED_ERRORS])
    if other_members:
        scan.notes.append(
            f"{name}: skipped files that are not documents: {len(other_members):,}: {quote_values(other_members)}."
        )
    return scan


def _remove_suffix(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)
