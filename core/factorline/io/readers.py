"""Dispatch a file to the reader of its format. Expensive readers are imported only when a file needs them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from duckdb import DuckDBPyConnection

from factorline.errors import InputError
from factorline.io import corpora, documents, libfm
from factorline.io.archive import extract_zip_members, list_directory_members
from factorline.io.columns import list_label_column_names
from factorline.io.delimited import read_header, scan_csv
from factorline.io.header import HeaderMatcher
from factorline.io.json_records import scan_json
from factorline.io.movielens import detect_movielens_format, read_movielens_rows
from factorline.io.normalized_csv import scan_normalized_csv, scan_rows
from factorline.io.recbole import apply_recbole_types
from factorline.io.sandbox import Sandbox
from factorline.io.scan import TableScan
from factorline.io.staging import StagedFile, read_head, read_lines, stage_file
from factorline.io.typed_tables import scan_parquet
from factorline.schema.record import normalize_column_name
from factorline.settings import ReaderOptions

WORKBOOK_TIMEOUT_SECONDS = 900
WORKBOOK_MEMORY_MB = 4096
_UNSUPPORTED_FORMAT_ADVICE = {
    "libffm": (
        "in libffm's format, `target field:index:value ...`. Remove each `field:` to get libFM's format, "
        "or save it as a table with a column for each field and pass --target"
    ),
    "xmc": (
        "in the Extreme Classification Repository's sparse format, `label,label index:value ...`, which has no text. "
        "Train on the data set's raw texts, as a table with the columns text and labels"
    ),
}


@dataclass(frozen=True)
class FileScanner:
    connection: DuckDBPyConnection
    options: ReaderOptions
    expected_columns: Collection[str]
    role: str | None
    temporary_directory: Path

    def scan_path(self, path: Path) -> tuple[StagedFile, TableScan]:
        file = stage_file(path, self.options.encoding, self.temporary_directory)
        if file.kind == "zip":
            members = extract_zip_members(file.path, file.name, self.temporary_directory)
            if len(members) != 1:
                return file, self.scan_members(members, file.name)
            ((name, member_path),) = members.items()
            inner_directory = self.temporary_directory / "inner"
            inner_directory.mkdir()
            file = stage_file(member_path, self.options.encoding, inner_directory, name)
        if self.role == "documents" and self._is_plain_document(file):
            file = replace(file, kind="text")
        scan = self._scan_file(file)
        if not self.options.encoding and not file.encoding.startswith("utf"):
            scan.notes.append(f"{file.name}: read as {file.encoding}; pass --encoding if its letters look wrong.")
        return file, scan

    def scan_members(self, members: dict[str, Path], name: str) -> TableScan:
        is_labelled = self.role != "documents"
        return documents.scan_documents(
            self.connection, members, name, self.options.encoding, is_labelled, self.temporary_directory
        )

    def _scan_file(self, file: StagedFile) -> TableScan:
        connection = self.connection
        name = file.name
        temporary_directory = self.temporary_directory
        match file.kind:
            case "csv":
                matcher = HeaderMatcher(self.expected_columns, self.options.target)
                return apply_recbole_types(scan_csv(connection, file, matcher, temporary_directory))
            case "movielens":
                return self._scan_movielens(file)
            case "libffm" | "xmc":
                raise InputError(f"{name} is {_UNSUPPORTED_FORMAT_ADVICE[file.kind]}.")
            case "json":
                input_columns = [*(self.options.text_columns or ()), *(self.options.feature_columns or ())]
                return scan_json(connection, file, input_columns)
            case "parquet":
                has_labels = self.role is None and not self.options.target
                label_columns = list_label_column_names(self.options) if has_labels else []
                return scan_parquet(connection, file, label_columns)
            case "workbook":
                return self._scan_workbook(file)
            case "libfm":
                return scan_rows(connection, name, libfm.COLUMNS, libfm.read_libfm_rows(file), temporary_directory)
            case "fasttext":
                return scan_rows(
                    connection, name, ["text", "labels"], corpora.read_fasttext_rows(file), temporary_directory
                )
            case "annif-corpus":
                return scan_rows(
                    connection, name, ["text", "labels"], corpora.read_annif_corpus_rows(file), temporary_directory
                )
            case "annif-vocabulary":
                return scan_rows(
                    connection,
                    name,
                    ["id", "name", "notation"],
                    corpora.read_annif_vocabulary_rows(file),
                    temporary_directory,
                )
            case "turtle" | "rdf-xml":
                from factorline.io import skos

                return scan_rows(
                    connection,
                    name,
                    skos.COLUMNS,
                    skos.read_skos_rows(file, self.options.language),
                    temporary_directory,
                )
            case "folder":
                return self.scan_members(list_directory_members(file.path), name)
            case "zip":
                raise InputError(f"{name} is a zip inside a zip. Unpack it first.")
        if self.role != "documents":
            raise InputError(f"{name} is a {file.kind.upper()} document, and a table is needed, such as CSV or xlsx.")
        scan = documents.scan_document(connection, file.path, name, self.options.encoding, temporary_directory)
        if name.lower().endswith(".txt"):
            scan.notes.append(f"{name} is read as one document. For one document a line, make `text` its first line.")
        return scan

    def _scan_movielens(self, file: StagedFile) -> TableScan:
        file_format = detect_movielens_format(read_head(file.path))
        assert file_format
        rows = read_movielens_rows(read_lines(file), file.name, file_format)
        scan = scan_rows(self.connection, file.name, file_format.columns, rows, self.temporary_directory)
        scan.notes.append(f"{file.name} has no header, and is read as MovieLens's {', '.join(scan.columns)}.")
        return scan

    def _scan_workbook(self, file: StagedFile) -> TableScan:
        output_path = self.temporary_directory / "converted"
        options = self.options
        arguments = [
            str(file.path),
            file.name,
            str(output_path),
            list(self.expected_columns),
            options.target,
            options.sheet,
            self.role,
        ]
        with Sandbox(WORKBOOK_MEMORY_MB) as sandbox:
            converted = sandbox.call_function(
                "factorline.io.workbook:convert_sheet", arguments, file.name, WORKBOOK_TIMEOUT_SECONDS
            )
        return scan_normalized_csv(self.connection, output_path, *converted)

    def _is_plain_document(self, file: StagedFile) -> bool:
        """A .txt may be a table, but a CV's heading "Summary" or "Skills" does not make it one."""
        name = file.name.lower().removesuffix(".gz")
        if file.kind not in ("csv", "libfm", "workbook") or not name.endswith((*documents.DOCUMENT_SUFFIXES, ".doc")):
            return False
        if file.kind != "csv" or not name.endswith((".txt", ".text")):
            return True
        matcher = HeaderMatcher(self.expected_columns)
        header = read_header(file, matcher)
        text_names = set(map(normalize_column_name, ("text", *(self.options.text_columns or ()))))
        has_text_header = header.first_line == 1 and text_names & set(map(normalize_column_name, header.cells))
        return not has_text_header and matcher.count_matches(header) < 2
