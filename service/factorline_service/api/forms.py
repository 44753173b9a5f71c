"""Read a form with uploaded files, and describe one in OpenAPI."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.types import Scope

from factorline_service.limits import MAX_FIELDS, MAX_UPLOADED_FILES


class _CompletionTrackingParser(MultiPartParser):
    """Starlette silently drops a truncated part, and the model would then be retrained without that file."""

    is_complete = False

    def on_end(self) -> None:
        self.is_complete = True


def is_multipart(scope: Scope) -> bool:
    return dict(scope["headers"]).get(b"content-type", b"").startswith(b"multipart/form-data")


@asynccontextmanager
async def open_multipart_form(request: Request) -> AsyncIterator[FormData]:
    """Parse the body of `request`. The uploaded files stay open until the block exits."""
    parser = _CompletionTrackingParser(
        request.headers, request.stream(), max_files=MAX_UPLOADED_FILES, max_fields=MAX_FIELDS
    )
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, error.message) from None
    try:
        if not parser.is_complete and request.headers.get("content-length") != "0":
            raise HTTPException(400, "The multipart body ends before its closing boundary. Send it again, whole.")
        yield form
    finally:
        await form.close()


def get_nonblank_fields(form: FormData) -> dict[str, Any]:
    """Return the non-file fields of `form`, without the blank ones, which a browser also sends."""
    return {key: value for key, value in form.items() if isinstance(value, str) and value}


def document_form_body(properties: dict[str, Any], required: str | None = None) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that reads its body with `open_multipart_form`."""
    schema: dict[str, Any] = {"type": "object", "properties": properties}
    if required:
        schema["required"] = [required]
    return {"requestBody": {"required": bool(required), "content": {"multipart/form-data": {"schema": schema}}}}
