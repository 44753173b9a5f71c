"""Parquet files and data frames, whose typed values are turned into the text that a CSV would hold."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import duckdb
import orjson

from factorline.errors import InputError
from factorline.io.scan import TableScan, format_file_arguments, format_file_path, quote_literal, summarize_error
from factorline.io.staging import StagedFile
from factorline.schema.record import normalize_column_name

_INTEGER_TYPE = re.compile(r"[A-Z]*INT(?:EGER)?(?:\[\d*\])?")


class _ArrowStream:
    """Exposes only the Arrow C stream of `frame`. DuckDB would convert a polars frame with pyarrow, if it saw one."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._frame.__arrow_c_stream__(requested_schema)


def scan_parquet(
    connection: duckdb.DuckDBPyConnection, file: StagedFile, label_columns: Collection[str] = ()
) -> TableScan:
    """The integers in any of `label_columns` are read as the names that Hugging Face's `datasets` stored for them."""
    try:
        class_names = _read_class_names(connection, file, label_columns) if label_columns else {}
        source = f"read_parquet({format_file_arguments(file.path)}, binary_as_string=true)"
        return _scan_source(connection, source, class_names)
    except duckdb.Error as error:
        raise InputError(f"{file.name} is a damaged or incomplete Parquet file: {summarize_error(error)}") from None


def scan_frame(connection: duckdb.DuckDBPyConnection, frame: Any) -> TableScan:
    type_name = type(frame).__name__
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        frame = _convert_pandas_frame(frame)
    elif _is_polars_frame(frame):
        frame = _ArrowStream(frame)
    try:
        connection.execute(f"SET pandas_analyze_sample = {2**40}")  # A column's type must fit all its rows.
        connection.register("frame", frame)
        return _scan_source(connection, "frame", {})
    except duckdb.Error as error:
        raise InputError(
            f"Cannot read this {type_name} as a table ({summarize_error(error)}). "
            "Pass a path, or a pandas, polars or pyarrow table of text, numbers and lists."
        ) from None


def _convert_pandas_frame(frame: Any) -> Any:
    """Make the named index levels of `frame` columns, and its periods and intervals text, which DuckDB cannot read."""
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    if levels:
        frame = frame.reset_index(level=levels)
    for name, dtype in frame.dtypes.items():
        value_type = dtype.categories.dtype if dtype.name == "category" else dtype
        if value_type.name.startswith(("period", "interval")):
            frame = frame.astype({name: "category"})  # A copy, so the caller's frame is unchanged.
            frame[name] = frame[name].cat.rename_categories(str)
    return frame


def _is_polars_frame(frame: Any) -> bool:
    return type(frame).__module__.startswith("polars.") and hasattr(frame, "__arrow_c_stream__")


def _read_class_names(
    connection: duckdb.DuckDBPyConnection, file: StagedFile, columns: Collection[str]
) -> dict[str, list[str]]:
    """Return the names of each of `columns` whose feature type is `ClassLabel`, or a list of that."""
    query = f"SELECT value FROM parquet_kv_metadata({format_file_path(file.path)}) WHERE key = 'huggingface'"
    keys = set(map(normalize_column_name, columns))
    class_names = {}
    for (metadata,) in connection.execute(query).fetchall():
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # Without usable metadata, integers stay.
            for column, feature in orjson.loads(metadata)["info"]["features"].items():
                element = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
                if normalize_column_name(column) in keys and element.get("_type") == "ClassLabel":
                    class_names[column] = list(map(str, element["names"]))
    return class_names


def _build_class_expression(column: str, column_type: str, names: list[str]) -> str:
    """Return SQL for the JSON list of the `names` that `column` indexes. A negative index is unlabelled."""
    indices = column if column_type.endswith("]") else f"[{column}]"
    name = f"coalesce([{', '.join(map(quote_literal, names))}][index::BIGINT + 1], index::VARCHAR)"
    return f"to_json([CASE WHEN index >= 0 THEN {name} END FOR index IN {indices}])::VARCHAR"


def _scan_source(connection: duckdb.DuckDBPyConnection, source: str, class_names: dict[str, list[str]]) -> TableScan:
    relation = connection.sql(f"FROM {source}")
    expressions = [
        _build_text_expression(f"#{position}", sql_type.id) for position, sql_type in enumerate(relation.types, 1)
    ]
    sql_types = list(map(str, relation.types))
    for index, column in enumerate(relation.columns):
        if class_names.get(column) and _INTEGER_TYPE.fullmatch(sql_types[index]):
            expressions[index] = _build_class_expression(f"#{index + 1}", sql_types[index], class_names[column])
            sql_types[index] = "VARCHAR[]"

    def build_query(indices: list[int]) -> str:
        return f"SELECT {', '.join(expressions[index] for index in indices)} FROM {source}"

    row_count = connection.execute(f"SELECT count(*) FROM {source}").fetchall()[0][0]
    return TableScan(relation.columns, row_count, build_query, sql_types=sql_types)


def _build_text_expression(column: str, type_id: str) -> str:
    if type_id in ("list", "array", "struct", "map"):
        return f"to_json({column})::VARCHAR"
    if type_id in ("float", "double"):  # One missing value makes pandas store whole numbers as floats.
        return rf"nullif(regexp_replace({column}::VARCHAR, '\.0$', ''), 'nan')"
    return f"{column}::VARCHAR"
