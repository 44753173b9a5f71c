"""The scope that each request requires. An unlisted route requires `admin`, so a new route is closed by default."""

import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from factorline_service.db.api_keys import KeyScope

GRANTED_SCOPES: dict[KeyScope, frozenset[KeyScope]] = {
    "predict": frozenset({"predict"}),
    "feedback": frozenset({"predict", "feedback"}),
    "metrics": frozenset({"metrics"}),
    "admin": frozenset({"predict", "feedback", "metrics", "admin"}),
}

_READ_PATTERN = re.compile(
    r"(?P<predict>/v1/.*|/annif/v1(?:/.*)?)"
    r"|(?P<open>/|/console(?:/.*)?|/favicon\.ico|/health/(?:live|ready)|/docs|/openapi\.json|/static-offline-docs/.*)"
    r"|(?P<metrics>/metrics)"
)
_POST_PATTERN = re.compile(
    r"(?P<predict>/v1/models/[^/]+/(?:label|label-files|embed|score|recommend|audience|similar)"
    r"|/annif/v1/projects/[^/]+/suggest(?:-batch)?)"
    r"|(?P<feedback>/v1/models/[^/]+/feedback|/annif/v1/projects/[^/]+/learn)"
)
_PATTERNS_BY_METHOD = {"GET": _READ_PATTERN, "HEAD": _READ_PATTERN, "POST": _POST_PATTERN}
ACCESS_PATH = "/v1/access"
"""The route that lists the caller's scopes."""


def get_required_scope(method: str, path: str) -> str:
    """Return the scope that `method` on `path` requires, or `open` if it requires none."""
    if method == "GET" and path == ACCESS_PATH:
        return "open"
    pattern = _PATTERNS_BY_METHOD.get(method)
    match = pattern.fullmatch(path) if pattern else None
    return (match and match.lastgroup) or "admin"


@dataclass(frozen=True)
class Caller:
    """The identity of a request. `RequestAuthorizer` stores it in the ASGI scope."""

    key: str | None
    """A key's id, `admin-token`, or None without a valid token."""
    scopes: frozenset[KeyScope]
    is_trusted: bool
    """Whether the caller may see operational details of a model, such as its files and paths."""
    rate_limit: int
    expires_at: float | None = None


async def _is_trusted(request: Request) -> bool:
    return "caller" in request.scope and request.scope["caller"].is_trusted


IsTrusted = Annotated[bool, Depends(_is_trusted)]


async def _is_admin(request: Request) -> bool:
    return "caller" in request.scope and "admin" in request.scope["caller"].scopes


IsAdmin = Annotated[bool, Depends(_is_admin)]
