"""Authentication, authorisation, rate limits and body size limits, all decided before any of the body is read."""

from functools import lru_cache

from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from factorline_service.api.access import Caller, get_required_scope
from factorline_service.api.config import is_loopback, parse_host_name
from factorline_service.api.key_cache import add_local_access, extract_token
from factorline_service.api.middleware.body_limiter import BodyLimiter
from factorline_service.api.middleware.cors import is_cors_path
from factorline_service.api.request_controls import RequestControls
from factorline_service.limits import MAX_BODY_MB, MAX_DOCUMENT_UPLOAD_MB, MAX_INVALID_TOKENS

MIN_STRONG_TOKEN_LENGTH = 32

_UPLOAD_PATH_SUFFIXES = ("/retrain", "/predict", "/inspect")
"""The admin routes that write a form's files to disk. Any other would hold the whole body in memory."""

_PROXY_HEADERS = frozenset(
    {b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip"}
)
"""A request with any of these came through a proxy, so its caller may be anywhere."""

_Headers = dict[bytes, bytes]


class RequestAuthorizer:
    def __init__(self, routes: list[BaseRoute], controls: RequestControls) -> None:
        self._routes = routes
        self._key_cache = controls.key_cache
        self._rate_limiter = controls.rate_limiter
        self._is_local = controls.config.is_local
        self._is_on_loopback = is_loopback(controls.config.host)
        self._allowed_hosts = frozenset(map(parse_host_name, controls.config.allowed_hosts))
        self._allowed_origins = frozenset(origin.encode() for origin in controls.config.allowed_origins)
        self._max_upload_mb = controls.config.max_upload_mb

    async def authorize_request(self, scope: Scope, headers: _Headers, limiter: BodyLimiter) -> None:
        """Raise `HTTPException` to reject the request. Otherwise store its `Caller` in `scope`."""
        path = scope["path"]
        required_scope = get_required_scope(scope["method"], scope["path"])
        self._check_origin(headers, required_scope, path)
        address = scope["client"][0] if scope["client"] else ""
        caller = self._key_cache.anonymous_caller
        token = extract_token(headers[b"authorization"], path) if b"authorization" in headers else b""
        if token:
            authenticated_caller = self._key_cache.find_caller(token) if len(token) >= MIN_STRONG_TOKEN_LENGTH else None
            caller = authenticated_caller or await self._authenticate_with_limit(token, address) or caller
        if self._is_local and _PROXY_HEADERS.isdisjoint(headers):
            caller = add_local_access(caller)
        scope["caller"] = caller
        if required_scope == "open":  # Probes are never shed. No open route reads a body.
            return
        if required_scope not in caller.scopes:
            raise self._create_denial_error(scope, caller, required_scope)
        if not self._rate_limiter.try_acquire(caller.key or address, caller.rate_limit):
            raise self._rate_limiter.create_limit_error(f"The limit is {caller.rate_limit:,} requests a minute.")
        limit_mb = MAX_BODY_MB
        is_spooled = False
        if headers.get(b"content-type", b"").startswith(b"multipart/form-data"):
            is_spooled = required_scope == "admin" and path.endswith(_UPLOAD_PATH_SUFFIXES)
            if is_spooled:
                limit_mb = self._max_upload_mb
            elif path.endswith(("/label", "/label-files")):
                limit_mb = MAX_DOCUMENT_UPLOAD_MB
        limiter.admit_request(int(headers.get(b"content-length", 0)), limit_mb, is_spooled)

    def _check_origin(self, headers: _Headers, required_scope: str, path: str) -> None:
        """Reject a page from another site, which its Origin identifies or, after DNS rebinding, its Host.

        An image or a script is fetched without an Origin, and the browser then sends Sec-Fetch-Site.
        """
        host = headers.get(b"host", b"")
        if self._is_on_loopback and not _is_allowed_host(host, self._allowed_hosts):
            raise HTTPException(403, "Call this server as localhost, or name your Host header with --allow-host.")
        origin = headers.get(b"origin")
        if origin is not None:
            if origin in self._allowed_origins and is_cors_path(path):
                return
            address = origin.partition(b"://")[2]
            is_cross_origin = (
                address.lower() != host.lower()
                and parse_host_name(address.decode("latin-1")) not in self._allowed_hosts
            )
        else:
            is_cross_origin = (
                headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and required_scope != "open"
            )
        if is_cross_origin:
            raise HTTPException(
                403,
                "Pages from another origin may not call this server. Call it from a server, or, for the routes under "
                "/annif/v1, name the page's origin with --allow-origin. "
                "If this is its own console behind a proxy, name the proxy's host with --allow-host.",
            )

    async def _authenticate_with_limit(self, token: bytes, address: str) -> Caller | None:
        """Limit token guessing. Valid strong tokens skip this, so a guesser behind one proxy cannot lock them out."""
        failure_key = f"wrong tokens from {address}"
        if self._rate_limiter.get_request_count(failure_key) >= MAX_INVALID_TOKENS:
            raise self._rate_limiter.create_limit_error(
                f"This address has sent {MAX_INVALID_TOKENS} wrong tokens in a minute."
            )
        caller = self._key_cache.find_caller(token) or await self._key_cache.refresh_and_find_caller(token)
        if not caller:
            self._rate_limiter.try_acquire(failure_key, MAX_INVALID_TOKENS)
        return caller

    def _create_denial_error(self, scope: Scope, caller: Caller, required_scope: str) -> HTTPException:
        if required_scope == "admin" and not scope["path"].startswith("/admin"):  # Probably a mistyped path.
            matches = {route.matches(dict(scope))[0] for route in self._routes}
            if Match.FULL not in matches:
                return HTTPException(405 if Match.PARTIAL in matches else 404)
        if caller.key:
            return HTTPException(
                403, f"This key's scope is too narrow: the route needs a key with the {required_scope} scope."
            )
        detail = (
            f"Send the header `Authorization: Bearer TOKEN` with a key of the {required_scope} scope that has not "
            "expired, or with the admin token: the server's FACTORLINE_ADMIN_TOKEN, or else the file admin-token in "
            "its home."
        )
        challenge = 'Basic realm="Factorline", Bearer' if scope["path"].startswith("/annif/") else "Bearer"
        return HTTPException(401, detail, {"WWW-Authenticate": challenge})


@lru_cache(maxsize=16)
def _is_allowed_host(host: bytes, allowed_hosts: frozenset[str]) -> bool:
    name = parse_host_name(host.decode("latin-1"))
    return is_loopback(name) or name in allowed_hosts
