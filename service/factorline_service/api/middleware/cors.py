"""CORS for Annif's browser clients. No other route can be called from another origin."""

from collections.abc import Collection

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send


def is_cors_path(path: str) -> bool:
    return path.startswith("/annif/v1/") or path == "/annif/v1"


class AnnifCorsMiddleware:
    """Wraps `RequestMiddleware`, because a preflight has no token and a page must be able to read an error response."""

    def __init__(self, app: ASGIApp, allowed_origins: Collection[str]) -> None:
        self._app = app
        self._cors_app = CORSMiddleware(
            app,
            allow_origins=allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
            expose_headers=["Retry-After", "X-Request-Id"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and is_cors_path(scope["path"]):
            await self._cors_app(scope, receive, send)
        else:
            await self._app(scope, receive, send)
