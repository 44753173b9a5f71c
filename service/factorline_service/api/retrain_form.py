"""Read the body of a retrain request: nothing, a form with files and settings, or settings as JSON."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request
from pydantic import TypeAdapter
from starlette.datastructures import FormData, UploadFile

from factorline.errors import InputError
from factorline.settings import Settings
from factorline_service.api.config import BUILT_IN_ENCODERS
from factorline_service.api.forms import document_form_body, get_nonblank_fields, is_multipart, open_multipart_form
from factorline_service.api.problems import parse_json
from factorline_service.jobs.submit import Upload

_SIDE_TABLE_DESCRIPTIONS = {
    "labels": "The label file: ids, names, synonyms and descriptions.",
    "items": "A table that describes the items, one a row.",
    "users": "A table that describes the users, one a row.",
    "vectors": "Word vectors that the text CNN starts from.",
}
_SETTING_SCHEMAS = Settings.model_json_schema()["properties"]
_REPEATABLE_SETTINGS = {
    name
    for name, schema in _SETTING_SCHEMAS.items()
    if any(variant.get("type") in ("array", "object") for variant in schema.get("anyOf", [schema]))
}
_OBJECT_ADAPTER = TypeAdapter(dict[str, Any])
_URL_ENCODED_PATTERN = re.compile(rb"\w+=\S*")


@asynccontextmanager
async def open_training_form(request: Request) -> AsyncIterator[dict[str, Any]]:
    """Yield the keyword arguments of `submit_training`. The uploaded files stay open until the block exits."""
    if is_multipart(request.scope):
        async with open_multipart_form(request) as form:
            yield _build_arguments(request, _parse_form_values(form), *_collect_uploads(form))
        return
    body = (await request.body()).strip()
    if body.startswith(b"{"):
        yield _build_arguments(request, parse_json(_OBJECT_ADAPTER, body), [], {})
    else:
        form = await request.form()
        if body and not (form and _URL_ENCODED_PATTERN.fullmatch(body)):
            raise InputError("Send files and settings as a form, as in `curl -F data=@examples.csv -F seed=1`.")
        yield _build_arguments(request, _parse_form_values(form), [], {})


def _parse_form_values(form: FormData) -> dict[str, Any]:
    values = get_nonblank_fields(form)
    for key in values.keys() & _REPEATABLE_SETTINGS:
        is_json = values[key].startswith("{")  # /docs sends a mapping as JSON.
        values[key] = parse_json(_OBJECT_ADAPTER, values[key].encode()) if is_json else form.getlist(key)
    return values


def _collect_uploads(form: FormData) -> tuple[list[Upload], dict[str, Upload]]:
    data = []
    tables = {}
    for key, value in form.multi_items():
        if isinstance(value, UploadFile) and (value.filename or value.size):
            upload = Upload(value.filename or key, value.file)
            if key == "data":
                data.append(upload)
            elif key in _SIDE_TABLE_DESCRIPTIONS and key not in tables:
                tables[key] = upload
            else:
                raise InputError(
                    f"Unexpected file {key!r}. Send examples as `data`, and at most one each of: "
                    f"{', '.join(_SIDE_TABLE_DESCRIPTIONS)}."
                )
    return data, tables


def _check_encoder(request: Request, settings: dict[str, Any], has_only_side_tables: bool) -> None:
    """`pretrained` names a directory to read or a model to download, so it must be on the operator's allowlist."""
    controls = request.app.state.controls
    allowed_encoders = controls.config.allowed_pretrained
    model_name = request.path_params.get("name")
    requested_encoder = settings.get("pretrained")
    if requested_encoder is not None:
        is_permitted = requested_encoder in allowed_encoders
    elif not model_name or set(BUILT_IN_ENCODERS) <= set(allowed_encoders) or settings.get("preset") == "fast":
        is_permitted = True  # An inspection has no model name, and loads no encoder.
    else:  # Any of these makes the training choose a built-in encoder by the language.
        is_zero_shot = has_only_side_tables and model_name not in controls.state.registry.served_models
        is_permitted = settings.keys().isdisjoint({"preset", "pretrained", "fine_tune"}) and not is_zero_shot
    if not is_permitted:
        choices = ", ".join(allowed_encoders) or "there are none"
        raise InputError(
            f"Set `pretrained` to an encoder that this server allows: {choices}. "
            "Or set `preset` to fast. The operator adds an encoder with `serve --allow-pretrained`."
        )


def _build_arguments(
    request: Request, values: dict[str, Any], data: list[Upload], tables: dict[str, Upload]
) -> dict[str, Any]:
    _check_encoder(request, values, has_only_side_tables=bool(tables and not data))
    for key in values.keys() & {"data", *_SIDE_TABLE_DESCRIPTIONS}:
        raise InputError(f"`{key}` must be an uploaded file, as in `curl -F {key}=@file.csv`.")
    mode = values.pop("mode", "append")
    return {"data": data, "tables": tables, "mode": mode, "settings": values}


def _document_training_form() -> dict[str, Any]:
    """Settings have blank examples: /docs would otherwise send a default in place of the inherited value."""
    settings = {
        name: {key: value for key, value in schema.items() if key != "default"} | {"examples": [""]}
        for name, schema in _SETTING_SCHEMAS.items()
    }
    files = {"data": "Examples: a table, a workbook or a corpus, gzipped or not.", **_SIDE_TABLE_DESCRIPTIONS}
    properties = {
        **{name: {"type": "string", "format": "binary", "description": text} for name, text in files.items()},
        "mode": {
            "enum": ["append", "replace"],
            "default": "append",
            "description": "Whether the files are added to the model's files or replace them.",
        },
        **settings,
    }
    return document_form_body(properties)


OPENAPI = _document_training_form()
