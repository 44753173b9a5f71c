"""Refuse query parameters that a route does not declare, since a caller expects each one to take effect."""

from collections.abc import Collection
from urllib.parse import parse_qsl

from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Cookie, Header, Path
from fastapi.routing import APIRoute

from factorline.errors import InputError

_names_by_route: dict[str, frozenset[str]] = {}


def reject_unknown_parameters(query_string: bytes, known_names: Collection[str] = ()) -> None:
    """Raise `InputError` for the first parameter of `query_string` that is not in `known_names`."""
    for name, _ in parse_qsl(query_string.decode(errors="replace"), keep_blank_values=True):
        if name not in known_names:
            accepted = ", ".join(sorted(known_names)) or "no query parameters"
            raise InputError(f"Unknown query parameter {name[:80]!r}. This route takes {accepted}.")


async def check_query_parameters(request: Request) -> None:
    """A dependency of every route. The console's static files are outside the API schema, and are not checked."""
    route = request.scope["route"]
    query_string = request.scope["query_string"]
    if not query_string or not route.include_in_schema:
        return
    if route.unique_id not in _names_by_route:
        _names_by_route[route.unique_id] = _get_declared_names(route)
    reject_unknown_parameters(query_string, _names_by_route[route.unique_id])


def _get_declared_names(route: APIRoute) -> frozenset[str]:
    # The fields of a query model have a plain `FieldInfo`, so exclude the other locations instead of matching `Query`.
    fields = get_flat_params(route.dependant)
    names = {field.alias for field in fields if not isinstance(field.field_info, Path | Header | Cookie)}
    extra_parameters = (route.openapi_extra or {}).get("parameters", [])
    names.update(parameter["name"] for parameter in extra_parameters if parameter["in"] == "query")
    return frozenset(names)
