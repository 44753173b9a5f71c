"""Every error leaves the server as `application/problem+json` (RFC 9457), with a `detail` that says what to change."""

import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, TypeAdapter, ValidationError
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from factorline.errors import FactorlineError, InputError, NotFoundError, VersionError
from factorline_service.errors import BusyError, ConflictError, OverloadedError, UnavailableError
from factorline_service.limits import MAX_FIELDS
from factorline_service.storage.disk_reserve import is_disk_full

MEDIA_TYPE = "application/problem+json"

_MAX_REPORTED_ERRORS = 5
_STATUS_BY_ERROR: dict[type[Exception], int] = {
    InputError: 422,
    NotFoundError: 404,
    ConflictError: 409,
    VersionError: 409,
    BusyError: 429,
    OverloadedError: 503,
    UnavailableError: 503,
}
_RETRY_SECONDS: dict[type[Exception], int] = {OverloadedError: 1, BusyError: 30}

T = TypeVar("T")

log = logging.getLogger(__name__)


class Problem(BaseModel):
    title: str
    status: int
    detail: str


def document_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` for the error `statuses` of a route."""
    content = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def document_json_body(adapter: TypeAdapter[Any], required: bool = True) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that uses `parse_json`. `complete_openapi_schema` moves its `$defs`."""
    schema = adapter.json_schema(ref_template="#/components/schemas/{model}")
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}


def parse_json(adapter: TypeAdapter[T], body: bytes) -> T:
    """Validate `body` as JSON regardless of its Content-Type, so that a plain `curl -d` works."""
    try:
        return adapter.validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise InputError(_format_validation_errors(error.errors(include_input=False))) from None


def parse_query(adapter: TypeAdapter[T], query: bytes) -> T:
    if query.count(b"&") >= MAX_FIELDS:
        raise InputError(f"A query or form has at most {MAX_FIELDS:,} fields. Write & inside a value as %26.")
    try:
        return adapter.validate_python(dict(parse_qsl(query.decode(errors="replace"), keep_blank_values=True)))
    except ValidationError as error:
        field_errors = [
            field_error | {"loc": ("query", *field_error["loc"])} for field_error in error.errors(include_input=False)
        ]
        for field_error in field_errors:
            if field_error["type"] == "extra_forbidden":
                field_error["msg"] = "Unknown query parameter"
        raise InputError(_format_validation_errors(field_errors)) from None


def create_problem_response(error: Exception, scope: Scope | None = None) -> Response:
    """Convert `error` to a response. With `scope`, an untrusted caller is not shown the paths of a damaged version."""
    status = 500
    detail = "The server met an unexpected error. Its log has the cause."
    headers = None
    if isinstance(error, HTTPException):
        status = error.status_code
        detail = error.detail
        headers = error.headers
        if detail == HTTPStatus(status).phrase:
            detail += ". /docs lists the routes and their methods."
    elif isinstance(error, RequestValidationError):
        status = 422
        detail = _format_validation_errors(error.errors())
    elif isinstance(error, FactorlineError):
        status = next((code for error_type, code in _STATUS_BY_ERROR.items() if isinstance(error, error_type)), 500)
        detail = str(error)
        if type(error) in _RETRY_SECONDS:
            headers = {"Retry-After": str(_RETRY_SECONDS[type(error)])}
        if isinstance(error, UnavailableError) and scope and "caller" in scope and not scope["caller"].is_trusted:
            detail = "No version can be loaded at present. An admin is told why."
    elif isinstance(error, ClientDisconnect):
        status = 400
        detail = "The connection closed before the body had arrived."
    elif is_disk_full(error):
        status = 507
        detail = "The server's disk is full."
    elif isinstance(error, OperationalError | ConnectionError):
        resource = "records" if isinstance(error, OperationalError) else "stored files"
        status = 503
        detail = f"The {resource} cannot be reached. Try again in a moment."
        headers = {"Retry-After": "5"}
        log.error("The %s cannot be reached (%s).", resource, type(getattr(error, "orig", error)).__name__)
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail.encode(errors="replace").decode()}
    return Response(orjson.dumps(body), status, headers, MEDIA_TYPE)


def install_error_handlers(app: FastAPI) -> None:
    async def handle_error(request: Request, error: Exception) -> Response:
        return create_problem_response(error, request.scope)

    for error_type in (
        HTTPException,
        RequestValidationError,
        FactorlineError,
        ClientDisconnect,
        OperationalError,
        Exception,
    ):
        app.add_exception_handler(error_type, handle_error)


def _format_validation_errors(field_errors: Sequence[Any]) -> str:
    """Name each invalid field. Its value is never echoed: it may be huge, private or not valid JSON."""
    if field_errors[0]["type"] == "json_invalid":
        cause = field_errors[0]["ctx"]["error"]
        hint = " A \\uD800 to \\uDFFF escape needs the other half of its surrogate pair." if "hex" in cause else ""
        return f"The body must be JSON in UTF-8, as /docs shows: {cause}.{hint}"
    messages = []
    for field_error in field_errors[:_MAX_REPORTED_ERRORS]:
        location = ".".join(map(str, field_error["loc"]))[:200] or "body"
        messages.append(f"{location}: {field_error['msg']}")
    remainder = (
        f"; and {len(field_errors) - _MAX_REPORTED_ERRORS} more" if len(field_errors) > _MAX_REPORTED_ERRORS else ""
    )
    return f"{'; '.join(messages)}{remainder}."
