"""Write results as JSON Lines, CSV, Parquet or xlsx."""

import csv
import io
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

import orjson

from factorline.errors import InputError
from factorline.io.kept_columns import InputRow, KeptColumns
from factorline.io.result_layout import Batch, OutputRows, Result, ResultKind, ResultLayout, rename_input_columns
from factorline.io.table_writers import TABLE_WRITERS, Schema

SizedT = TypeVar("SizedT", bound=Sized)
OutputFormat = Literal["jsonl", "csv", "parquet", "xlsx"]
Chunk = bytes | OutputRows
"""An encoded batch: bytes for JSON Lines and CSV, rows for the other formats."""

BINARY_MEDIA_TYPES = {
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_NEGATIVE_NUMBER = re.compile(r"-[0-9][0-9.,]*")
_FORMATS_BY_SUFFIX: dict[str, OutputFormat] = {
    "": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}


def get_output_format(path: Path | None) -> OutputFormat:
    """Return the format that the extension of `path` names. Standard output (None) takes JSON Lines."""
    suffix = path.suffix.lower() if path else ""
    if suffix not in _FORMATS_BY_SUFFIX:
        raise InputError(
            f"Cannot write {path}: the extension {suffix} is not supported. Use .jsonl, .csv, .parquet or .xlsx."
        )
    return _FORMATS_BY_SUFFIX[suffix]


def write_results(
    batches: Iterable[Batch],
    output_path: Path | None,
    kind: ResultKind = "labels",
    kept_columns: KeptColumns | None = None,
) -> None:
    """Write each of `batches` as it arrives. The other arguments are those of `ResultWriter`."""
    batches = filter(None, batches)
    first_batches = list(islice(batches, 1))
    layout = ResultLayout.from_result(kind, first_batches[0][0] if first_batches else {})
    writer = ResultWriter(output_path, layout, kept_columns)
    writer.write_chunks(starmap(writer.encode_batch, writer.attach_input_rows(chain(first_batches, batches))))


class ResultWriter:
    """Encodes batches of results and writes them in separate steps, so that other processes can do the encoding.

    Args:
        output_path: The file, whose extension selects the format. With None, JSON Lines go to standard output.
        layout: The fields of the results.
        kept_columns: The input's columns, which precede those of each result.
    """

    def __init__(self, output_path: Path | None, layout: ResultLayout, kept_columns: KeptColumns | None = None) -> None:
        self._output_path = output_path
        self._format = get_output_format(output_path)
        self._layout = layout
        self._input_rows = kept_columns.rows if kept_columns else iter(())
        result_schema = layout.build_schema()
        result_names = layout.list_fields() if self._format == "jsonl" else ["row", *result_schema]
        # If the results' `id` is the input's column of that name, it is written once, as the input has it.
        self._omits_id = bool(kept_columns and kept_columns.id_column == "id" and "id" in result_names)
        if self._omits_id:
            result_names.remove("id")
            del result_schema["id"]
        self._input_names = rename_input_columns(kept_columns.names, result_names) if kept_columns else []
        input_schema = dict(zip(self._input_names, kept_columns.sql_types if kept_columns else [], strict=True))
        self._schema: Schema = {"row": int, **input_schema, **result_schema}

    def attach_input_rows(self, batches: Iterable[SizedT]) -> Iterator[tuple[int, list[InputRow], SizedT]]:
        """Yield each of `batches` after the number of its first row and its rows of the kept columns."""
        first_row_number = 1
        for batch in batches:
            yield first_row_number, list(islice(self._input_rows, len(batch))), batch
            first_row_number += len(batch)

    def encode_batch(self, first_row_number: int, input_rows: list[InputRow], results: Batch) -> Chunk:
        """Encode `results`. `attach_input_rows` provides the first two arguments."""
        if not self._input_names:
            if self._format == "jsonl":
                return encode_json_lines(results)
            input_rows = [()] * len(results)
        pairs = zip(input_rows, results, strict=True)
        if self._format == "jsonl":
            return encode_json_lines([self._merge_fields(cells, result) for cells, result in pairs])
        first_index = 1 if self._omits_id else 0
        rows: OutputRows = [
            (row_number, *cells, *result_cells[first_index:])
            for row_number, (cells, result) in enumerate(pairs, first_row_number)
            for result_cells in self._layout.flatten_result(result)
        ]
        if self._format == "csv":
            return encode_csv([_format_csv_cell(value) for value in row] for row in rows)
        return rows

    def write_chunks(self, chunks: Iterable[Any]) -> None:
        """`chunks` are the return values of `encode_batch`, in order."""
        with open_output(self._output_path) as stream:
            if self._format in TABLE_WRITERS:
                TABLE_WRITERS[self._format](stream, self._schema, chain.from_iterable(chunks))
                return
            if self._format == "csv":  # Without the byte order mark, Excel assumes a legacy encoding.
                stream.write(encode_csv([list(map(escape_formula, self._schema))], "utf-8-sig"))
            for chunk in chunks:
                stream.write(chunk)
                stream.flush()

    def _merge_fields(self, cells: InputRow, result: Result) -> Result:
        input_fields = dict(zip(self._input_names, cells, strict=True))
        return input_fields | {name: value for name, value in result.items() if name != "id" or not self._omits_id}


def encode_json_lines(batch: Batch) -> bytes:
    options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    lines = b"".join([orjson.dumps(result, option=options) for result in batch])
    if not lines.isascii():
        for line_break in "\x85\u2028\u2029":  # Valid in JSON, but some readers end a line there.
            lines = lines.replace(line_break.encode(), b"\\u%04x" % ord(line_break))
    return lines


def _format_csv_cell(value: object) -> object:
    if isinstance(value, str):
        return value if _NEGATIVE_NUMBER.fullmatch(value) else escape_formula(value)  # -12.50 is no formula.
    if isinstance(value, list | dict | bool):
        return orjson.dumps(value).decode()
    return value


def encode_csv(rows: Iterable[Sequence[object]], encoding: str = "utf-8") -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode(encoding)


def escape_formula(text: str | None) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    text = text or ""
    return "'" + text if text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


@contextmanager
def open_output(output_path: Path | None) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `output_path` once it is complete. A pipe or device is written directly."""
    if output_path is None:
        sys.stdout.flush()
        yield sys.stdout.buffer
        return
    is_special_file = output_path.exists() and (
        not output_path.is_file() or output_path.is_relative_to("/dev/fd") or output_path.parent == Path("/dev")
    )
    target_path = output_path.resolve()
    draft_path = output_path if is_special_file else target_path.with_name(f".factorline-{secrets.token_hex(8)}.part")
    try:
        stream = draft_path.open("ab" if is_special_file else "xb")
    except OSError as error:
        raise InputError(f"Cannot write {output_path}: {error.strerror}.") from None
    if is_special_file:
        with stream:
            yield stream
        return
    try:
        with stream:
            if target_path.exists():
                shutil.copymode(target_path, draft_path)
            yield stream
        draft_path.replace(target_path)
    finally:
        draft_path.unlink(missing_ok=True)
