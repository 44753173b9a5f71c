"""The child process of a prediction job. It writes Parquet parts, or else a result and a file with its kind."""

import shutil
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import orjson

from factorline.bulk import BulkOptions, join_with_input, predict_file, split_file
from factorline.io.options import inherit_reader_options
from factorline.io.output import write_results
from factorline.io.result_layout import Batch
from factorline.job_config import Progress, ProgressListener
from factorline.job_process import run_job_process
from factorline_service.feedback.online_model import load_online_model
from factorline_service.home import Home
from factorline_service.storage.prediction_jobs import PredictionStep

_LINES_PER_BATCH = 1000


def run_prediction_step(prediction_step: PredictionStep, listener: ProgressListener) -> None:
    def report_notice(message: str) -> None:
        listener(Progress(fraction=0, message=message, notice=True))

    options = prediction_step.request.options
    source = prediction_step.sources[0]
    output_path = prediction_step.output_directory / f"result.{options.format}"
    if prediction_step.step == "join" and not options.keep_columns:
        return _join_results(prediction_step, output_path)
    model = load_online_model(Home(prediction_step.home), prediction_step.model, prediction_step.request.version)
    reader_options = inherit_reader_options(
        model.settings, prediction_step.request.layout.model_dump(exclude_none=True)
    )
    if prediction_step.step == "join":
        assert prediction_step.request.holds
        *result_paths, source = prediction_step.sources
        batches = _read_result_batches(result_paths)
        return join_with_input(model, source, reader_options, batches, prediction_step.request.holds, output_path)
    if prediction_step.step == "split" and split_file(
        model, source, reader_options, prediction_step.output_directory, options.part_rows, report_notice
    ):
        return None
    bulk_options = BulkOptions(
        reader_options,
        top=options.top,
        threshold=options.threshold,
        explain=options.explain,
        include_seen=options.include_seen,
        keep_columns=options.keep_columns,
    )
    (prediction_step.output_directory / "holds").write_text(
        predict_file(model, source, output_path, bulk_options, report_notice), encoding="utf-8"
    )
    return None


def _join_results(prediction_step: PredictionStep, output_path: Path) -> None:
    assert prediction_step.request.holds
    if prediction_step.request.options.format != "jsonl":
        write_results(_read_result_batches(prediction_step.sources), output_path, prediction_step.request.holds)
        return
    with output_path.open("wb") as output_file:
        for path in prediction_step.sources:
            with path.open("rb") as part_file:
                shutil.copyfileobj(part_file, output_file)


def _read_result_batches(paths: list[Path]) -> Iterator[Batch]:
    for path in paths:
        with path.open("rb") as lines:
            while batch := list(map(orjson.loads, islice(lines, _LINES_PER_BATCH))):
                yield batch


if __name__ == "__main__":
    sys.exit(run_job_process(PredictionStep, run_prediction_step))
