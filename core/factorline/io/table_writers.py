"""Write typed rows as Parquet or as an xlsx workbook."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from factorline.errors import InputError
from factorline.io.scan import disable_progress_bar

Schema = Mapping[str, type | str]
"""Maps each column name to `str`, `int`, `float` or `bool`, or to the name of a DuckDB type.

A value is None, a JSON value, or text that DuckDB can cast to the type.
"""

MAX_XLSX_ROWS = 1_048_576
MAX_XLSX_COLUMNS = 16_384
MAX_XLSX_CELL_LENGTH = 32_767

_MAX_XLSX_INTEGER = 10**15
"""Excel keeps 15 digits of a number."""

_SQL_TYPES: dict[type | str, str] = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN"}
# ECMA-376 (ST_Xstring) encodes characters that XML cannot carry as _xHHHH_, and a literal _xHHHH_ by its underscore.
_XLSX_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def write_parquet(stream: BinaryIO, schema: Schema, rows: Iterable[Sequence[Any]]) -> None:
    """Spool `rows` to a temporary file and convert it with DuckDB, so memory use does not grow with the row count."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="factorline-") as temporary_directory:
        spool_path = Path(temporary_directory, "rows.jsonl")
        parquet_path = Path(temporary_directory, "rows.parquet")
        with spool_path.open("wb") as spool:
            for row in rows:
                spool.write(orjson.dumps(dict(zip(schema, row, strict=True)), option=orjson.OPT_APPEND_NEWLINE))
        sql_types = {name: _SQL_TYPES.get(column_type, str(column_type)) for name, column_type in schema.items()}
        with duckdb.connect(config={"temp_directory": temporary_directory}) as connection:
            disable_progress_bar(connection)
            relation = connection.read_json(str(spool_path), columns=sql_types, format="newline_delimited")
            relation.write_parquet(str(parquet_path))
        with parquet_path.open("rb") as parquet_file:
            shutil.copyfileobj(parquet_file, stream)


def write_xlsx(stream: BinaryIO, schema: Schema, rows: Iterable[Sequence[Any]]) -> None:
    """Write one sheet with a header row. Every string becomes a text cell, never a formula or a number."""
    from openpyxl import Workbook

    if len(schema) > MAX_XLSX_COLUMNS:
        raise InputError(f"An xlsx sheet holds at most {MAX_XLSX_COLUMNS:,} columns, not {len(schema):,}. Use Parquet.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Sheet1")
    try:
        sheet.append([_create_cell(sheet, name, 1, name) for name in schema])
        for row_number, row in enumerate(rows, 2):
            if row_number > MAX_XLSX_ROWS:
                raise InputError(
                    f"An xlsx sheet holds at most {MAX_XLSX_ROWS:,} rows, including the header, "
                    "and the output has more. Use Parquet or CSV."
                )
            sheet.append(
                [_create_cell(sheet, value, row_number, name) for name, value in zip(schema, row, strict=True)]
            )
    except BaseException:
        sheet.close()  # Otherwise its XML writer raises a second error when it is garbage-collected.
        raise
    workbook.save(stream)


def _create_cell(sheet: Any, value: Any, row_number: int, column_name: str) -> Any:
    if isinstance(value, list | dict) or (isinstance(value, int) and abs(value) >= _MAX_XLSX_INTEGER):
        value = orjson.dumps(value).decode()
    if not isinstance(value, str):
        return value

    from openpyxl.cell import WriteOnlyCell

    text = _XLSX_ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
    length = len(text.encode("utf-16-le")) // 2  # Excel counts UTF-16 code units.
    if length > MAX_XLSX_CELL_LENGTH:
        raise InputError(
            f"An xlsx cell holds at most {MAX_XLSX_CELL_LENGTH:,} characters, and column {column_name[:80]!r} "
            f"of row {row_number:,} has {length:,}. Use Parquet or CSV."
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl infers a formula from "=1+1" and an error from "#N/A".
    return cell


TABLE_WRITERS = {"parquet": write_parquet, "xlsx": write_xlsx}
