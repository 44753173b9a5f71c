"""Give each request an id, authorise it, and count and log it when it ends."""

import itertools
import logging
import re
import secrets
from time import perf_counter

from starlette.types import ASGIApp, Receive, Scope, Send

from factorline_service import logs
from factorline_service.api.middleware.authorization import RequestAuthorizer
from factorline_service.api.middleware.body_limiter import BodyLimiter
from factorline_service.api.problems import create_problem_response
from factorline_service.api.request_controls import RequestControls

_REQUEST_ID_PATTERN = re.compile(rb"[\w.:=+/-]{1,128}")

log = logging.getLogger("factorline_service.requests")


class RequestMiddleware:
    """The outermost ASGI middleware. It passes a request to `app` only if `authorizer` accepts it."""

    def __init__(self, app: ASGIApp, authorizer: RequestAuthorizer, controls: RequestControls) -> None:
        self.app = app
        self.controls = controls
        self._authorizer = authorizer
        self._access_log = controls.config.access_log
        self._registry = controls.state.registry
        self._id_prefix = secrets.token_hex(6).encode()
        self._request_numbers = itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time = perf_counter()
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not request_id or not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = b"%b-%d" % (self._id_prefix, next(self._request_numbers))
        logs.request_id.set(request_id)
        limiter = BodyLimiter(self.controls.in_flight, request_id, receive, send)
        try:
            await self._authorizer.authorize_request(scope, headers, limiter)
            await self.app(scope, limiter.receive_message, limiter.send_message)
        except Exception as error:
            response = create_problem_response(error, scope)
            if response.status_code == 500:
                log.exception("The request failed.")
            if not limiter.status:
                await response(scope, receive, limiter.send_message)
        finally:
            limiter.release_request()
            self._record_request(scope, limiter.status, perf_counter() - start_time)

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        """Record only the route's template and the name of a known model, since the rest of a URL is user data."""
        route = scope.get("template") or getattr(scope.get("route"), "path", "")
        method = scope["method"] if route else ""
        path_parameters = scope.get("path_params", {})
        model_name = path_parameters.get("name") or path_parameters.get("project_id")
        is_known_model = model_name in self._registry.served_models or model_name in self._registry.load_failures
        model_label = model_name if is_known_model else ""
        self.controls.metrics.record_request(method, route or "other", model_label, status, seconds)
        if self._access_log or status == 500 or (route.startswith("/admin") and method not in ("GET", "HEAD")):
            fields = {
                "method": scope["method"],
                "route": route or "other",
                # A successful request may have just deleted the model, or started its first training.
                "model": model_name if is_known_model or 200 <= status < 300 else None,
                "status": status,
                "milliseconds": round(seconds * 1000, 3),
                "client": scope["client"] and scope["client"][0],
                "key": scope["caller"].key if "caller" in scope else None,
            }
            log.info("request", extra={"fields": fields})
