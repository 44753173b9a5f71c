"""Predict for a whole file or data frame with any model: for `factorline predict`, prediction jobs and `predict`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from factorline import import_model_class
from factorline.errors import InputError
from factorline.io.documents import DocumentPaths
from factorline.io.frames import get_frame_adapter
from factorline.io.kept_columns import InputRow, read_kept_columns
from factorline.io.output import Chunk, OutputFormat, ResultWriter, get_output_format, write_results
from factorline.io.result_layout import Batch, Result, ResultKind, ResultLayout, rename_input_columns
from factorline.io.table import Source
from factorline.job_config import Progress, ProgressListener
from factorline.settings import ReaderOptions
from factorline.tasks.file_predictor import BulkOptions, NoticeCallback
from factorline.tasks.model import Model

__all__ = [
    "BulkOptions",
    "compute_results",
    "join_with_input",
    "predict_file",
    "predict_frame",
    "split_file",
    "validate_explain_format",
]

ChunkT = TypeVar("ChunkT")

_MAX_IGNORED_SHOWN = 10


def predict_file(
    model: Model, source: Source, output_path: Path | None, options: BulkOptions, report_notice: NoticeCallback
) -> ResultKind:
    """Write one result for each row of `source`, in order, and return the kind of the results.

    The extension of `output_path` selects the format. With None, JSON Lines go to standard output.
    """
    from factorline.fork_pool import map_in_forks

    predictor = model.create_file_predictor(options, report_notice)
    if isinstance(source, DocumentPaths) and not predictor.accepts_multiple_files:
        raise InputError(f"A model for the {model.task} task reads one table at a time, not several files.")
    if options.explain:
        validate_explain_format(model.task, get_output_format(output_path))
    with predictor.open_input(source) as table:
        kept_columns = read_kept_columns(table, predictor.find_id_column(table)) if options.keep_columns else None
        plan = predictor.create_plan(table)
        writer = ResultWriter(output_path, plan.layout, kept_columns)

        def predict_chunk(arguments: tuple[int, list[InputRow], Any]) -> tuple[Chunk, list[str]]:
            first_row_number, input_rows, batch = arguments
            results, ignored = plan.predict_batch(batch)
            return writer.encode_batch(first_row_number, input_rows, results), ignored

        map_batches: Callable[..., Iterator[tuple[Chunk, list[str]]]] = map_in_forks if plan.can_fork else map
        chunks = map_batches(predict_chunk, writer.attach_input_rows(plan.batches))
        writer.write_chunks(_report_ignored(chunks, report_notice))
    return plan.layout.kind


def predict_frame(
    model: Model, frame: Any, options: BulkOptions, report_notice: NoticeCallback, listener: ProgressListener | None
) -> Any:
    """Return a data frame of the library of `frame` with one result for each of its rows."""
    adapter = get_frame_adapter(frame)
    layout, results = compute_results(model, frame, options, report_notice, listener)
    columns = layout.build_frame_columns(results, options.explain)
    if options.keep_columns:
        return adapter.rename_columns(rename_input_columns(adapter.get_column_names(), columns)).append_columns(columns)
    return adapter.create_frame(columns)


def compute_results(
    model: Model,
    source: Source,
    options: BulkOptions,
    report_notice: NoticeCallback,
    listener: ProgressListener | None = None,
) -> tuple[ResultLayout, list[Result]]:
    """Return the layout and the results for `source`. This never forks, since the caller's process may have threads."""
    predictor = model.create_file_predictor(options, report_notice)
    results: list[Result] = []
    with predictor.open_input(source) as table:
        plan = predictor.create_plan(table)
        for batch_results in _report_ignored(map(plan.predict_batch, plan.batches), report_notice):
            results += batch_results
            if listener:
                listener(Progress(fraction=len(results) / table.row_count, message="Predicting"))
    return plan.layout, results


def validate_explain_format(task: str | None, output_format: OutputFormat) -> None:
    """Raise an `InputError` unless `output_format` can hold the explanations of a model for `task`."""
    model_class = import_model_class(task)
    if output_format != "jsonl" and not (model_class and model_class.file_predictor_class.has_flat_explanations):
        raise InputError(
            f"The {output_format} format cannot hold --explain for the {task} task. Use JSON Lines (.jsonl)."
        )


def join_with_input(
    model: Model,
    source: Source,
    reader_options: ReaderOptions,
    batches: Iterable[Batch],
    kind: ResultKind,
    output_path: Path,
) -> None:
    """Write the result `batches` of the parts of `source` to `output_path`, beside the columns of `source`."""
    predictor = model.create_file_predictor(BulkOptions(reader_options), lambda notice: None)
    with predictor.open_input(source) as table:
        write_results(batches, output_path, kind, read_kept_columns(table, predictor.find_id_column(table)))


def split_file(
    model: Model,
    source: Source,
    reader_options: ReaderOptions,
    output_directory: Path,
    max_row_count: int,
    report_notice: NoticeCallback,
) -> list[Path]:
    """Split `source` into Parquet files of at most `max_row_count` rows, or into none if it has no more than that.

    The concatenated results of the parts equal the results of `source`.
    """
    predictor = model.create_file_predictor(BulkOptions(reader_options), report_notice)
    with predictor.open_input(source) as table:
        predictor.report_table_notes(table)
        return table.save_parts(output_directory, max_row_count)


def _report_ignored(chunks: Iterable[tuple[ChunkT, list[str]]], report_notice: NoticeCallback) -> Iterator[ChunkT]:
    """Yield the first element of each of `chunks`, and then report their ignored inputs in one notice."""
    ignored: dict[str, None] = {}
    for chunk, chunk_ignored in chunks:
        if len(ignored) <= _MAX_IGNORED_SHOWN:
            ignored.update(dict.fromkeys(chunk_ignored))
        yield chunk
    if ignored:
        suffix = "; and more" if len(ignored) > _MAX_IGNORED_SHOWN else ""
        report_notice(f"Not known to the model: {'; '.join(list(ignored)[:_MAX_IGNORED_SHOWN])}{suffix}.")
