"""Write copies of a model's stored files without the rows of deleted users and documents."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from itertools import chain, compress, repeat

import numpy as np
import orjson

from factorline.artifacts.disk import compute_checksum
from factorline.errors import InputError
from factorline.io import columns, events
from factorline.io.label_layouts import find_label_layout
from factorline.io.table import Table, open_table
from factorline.job_config import DialectPath
from factorline.schema.record import normalize_column_name
from factorline.settings import ReaderOptions
from factorline.subjects import SubjectHasher, SubjectKind
from factorline_service.feedback.validator import get_reader_options
from factorline_service.home import Home
from factorline_service.storage.inputs import StoredFile, TrainingInputs
from factorline_service.storage.storage import get_data_key, sanitize_file_name

_BATCH_SIZE = 2048
_SubjectColumns = dict[SubjectKind, list[str]]
_SubjectFinder = Callable[[Table], _SubjectColumns]


def open_stored_table(
    home: Home, model: str, inputs: TrainingInputs, file: StoredFile
) -> AbstractContextManager[Table]:
    """Open a stored file with the reader options and the dialect that a training uses."""
    options = get_reader_options(inputs.settings)
    source = DialectPath(home.storage.get_data_path(model, file), inputs.spellings.get(file.sha256, {}))
    expected_columns = columns.list_document_column_names(options) + events.list_event_column_names(options)
    return open_table(source, options, expected_columns)


class DataFileRewriter:
    """Stores filtered copies, and leaves the originals to the caller. A file that versions share is read once."""

    def __init__(self, home: Home, model: str, deleted_hashes: frozenset[str]) -> None:
        self.removed_row_count = 0
        self._home = home
        self._model = model
        self._deleted_hashes = deleted_hashes
        self._copies: dict[tuple[StoredFile, str], StoredFile | None] = {}

    def rewrite_inputs(self, inputs: TrainingInputs) -> TrainingInputs:
        """Return `inputs` with each file that has deleted rows replaced by a copy without them.

        The output is deterministic, so an original that is uploaded again is a duplicate of its copy.
        """
        options = get_reader_options(inputs.settings)
        dialects = {}
        data_user_columns: list[str] = []

        def find_data_subjects(table: Table) -> _SubjectColumns:
            subject_columns = find_subject_columns(table, options)
            data_user_columns.extend(subject_columns["user"])
            return subject_columns

        def find_user_table_subjects(table: Table) -> _SubjectColumns:
            standard_name, *other_names = events.EVENT_COLUMN_NAMES["user"]
            names = [*filter(None, [options.user_column]), *data_user_columns[-1:], standard_name, "id", *other_names]
            return {"user": columns.find_columns(table, names)[:1]}

        def rewrite_file(file: StoredFile, find_subjects: _SubjectFinder | None) -> StoredFile | None:
            copy = self._remove_deleted_rows(inputs, file, find_subjects) if find_subjects else file
            if copy:
                overrides = {} if copy == file else {"encoding": "utf-8", "sheet": None}
                dialects[copy.sha256] = inputs.spellings.get(file.sha256, {}) | overrides
            return copy

        data_copies = []
        positions: dict[str, int] = {}
        for file in inputs.data:
            copy = rewrite_file(file, find_data_subjects)
            if copy:
                data_copies.append(copy)
                # A file that is uploaded again keeps the feedback position of its earlier copy.
                positions.setdefault(copy.sha256, inputs.feedback_positions.get(file.sha256, 0))
        table_copies = {}
        for role in inputs.tables:
            find_subjects = find_user_table_subjects if role == "users" else None
            copies = [rewrite_file(file, find_subjects) for file in inputs.list_table_files(role)]
            table_copies[role] = list(filter(None, copies))
        new_inputs = inputs.replace_files(data_copies, table_copies)
        return new_inputs.model_copy(update={"spellings": dialects, "feedback_positions": positions})

    def _remove_deleted_rows(
        self, inputs: TrainingInputs, file: StoredFile, find_subjects: _SubjectFinder
    ) -> StoredFile | None:
        """Return the filtered copy, `file` itself if it has no deleted row, or None if it has only such rows."""
        with open_stored_table(self._home, self._model, inputs, file) as table:
            subject_columns = {kind: names for kind, names in find_subjects(table).items() if names}
            if not subject_columns:
                return file
            hasher = SubjectHasher.from_settings(inputs.settings)
            cache_key = (file, repr((subject_columns, hasher)))
            if cache_key not in self._copies:
                keep_mask = self._compute_keep_mask(table, subject_columns, hasher)
                self.removed_row_count += keep_mask.count(0)
                if all(keep_mask):
                    self._copies[cache_key] = file
                elif any(keep_mask):
                    self._copies[cache_key] = self._write_filtered_copy(table, file.name, keep_mask)
                else:
                    self._copies[cache_key] = None
        return self._copies[cache_key]

    def _compute_keep_mask(self, table: Table, subject_columns: _SubjectColumns, hasher: SubjectHasher) -> bytes:
        """Return one byte for each row, which is 0 if the row has a deleted subject."""
        keep_mask = np.ones(table.row_count, dtype=bool)
        for kind, names in subject_columns.items():
            is_retained: Callable[[tuple[str | None, ...]], bool] = partial(self._is_retained, hasher, kind)
            if kind == "user":  # A user has many rows.
                is_retained = cache(is_retained)
            rows = chain.from_iterable(zip(*batch, strict=True) for batch in table.read_batches(names, _BATCH_SIZE))
            keep_mask &= np.fromiter(map(is_retained, rows), bool)
        return keep_mask.tobytes()

    def _is_retained(self, hasher: SubjectHasher, kind: SubjectKind, cells: tuple[str | None, ...]) -> bool:
        return not hasher.is_deleted(self._deleted_hashes, kind, "\n".join(filter(None, cells)))

    def _write_filtered_copy(self, table: Table, file_name: str, keep_mask: bytes) -> StoredFile:
        """Store the rows in `keep_mask` as JSON Lines, which can hold a cell of any format as it was read."""
        column_names = list({normalize_column_name(column): column for column in table.columns if column}.values())
        keep_flags = iter(keep_mask)
        with self._home.storage.create_temporary_directory() as temporary_directory:
            path = temporary_directory / f"{file_name.removesuffix('.jsonl')}.jsonl"
            with path.open("wb") as copy:
                for batch in table.read_batches(column_names, _BATCH_SIZE):
                    retained_rows = compress(zip(*batch, strict=True), keep_flags)
                    records = map(dict, map(zip, repeat(column_names), retained_rows))
                    copy.write(b"\n".join([*map(orjson.dumps, records), b""]))
            file = StoredFile(sha256=compute_checksum(path), name=sanitize_file_name(path.name))
            self._home.storage.files.put_file(get_data_key(self._model, file), path)
            return file


def find_subject_columns(table: Table, options: ReaderOptions) -> _SubjectColumns:
    """Return the columns by which a deletion can match a row, for each kind of subject."""
    user_names = [options.user_column, "user_id"] if options.user_column else events.EVENT_COLUMN_NAMES["user"]
    subject_columns: _SubjectColumns = {
        "user": columns.find_columns(table, user_names)[:1],
        "document": columns.find_columns(table, [options.id_column or "id"]),
    }
    with suppress(InputError):  # The file does not hold documents.
        labels_column = find_label_layout(table, options).columns[0]
        document_columns = columns.find_document_columns(table, options, labels_column)
        subject_columns["document"] = [document_columns.id] if document_columns.id else []
        subject_columns["text"] = document_columns.texts
    return subject_columns
