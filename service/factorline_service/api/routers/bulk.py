"""Predict for a whole file in a job, which is split across the workers."""

import asyncio

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from pydantic import TypeAdapter
from starlette.datastructures import FormData, UploadFile

from factorline.errors import InputError, NotFoundError
from factorline.io.output import BINARY_MEDIA_TYPES
from factorline.settings import ReaderOptions
from factorline_service.api.forms import document_form_body, get_nonblank_fields, is_multipart, open_multipart_form
from factorline_service.api.problems import document_errors, parse_json
from factorline_service.api.routers.jobs import describe_accepted_job
from factorline_service.api.state import BEARER_SCHEME, ModelName, StateDependency
from factorline_service.errors import ConflictError
from factorline_service.feedback.result_erasure import RESULT_REMOVED_DETAIL
from factorline_service.home import Home
from factorline_service.jobs.cleanup import RESULT_RETENTION_DAYS
from factorline_service.jobs.description import JobAnswer
from factorline_service.jobs.prediction import submit_prediction
from factorline_service.jobs.submit import Upload
from factorline_service.storage.prediction_jobs import PredictionOptions, PredictionRequest, get_result_key

router = APIRouter(
    prefix="/admin", tags=["jobs"], dependencies=[BEARER_SCHEME], responses=document_errors(401, 403, 404, 422)
)

_READER_OPTION_NAMES = ("id_column", "text_columns", "user_column", "item_column", "time_format", "encoding", "sheet")
_MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv", **BINARY_MEDIA_TYPES}
_OPTIONS_ADAPTER = TypeAdapter(PredictionOptions)
_FORM_FIELDS = {
    "data": {"type": "string", "format": "binary", "description": "The rows, as for `factorline predict`."},
    **PredictionOptions.model_json_schema()["properties"],
    **{
        name: ReaderOptions.model_json_schema()["properties"][name] | {"examples": [""]}
        for name in _READER_OPTION_NAMES
    },
}


@router.post(
    "/models/{name}/predict",
    status_code=202,
    responses=document_errors(400, 413, 429, 507),
    openapi_extra=document_form_body(_FORM_FIELDS, required="data"),
)
async def predict_file(name: ModelName, request: Request, response: Response, state: StateDependency) -> JobAnswer:
    """Answer every row of an uploaded file in the background, with the version that is active now."""
    if not is_multipart(request.scope):
        raise InputError("Send the file as a form, as in `curl -F data=@rows.csv`.")
    async with open_multipart_form(request) as form:
        job_id = await asyncio.to_thread(submit_prediction, state.home, name, _get_upload(form), *_parse_options(form))
    return await describe_accepted_job(state.home, job_id, response)


@router.get(
    "/jobs/{job}/result",
    response_class=FileResponse,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}, **document_errors(409)},
)
async def get_result(job: str, state: StateDependency) -> FileResponse:
    """Download a prediction job's answers, in the order of its input."""
    return await asyncio.to_thread(_create_result_response, state.home, job)


def _get_upload(form: FormData) -> Upload:
    files = [(key, value) for key, value in form.multi_items() if isinstance(value, UploadFile)]
    if [key for key, _ in files] != ["data"]:
        raise InputError("Send one file, as `data`: `curl -F data=@rows.csv`.")
    _, file = files[0]
    return Upload(file.filename or "data", file.file)


def _parse_options(form: FormData) -> tuple[PredictionOptions, ReaderOptions]:
    values = get_nonblank_fields(form)
    if "text_columns" in values:
        values["text_columns"] = form.getlist("text_columns")
    reader_options = ReaderOptions.from_values(
        **{name: values.pop(name) for name in _READER_OPTION_NAMES if name in values}
    )
    return parse_json(_OPTIONS_ADAPTER, orjson.dumps(values)), reader_options


def _create_result_response(home: Home, job_id: str) -> FileResponse:
    job = home.jobs.get_job(job_id)
    if job.kind != "predict":
        raise NotFoundError("Only a prediction job has a result to download.")
    if job.state != "succeeded":
        raise ConflictError(f"The job has no result, as it has not succeeded. GET /admin/jobs/{job_id} says how it is.")
    prediction_request = PredictionRequest.model_validate(job.request)
    key = get_result_key(job_id, prediction_request)
    if not home.storage.files.has_key(key):
        cause = (
            RESULT_REMOVED_DETAIL
            if job.detail == RESULT_REMOVED_DETAIL
            else f"The result is gone: results are kept for {RESULT_RETENTION_DAYS} days."
        )
        raise NotFoundError(f"{cause} Send the file again.")
    filename = f"{job.model}-{prediction_request.version}.{prediction_request.options.format}"
    return FileResponse(
        home.storage.files.get_file(key), media_type=_MEDIA_TYPES[prediction_request.options.format], filename=filename
    )
