"""Serve the web console. It is static files that call the same routes as any other client."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_STATIC_FILES = StaticFiles(directory=Path(__file__).parents[2] / "console")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # The browser then refuses to parse any string as markup, whatever the console's code tries.
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # Checked by ETag on each use, so an upgrade never mixes old and new modules.
}


@router.get("/")
async def get_console_page(request: Request) -> Response:
    return await get_console_file("index.html", request)


@router.get("/console/{path:path}")
async def get_console_file(path: str, request: Request) -> Response:
    response = await _STATIC_FILES.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
