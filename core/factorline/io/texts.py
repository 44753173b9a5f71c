"""Documents to label, from a table or from files of their own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from factorline.io.columns import (
    DocumentColumns,
    find_columns,
    find_document_columns,
    list_document_column_names,
    list_unused_columns,
)
from factorline.io.documents import ERROR_COLUMN
from factorline.io.scan import quote_values
from factorline.io.table import Source, Table, open_table
from factorline.schema.record import normalize_column_name
from factorline.settings import ReaderOptions


def read_documents(
    source: Source,
    options: ReaderOptions,
    batch_size: int = 1024,
    report_notice: Callable[[str], object] | None = None,
    field_names: Sequence[str] = (),
) -> Iterator[list[dict[str, Any]]]:
    """Stream documents with an `id` and a joined `text`, one for each row, so that results line up with the input.

    A file that cannot be read also has an `error`. `report_notice` receives any note, such as a guessed encoding.
    `field_names` are the input columns of a model that has several. Each document then has `fields`, with its values
    for those of them that the table has.
    """
    with open_table(source, options, list_document_column_names(options), "documents") as table:
        if report_notice:
            for note in table.notes:
                report_notice(note)
        if not table.row_count and not table.columns:
            return
        columns = find_document_columns(table, options, allow_missing=bool(field_names))
        if report_notice and field_names:
            for note in _describe_fields(table, options, columns, field_names):
                report_notice(note)
        field_indices = _index_fields(table, columns, field_names)
        error_columns = [ERROR_COLUMN] if ERROR_COLUMN in table.columns else []
        for batch in table.read_batches([*error_columns, *columns.names], batch_size):
            errors = batch.pop(0) if error_columns else []
            ids, texts = columns.extract_ids_and_texts(batch)
            documents: list[dict[str, Any]] = [{"id": id, "text": text} for id, text in zip(ids, texts, strict=True)]
            if field_indices:
                for row, document in enumerate(documents):
                    document["fields"] = {name: batch[index][row] for name, index in field_indices.items()}
            for document, error in zip(documents, errors, strict=False):
                if error:
                    document["error"] = error
            yield documents


def _index_fields(table: Table, columns: DocumentColumns, field_names: Sequence[str]) -> dict[str, int]:
    """Return the index in `columns.names` of each of `field_names` that `table` has, by normalized name.

    If the text comes from a column that the model lacks, it can only be used joined, so the text fields are omitted.
    """
    known_columns = find_columns(table, field_names)
    uses_text_fields = all(name in known_columns for name in columns.texts)
    return {
        normalize_column_name(name): index
        for index, name in enumerate(columns.fields)
        if name in known_columns and (uses_text_fields or name in columns.features)
    }


def _describe_fields(
    table: Table, options: ReaderOptions, columns: DocumentColumns, field_names: Sequence[str]
) -> Iterator[str]:
    """Yield notes about the model's columns that `table` lacks, and about its columns that the model ignores."""
    absent_columns = [name for name in field_names if not table.find_column(name)]
    if absent_columns:
        yield f"{table.name} has no column {quote_values(absent_columns)}. It is read as blank."
    unused_columns = [name for name in list_unused_columns(table, options, columns) if name != ERROR_COLUMN]
    if unused_columns:
        yield f"{table.name}: ignored columns: {quote_values(unused_columns)}."
