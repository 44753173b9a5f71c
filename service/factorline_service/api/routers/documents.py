"""Label uploaded PDF, DOCX, HTML and text files. The fast path forwards a multipart `label` request to here."""

import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from starlette.datastructures import UploadFile

from factorline.errors import InputError
from factorline.io.archive import sanitize_name
from factorline.io.documents import DocumentReader
from factorline.tasks.label.documents import DocumentSchema
from factorline_service.api.forms import document_form_body, get_nonblank_fields, is_multipart, open_multipart_form
from factorline_service.api.middleware.fast_path import JsonBytesResponse
from factorline_service.api.problems import document_errors, parse_json
from factorline_service.api.schemas.labelling import LabelAnswer, LabelRequest, Top
from factorline_service.api.state import BEARER_SCHEME, ModelDependency, StateDependency
from factorline_service.limits import MAX_BODY_MB, MAX_ID_CHARACTERS, MEGABYTE
from factorline_service.serving.executors import BoundedExecutor

MAX_SECONDS_PER_REQUEST = 120
MAX_CHARACTERS_PER_REQUEST = MAX_BODY_MB * MEGABYTE
"""As much text as a JSON request can hold. Compressed files can hold far more."""

router = APIRouter(prefix="/v1/models/{name}", tags=["predictions"], dependencies=[BEARER_SCHEME])
_executor = BoundedExecutor("documents", thread_count=2, max_task_count=64)
_thread_state = threading.local()
"""Each thread of the executor reuses one `DocumentReader`, with its child process."""


class LabelFileOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    top: Top = 10
    threshold: float = Field(0.0, ge=0, le=1, description="Leave out labels that score less.")
    explain: bool = Field(False, description="Add each file's text, and the words that drove each label.")
    language: str | None = Field(None, max_length=40, description="Of the labels' names, among the label file's.")
    encoding: str = Field("", description="Of text files that are not Unicode, such as cp1250.")


_OPTIONS_ADAPTER = TypeAdapter(LabelFileOptions)
_FILES_SCHEMA = {
    "type": "array",
    "items": {"type": "string", "format": "binary"},
    "description": "PDF, DOCX, HTML or text.",
}


@router.post(
    "/label-files",
    response_model=LabelAnswer,
    responses=document_errors(400, 401, 403, 404, 413, 422, 503),
    openapi_extra=document_form_body(
        {"file": _FILES_SCHEMA, **_OPTIONS_ADAPTER.json_schema()["properties"]}, required="file"
    ),
)
async def label_files(served: ModelDependency, request: Request, state: StateDependency) -> Response:
    """Rank the labels of each uploaded file. One that cannot be read gets an `error`; if none can, all is refused."""
    served.require_operation("label")
    if not is_multipart(request.scope):
        raise InputError("Send the documents as a form, as in `curl -F file=@paper.pdf`.")
    async with open_multipart_form(request) as form:
        uploads = [part for part in form.getlist("file") if isinstance(part, UploadFile)]
        if not uploads or any(isinstance(part, UploadFile) != (key == "file") for key, part in form.multi_items()):
            raise InputError("Send each document as an uploaded part named `file`, as in `curl -F file=@paper.pdf`.")
        options, fields = _parse_form_fields(get_nonblank_fields(form), served.model.schema)
        documents = await _executor.run_task(lambda: _read_documents(uploads, options.encoding or None))
    if all("error" in document for document in documents):
        raise InputError(" ".join(document["error"] for document in documents[:5]))
    rows = [
        {"id": document["id"], "text": document["text"], **({} if "error" in document else fields)}
        for document in documents
    ]
    label_request = LabelRequest.model_validate({"documents": rows, **options.model_dump(exclude={"encoding"})})
    response_body = orjson.loads(await state.inference.label_documents(served, label_request))
    for result, document in zip(response_body["results"], documents, strict=True):
        if "error" in document:
            result["error"] = document["error"]
        if options.explain:
            result["text"] = document["text"]
    return JsonBytesResponse(orjson.dumps(response_body))


def _parse_form_fields(values: dict[str, Any], schema: DocumentSchema) -> tuple[LabelFileOptions, dict[str, Any]]:
    """Split `values` into the options, and the feature values that apply to every uploaded file."""
    fields = {
        key: value
        for key, value in values.items()
        if key not in LabelFileOptions.model_fields
        and schema.select_fields({key: value}).keys() & schema.feature_columns
    }
    option_values = {key: value for key, value in values.items() if key not in fields}
    return parse_json(_OPTIONS_ADAPTER, orjson.dumps(option_values)), fields


def _read_documents(uploads: list[UploadFile], encoding: str | None) -> list[dict[str, Any]]:
    reader: DocumentReader = vars(_thread_state).setdefault("reader", DocumentReader())
    documents = []
    character_count = 0
    deadline = time.monotonic() + MAX_SECONDS_PER_REQUEST
    with tempfile.TemporaryDirectory(prefix="factorline-") as temporary_directory:
        for upload in uploads:
            name = sanitize_name(upload.filename or "file")[-MAX_ID_CHARACTERS:]
            try:
                if time.monotonic() > deadline or character_count > MAX_CHARACTERS_PER_REQUEST:
                    raise InputError(f"{name} was not read, as the files before it reached the limit. Send it again.")
                path = Path(temporary_directory, "document")
                with path.open("wb") as output_file:
                    shutil.copyfileobj(upload.file, output_file)
                documents.append({"id": name, "text": reader.read_text(path, name, encoding)})
            except InputError as error:
                documents.append({"id": name, "text": "", "error": str(error)})
            character_count += len(documents[-1]["text"])
    return documents
