"""JSON Lines and JSON arrays. Every row is searched for keys, so one that first appears late is kept."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import duckdb
import orjson

from factorline.errors import InputError
from factorline.io.scan import MAX_ROW_BYTES, TableScan, format_file_arguments, quote_literal, summarize_error
from factorline.io.staging import StagedFile, read_lines
from factorline.schema.record import normalize_column_name

_KeyPath = tuple[str, ...]
_BETWEEN_RECORDS = re.compile(r"[\s,\]]*")
_METADATA_KEYS = ("metadata", "meta")
"""Where Annif and Prodigy keep a document's further fields."""


def scan_json(
    connection: duckdb.DuckDBPyConnection, file: StagedFile, input_columns: Collection[str] = ()
) -> TableScan:
    """A name of `input_columns` that is not a key of any row is also looked up in the objects `_METADATA_KEYS`."""
    form = _detect_json_format(file)
    arguments = f"{format_file_arguments(file.path)}, format='{form}', compression='uncompressed'"
    arguments += f", maximum_object_size={MAX_ROW_BYTES}"
    try:
        shapes = connection.execute(
            "SELECT json_keys(json), count(*), bool_and(starts_with(json, '{')), bool_or(contains(json, 'NaN')) "
            f"FROM read_json_objects({arguments}) GROUP BY 1 ORDER BY 2 DESC, 1"
        ).fetchall()
        reason = None if all(objects for _, _, objects, _ in shapes) else "a row is not an object"
    except duckdb.Error as error:
        reason = summarize_error(error)
    if reason:
        for _ in _find_record_lines(file, form):  # Raises at the faulty line.
            pass
        raise InputError(f"Cannot read {file.name} as JSON: {reason}")

    paths_by_name: dict[str, list[_KeyPath]] = {}
    top_level_keys = list(dict.fromkeys(key for keys, *_ in shapes for key in keys))
    for key in top_level_keys:
        paths_by_name.setdefault(normalize_column_name(key), []).append((key,))
    for path in _list_nested_paths(connection, arguments, top_level_keys, input_columns):
        paths_by_name.setdefault(normalize_column_name(path[-1]), [path])
    columns = list(paths_by_name.values())
    # Typed reading is faster, but takes no empty key, nor tells keys apart by case, or Python's NaN from "NaN".
    has_plain_keys = all(len(paths) == 1 and len(paths[0]) == 1 and paths[0][0] for paths in columns)
    typed = has_plain_keys and not any(nan for *_, nan in shapes)

    def build_query(chosen: list[int]) -> str:
        if not typed:
            values = (f"coalesce({', '.join(map(_build_value_expression, columns[i]))})" for i in chosen)
            return f"SELECT {', '.join(values)} FROM read_json_objects({arguments})"
        distinct = {i: position for position, i in enumerate(dict.fromkeys(chosen), 1)}
        types = ", ".join(f"{quote_literal(columns[i][0][0])}: 'VARCHAR'" for i in distinct)
        positions = ", ".join(f"#{distinct[i]}" for i in chosen)
        return f"SELECT {positions} FROM read_json({arguments}, records=true, columns={{{types}}})"

    rows = sum(count for _, count, _, _ in shapes)
    return TableScan(
        [paths[0][-1] for paths in columns],
        rows,
        build_query,
        lambda: (f"line {n}" for n in _find_record_lines(file, form)),
    )


def _list_nested_paths(
    connection: duckdb.DuckDBPyConnection, arguments: str, top_level_keys: list[str], input_columns: Collection[str]
) -> list[_KeyPath]:
    """Return the keys of nested objects that are read as columns. `arguments` are those of `read_json_objects`."""

    def list_child_paths(parent: str) -> list[_KeyPath]:
        query = f"SELECT DISTINCT unnest(json_keys(json, '/{parent}')) FROM read_json_objects({arguments}) ORDER BY 1"
        return [(parent, key) for (key,) in connection.execute(query).fetchall()]

    if "data" in top_level_keys and "annotations" in top_level_keys:  # A task of Label Studio's.
        return list_child_paths("data")
    absent_names = set(map(normalize_column_name, input_columns)) - set(map(normalize_column_name, top_level_keys))
    parents = [key for key in _METADATA_KEYS if absent_names and key in top_level_keys]
    paths = [path for parent in parents for path in list_child_paths(parent)]
    return [path for path in paths if normalize_column_name(path[-1]) in absent_names]


def _build_value_expression(path: _KeyPath) -> str:
    pointer = quote_literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path))
    return f"(nullif((json -> {pointer})::VARCHAR, 'NaN') ->> '$')"


def _detect_json_format(file: StagedFile) -> str:
    with file.path.open("rb") as stream:
        start = stream.read(2**16).lstrip()
    if re.match(rb'\{\s*"[^"]*"\s*:\s*\{\s*"0"\s*:', start):
        raise InputError(f'{file.name} holds columns, not rows. In pandas, save it with orient="records".')
    if start.startswith(b"["):
        return "array"
    return "unstructured" if re.match(rb"\{\s*[\r\n]|[^\n]*\r[^\n]", start) else "newline_delimited"


def _find_record_lines(file: StagedFile, form: str) -> Iterator[int]:
    """The line on which each record starts. Raises at the first one that is not a valid object."""
    if form == "newline_delimited":
        for number, line in enumerate(read_lines(file), 1):
            if line.strip():
                _check_record(line.strip(), file, number)
                yield number
        return
    text = file.path.read_text(encoding="utf-8", errors="surrogateescape")
    decoder = json.JSONDecoder()
    end = text.index("[") + 1 if form == "array" else 0
    counted = 0
    number = 1
    while (gap := _BETWEEN_RECORDS.match(text, end)) and (start := gap.end()) < len(text):
        number += text.count("\n", counted, start)
        counted = start
        end = len(text)
        with suppress(ValueError, RecursionError):
            _, end = decoder.raw_decode(text, start)
        _check_record(text[start:end], file, number)
        yield number
    if form == "array":
        _parse_json(text, file, 1)  # Every record is sound, so a fault lies between them.


def _check_record(text: str, file: StagedFile, line: int) -> None:
    if not isinstance(_parse_json(text, file, line), dict):
        raise InputError(f'{file.name}, line {line} is not a JSON object such as {{"column": "value"}}.')


def _parse_json(text: str, file: StagedFile, line: int) -> object:
    try:
        return orjson.loads(text.replace("NaN", "0").replace("Infinity", "0"))  # DuckDB accepts these two.
    except orjson.JSONDecodeError as error:
        raise InputError(f"{file.name}, line {line + error.lineno - 1} is not valid JSON: {error.msg}.") from None
