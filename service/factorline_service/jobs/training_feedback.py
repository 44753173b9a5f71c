"""Add a model's stored feedback and catalogue edits to its next training."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from factorline.io.events import find_column
from factorline.job_config import TrainingJobConfig
from factorline.schema.record import normalize_column_name
from factorline.settings import SPELLING
from factorline_service.db.change_counters import read_counters
from factorline_service.db.feedback import StoredFeedback
from factorline_service.db.models import mark_discarded
from factorline_service.db.tombstones import read_deleted_hashes
from factorline_service.feedback.file_erasure import DataFileRewriter, open_stored_table
from factorline_service.feedback.superseded import read_current_feedback
from factorline_service.home import Home
from factorline_service.storage.inputs import TrainingInputs

Row = dict[str, Any]


class _StoredData(NamedTuple):
    """Identifies the data files that the feedback is added to."""

    home: Home
    model: str
    inputs: TrainingInputs


def snapshot_inputs(home: Home, model: str, inputs: TrainingInputs) -> TrainingInputs:
    """Record the current feedback position in `inputs`, and remove deleted rows from its files. Call it in a job."""
    counters = read_counters(home.database, model)
    cleaned_inputs = inputs
    if counters.deletion_count:
        cleaned_inputs = DataFileRewriter(home, model, read_deleted_hashes(home.database, model)).rewrite_inputs(inputs)
        with home.database.begin_write() as connection:
            for file in set(inputs.files) ^ set(
                cleaned_inputs.files
            ):  # After the job, the unreferenced ones are removed.
                mark_discarded(connection, model, file=file)
    return cleaned_inputs.model_copy(
        update={"feedback": counters.feedback_position, "deletions": counters.deletion_count}
    )


def add_feedback_and_edits(
    home: Home,
    model: str,
    inputs: TrainingInputs,
    config: TrainingJobConfig,
    output_directory: Path,
    report_notice: Callable[[str], object],
) -> TrainingJobConfig:
    """Return `config` with the edits, and with all feedback that no later file supersedes, trained on or not."""
    config = config.model_copy(update={"edits": home.catalog.list_edits(model)})
    examples = read_current_feedback(home, model, inputs, report_notice)
    first_example = next(examples, None)
    if not first_example:
        return config
    path = output_directory / "feedback.jsonl"
    config = config.model_copy(update={"feedback": path})
    add_feedback = _FEEDBACK_ADDERS[first_example.task]
    return add_feedback(_StoredData(home, model, inputs), config, chain([first_example], examples), path)


def _add_documents(
    stored_data: _StoredData, config: TrainingJobConfig, examples: Iterator[StoredFeedback], path: Path
) -> TrainingJobConfig:
    """The labeller reads the feedback file apart from the data files."""
    _write_json_lines(path, (example.row for example in examples))
    return config


def _add_events(
    stored_data: _StoredData, config: TrainingJobConfig, examples: Iterator[StoredFeedback], path: Path
) -> TrainingJobConfig:
    """The feedback file goes first, because the last file determines the log's column names."""
    _write_json_lines(path, _build_event_rows(examples, _has_time_column(stored_data, config), config.settings.target))
    return _replace_data_files(config, [path, *config.data], path)


def _add_table_rows(
    stored_data: _StoredData, config: TrainingJobConfig, examples: Iterator[StoredFeedback], path: Path
) -> TrainingJobConfig:
    """The feedback file goes last, because the last file wins among rows with the same id."""
    first_example = next(examples)
    columns = _list_columns(stored_data) or list(first_example.row)
    rows = _build_table_rows(chain([first_example], examples), columns, config.settings.id_column or "id")
    _write_json_lines(path, rows)
    return _replace_data_files(config, [*config.data, path], path)


_FEEDBACK_ADDERS = {"label": _add_documents, "recommend": _add_events, "predict": _add_table_rows}
"""By task: writes the stored feedback to a file, and returns the configuration that trains on it."""


def _replace_data_files(config: TrainingJobConfig, data: list[Path], feedback_path: Path) -> TrainingJobConfig:
    dialect = dict.fromkeys(SPELLING) | {"encoding": "utf-8"}
    return config.model_copy(update={"data": data, "spellings": config.spellings | {feedback_path: dialect}})


def _has_time_column(stored_data: _StoredData, config: TrainingJobConfig) -> bool:
    """Whether any file of the log has a time column."""
    for file in reversed(stored_data.inputs.data):
        with open_stored_table(stored_data.home, stored_data.model, stored_data.inputs, file) as table:
            if find_column(table, config.settings, "time"):
                return True
    return not stored_data.inputs.data


def _list_columns(stored_data: _StoredData) -> list[str]:
    """The columns of all files of a table, spelled as in the newest file that has each."""
    columns: list[str] = []
    for file in reversed(stored_data.inputs.data):
        with open_stored_table(stored_data.home, stored_data.model, stored_data.inputs, file) as table:
            known_keys = set(map(normalize_column_name, columns))
            columns += [
                column for column in table.columns if column and normalize_column_name(column) not in known_keys
            ]
    return columns


def _build_event_rows(examples: Iterable[StoredFeedback], has_times: bool, target: str | None) -> Iterator[Row]:
    """An event without a timestamp gets its arrival time. Without `has_times`, all timestamps are left out."""
    columns = ["user_id", "item_id", "event", "timestamp", "weight"]
    if target:
        columns.append(target)
    for example in examples:
        timestamp = example.row.get("timestamp") or datetime.fromtimestamp(example.created_at, UTC).isoformat()
        yield {name: _format_cell(example.row.get(name)) for name in columns} | {
            "timestamp": timestamp if has_times else None
        }


def _build_table_rows(examples: Iterable[StoredFeedback], header: list[str], id_column: str) -> Iterable[Row]:
    """Return rows with the columns of `header`. Among rows with the same id, the latest wins."""
    rows: dict[str | int, Row] = {}
    keys = {column: normalize_column_name(column) for column in header}
    for example in examples:
        cells = {normalize_column_name(name): _format_cell(value) for name, value in example.row.items()}
        row_id = str(cells.get(normalize_column_name(id_column)) or "") or example.position
        rows[row_id] = {column: cells.get(key) for column, key in keys.items()}
    return rows.values()


def _format_cell(value: Any) -> Any:
    """Next to a file with decimal commas, 1.125 would be parsed as 1125. 1.1250 is unambiguous."""
    if not isinstance(value, float):
        return value
    text = repr(value).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text


def _write_json_lines(path: Path, rows: Iterable[Row]) -> None:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)
