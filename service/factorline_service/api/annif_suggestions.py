"""Compute Annif's suggestions from a label model."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from pydantic import TypeAdapter
from starlette.exceptions import HTTPException

from factorline.errors import InputError, NotFoundError
from factorline_service.api.problems import parse_query
from factorline_service.api.schemas.annif import SuggestForm, SuggestOptions
from factorline_service.api.schemas.labelling import LabelRequest
from factorline_service.api.state import WorkerState
from factorline_service.limits import MAX_TOP
from factorline_service.serving.served_model import ServedModel

_MAX_INLINE_BYTES = 50_000
_FORM_ADAPTER = TypeAdapter(SuggestForm)
_notation_cache: dict[str, tuple[str, dict[str, str]]] = {}
"""By model: the version of the last request, and its labels' notations."""


@contextmanager
def translate_annif_errors() -> Iterator[None]:
    """Annif answers an invalid request with 400."""
    try:
        yield
    except InputError as error:
        raise HTTPException(400, str(error)) from None


async def get_project_model(state: WorkerState, name: str) -> ServedModel:
    served = await state.registry.get_model(name)
    if not served.supports_operation("label"):
        raise NotFoundError(f"The model {name!r} does not label documents, so it is no Annif project.")
    return served


async def suggest_from_form(state: WorkerState, name: str, body: bytes) -> bytes:
    """Return the response body for the URL-encoded form in `body`."""
    with translate_annif_errors():
        served = await get_project_model(state, name)
        if len(body) <= _MAX_INLINE_BYTES:
            form = parse_query(_FORM_ADAPTER, body)
        else:
            form = await state.inference.run_in_thread(lambda: parse_query(_FORM_ADAPTER, body), len(body))
        (suggestions,) = await compute_suggestions(
            state, served, [build_document(served, form.text, form.get_metadata())], form
        )
        return orjson.dumps({"results": suggestions})


def build_document(served: ServedModel, text: str, metadata: dict[str, Any] | None) -> dict[str, Any]:
    """Return a document with `text`, and with the values of `metadata` that are input columns of the model."""
    if not metadata:
        return {"text": text}
    fields = served.model.schema.select_fields(metadata)
    return {name: value for name, value in fields.items() if name.lower() != "text"} | {"text": text}


async def compute_suggestions(
    state: WorkerState, served: ServedModel, documents: list[Any], options: SuggestOptions
) -> list[list[dict[str, Any]]]:
    language = options.language if options.language and served.model.vocabulary.languages else None
    if not options.limit:
        return [[] for _ in documents]
    request = LabelRequest.model_construct(
        documents=documents,
        top=min(options.limit, MAX_TOP),
        threshold=options.threshold,
        explain=False,
        language=language,
    )
    results = orjson.loads(await state.inference.label_documents(served, request))["results"]
    cached_version, notations = _notation_cache.get(served.name, ("", {}))
    if cached_version != served.version:
        notations = await asyncio.to_thread(
            lambda: {entry.id: entry.notation for entry in served.model.list_catalog_entries() if entry.notation}
        )
        _notation_cache[served.name] = (served.version, notations)
    return [
        [
            {
                "uri": label["id"],
                "label": label["name"],
                "notation": notations.get(label["id"]),
                "score": label["score"],
            }
            for label in result["labels"]
        ]
        for result in results
    ]
