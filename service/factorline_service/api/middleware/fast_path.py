"""Call the handlers of the busiest routes directly. FastAPI's routing and dependencies cost more than most predictions.

Such a route is declared once, in its router, and marked with `use_fast_path`. FastAPI reads the declaration for the
OpenAPI document, and `FastPathMiddleware` reads the same declaration to dispatch requests to the same handler.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from factorline_service.api.access import Caller
from factorline_service.api.forms import is_multipart
from factorline_service.api.problems import parse_json, parse_query
from factorline_service.api.query_parameters import reject_unknown_parameters
from factorline_service.api.state import WorkerState
from factorline_service.serving.served_model import ServedModel

Handler = Callable[[Any, Any, WorkerState], Awaitable[Response]]
"""Takes `(served_model, parsed_request, state)`, or `(model_name, request, state)` if it reads the `Request` itself."""
HandlerT = TypeVar("HandlerT", bound=Handler)
AccessCheck = Callable[[Caller, ServedModel], None]

_JSON_CONTENT_TYPE = (b"content-type", b"application/json")


class JsonBytesResponse(Response):
    """A 200 response with an already serialised JSON body. It skips the general header handling of `Response`."""

    media_type = "application/json"
    status_code = 200
    background = None

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.raw_headers = [_JSON_CONTENT_TYPE, (b"content-length", b"%d" % len(body))]


@dataclass(frozen=True)
class _FastPathOptions:
    check_access: AccessCheck | None
    multipart_suffix: str | None


_options_by_handler: dict[Handler, _FastPathOptions] = {}


def use_fast_path(
    *, check_access: AccessCheck | None = None, multipart_suffix: str | None = None
) -> Callable[[HandlerT], HandlerT]:
    """Mark the handler of a route whose path ends in `/{model}/operation`. See `Handler` for its parameters.

    Args:
        check_access: Raises if the caller may not use this route of this model. It runs before the body is read.
        multipart_suffix: If it is not None, a multipart request goes to FastAPI, with this appended to its path.
    """

    def mark_handler(handler: HandlerT) -> HandlerT:
        _options_by_handler[handler] = _FastPathOptions(check_access, multipart_suffix)
        return handler

    return mark_handler


class _FastRoute:
    def __init__(self, route: APIRoute) -> None:
        self.template = route.path
        self.handler: Handler = route.endpoint
        self.options = _options_by_handler[route.endpoint]
        (self.path_parameter,) = route.param_convertors
        _, request_parameter, _ = inspect.signature(route.endpoint).parameters.values()
        request_type = request_parameter.annotation
        request_type = getattr(request_type, "__origin__", request_type)  # A query is `Annotated[Model, Query()]`.
        self.request_adapter: TypeAdapter[Any] | None = None if request_type is Request else TypeAdapter(request_type)


class FastPathMiddleware:
    """Dispatches the marked ones among `routes`, and passes every other request to `api`.

    `RequestMiddleware` turns the exceptions that a handler raises into responses.
    """

    def __init__(self, api: ASGIApp, routes: Iterable[BaseRoute], state: WorkerState) -> None:
        self.api = api
        self._state = state
        self._routes: dict[tuple[str, str, str], _FastRoute] = {}
        """By the method and the parts of the path before and after the model's name."""
        for route in routes:
            if isinstance(route, APIRoute) and route.endpoint in _options_by_handler:
                prefix, _, operation = route.path.rsplit("/", 2)
                for method in route.methods or ():
                    self._routes[method, prefix, operation] = _FastRoute(route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path_parts = scope["path"].rsplit("/", 2) if scope["type"] == "http" else []
        if len(path_parts) != 3 or not path_parts[1]:
            return await self.api(scope, receive, send)
        prefix, model_name, operation = path_parts
        route = self._routes.get((scope["method"], prefix, operation))
        if route is None:
            return await self.api(scope, receive, send)
        if route.options.multipart_suffix is not None and is_multipart(scope):
            scope["path"] += route.options.multipart_suffix
            return await self.api(scope, receive, send)

        scope["template"] = route.template
        scope["path_params"] = {route.path_parameter: model_name}
        response = await self._call_handler(route, model_name, scope, receive)
        await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
        return await send({"type": "http.response.body", "body": response.body})

    async def _call_handler(self, route: _FastRoute, model_name: str, scope: Scope, receive: Receive) -> Response:
        state = self._state
        is_get = scope["method"] == "GET"
        if not is_get and scope["query_string"]:  # The query model of a GET route forbids unknown fields itself.
            reject_unknown_parameters(scope["query_string"])
        if route.options.check_access:
            route.options.check_access(scope["caller"], await state.registry.get_model(model_name))
        if route.request_adapter is None:
            return await route.handler(model_name, Request(scope, receive), state)

        content = scope["query_string"] if is_get else await read_body(receive)
        served = await state.registry.get_model(model_name)
        parse_content = parse_query if is_get else parse_json
        return await route.handler(served, parse_content(route.request_adapter, content), state)


async def read_body(receive: Receive) -> bytes:
    """Read a whole body, without the asynchronous generator of `Request.body`."""
    chunks = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
