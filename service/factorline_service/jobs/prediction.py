"""Predict for a large file in a job.

The job runs once to split its input, and then waits in the queue. Each part is a job of its own, which any worker may
take and which is retried like any other. When all have succeeded, the job runs again to join their results.
"""

import uuid
from pathlib import Path
from typing import Literal

from factorline.bulk import validate_explain_format
from factorline.settings import ReaderOptions
from factorline_service.db.change_counters import read_counters
from factorline_service.db.jobs import finish_job, insert_job, update_job_row, update_parent_progress
from factorline_service.home import Home
from factorline_service.jobs.attempt import JobAttempt, LeaseLostError
from factorline_service.jobs.submit import Upload, reserve_job
from factorline_service.jobs.supervisor import run_in_child_process
from factorline_service.lifecycle.listing import describe_version
from factorline_service.storage.prediction_jobs import (
    PredictionOptions,
    PredictionRequest,
    PredictionStep,
    get_interim_key,
    get_result_key,
)
from factorline_service.storage.storage import receive_file

_MAX_NOTICE_COUNT = 20


def submit_prediction(
    home: Home, model: str, upload: Upload, options: PredictionOptions, reader_options: ReaderOptions
) -> str:
    """Queue a prediction job for the model's active version, and return its id."""
    version = home.models.get_active_number(model)
    if options.explain:
        task = describe_version(home, home.models.get_version(model, version), version).task
        validate_explain_format(task, options.format)
    deletions = read_counters(home.database, model).deletion_count
    with reserve_job(home, model, "predict") as job:
        file, local_path = receive_file(home.storage.get_job_directory(job.id), *upload)
        source = f"{get_interim_key(job.id)}/input/{file.name}"
        request = PredictionRequest(
            version=version, source=source, options=options, layout=reader_options, deletions=deletions
        )
        home.storage.files.put_file(request.source, local_path)
        home.jobs.update_job(job, request=request.model_dump(mode="json"), is_foreground=False)
    home.notify_change()
    return job.id


def run_prediction_job(attempt: JobAttempt) -> None:
    home = attempt.home
    job = attempt.job
    request = PredictionRequest.model_validate(job.request)
    if request.parts:
        parts = home.jobs.list_parts(job.id)
        notices = dict.fromkeys(notice for related_job in (job, *parts) for notice in related_job.notices)
        for notice in list(notices)[:_MAX_NOTICE_COUNT]:
            attempt.report_notice(notice)
        request.holds = PredictionRequest.model_validate(parts[0].request).holds
        keys = [_get_part_result_key(job.id, part.id) for part in parts]
        if request.options.keep_columns:
            keys.append(request.source)
        output_directory = _run_step(attempt, "join", request, keys)
    else:
        output_directory = _run_step(attempt, "split", request, [request.source])
        part_paths = sorted(path for path in output_directory.glob("*.parquet") if path.stem != "result")
        if part_paths:
            _create_part_jobs(attempt, request, part_paths)
            return
    home.storage.files.put_file(get_result_key(job.id, request), output_directory / f"result.{request.options.format}")
    with home.database.begin_write() as connection:
        job_fields = attempt.get_job_summary() | {"progress": 1, "version": request.version}
        if not finish_job(
            connection, job, "succeeded", f"The answers are at /admin/jobs/{job.id}/result.", **job_fields
        ):
            raise LeaseLostError("The job was ended or handed on while it ran.")


def run_part_job(attempt: JobAttempt) -> None:
    home = attempt.home
    job = attempt.job
    assert job.parent
    request = PredictionRequest.model_validate(job.request)
    output_directory = _run_step(attempt, "answer", request, [request.source])
    home.storage.files.put_file(_get_part_result_key(job.parent, job.id), output_directory / "result.jsonl")
    stored_request = request.model_dump(mode="json") | {
        "holds": (output_directory / "holds").read_text(encoding="utf-8")
    }
    with home.database.begin_write() as connection:
        if finish_job(connection, job, "succeeded", "Answered.", request=stored_request, **attempt.get_job_summary()):
            update_parent_progress(connection, job.parent)


def _create_part_jobs(attempt: JobAttempt, request: PredictionRequest, part_paths: list[Path]) -> None:
    home = attempt.home
    job = attempt.job
    keys = [f"{get_interim_key(job.id)}/parts/{part_path.name}" for part_path in part_paths]
    for key, part_path in zip(keys, part_paths, strict=True):
        attempt.check_interruption()
        home.storage.files.put_file(key, part_path)
    parent_request = request.model_dump(mode="json")
    parent_fields = {
        "state": "queued",
        "request": parent_request | {"parts": len(keys)},
        "detail": f"Split into {len(keys):,} parts.",
    }
    part_request = parent_request | {"options": parent_request["options"] | {"format": "jsonl", "keep_columns": False}}
    with home.database.begin_write() as connection:
        if update_job_row(connection, job, **parent_fields, **attempt.get_job_summary()):
            for key in keys:
                part = {
                    "id": uuid.uuid4().hex,
                    "model": job.model,
                    "kind": "part",
                    "parent": job.id,
                    "is_foreground": False,
                }
                insert_job(connection, **part, request=part_request | {"source": key})


def _run_step(
    attempt: JobAttempt, step: Literal["split", "answer", "join"], request: PredictionRequest, keys: list[str]
) -> Path:
    home = attempt.home
    output_directory = attempt.directory / "out"
    output_directory.mkdir()
    sources = list(map(home.storage.files.get_file, keys))
    prediction_step = PredictionStep(
        step=step,
        home=home.root,
        model=attempt.job.model,
        request=request,
        sources=sources,
        output_directory=output_directory,
    )
    run_in_child_process(attempt, "factorline_service.jobs.prediction_process", prediction_step)
    return output_directory


def _get_part_result_key(job_id: str, part_id: str) -> str:
    return f"{get_interim_key(job_id)}/answers/{part_id}.jsonl"
