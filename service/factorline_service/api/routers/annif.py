"""Annif's REST API, so that its clients need only another address. A label model is a project, an id a URI."""

import asyncio
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any
from urllib.parse import urlencode

import orjson
from fastapi import APIRouter, Path, Request, Response
from pydantic import Field, TypeAdapter

from factorline_service.api.annif_suggestions import (
    build_document,
    compute_suggestions,
    get_project_model,
    suggest_from_form,
    translate_annif_errors,
)
from factorline_service.api.forms import is_multipart
from factorline_service.api.middleware.fast_path import JsonBytesResponse, read_body, use_fast_path
from factorline_service.api.problems import document_errors, document_json_body, parse_json, parse_query
from factorline_service.api.routers import feedback
from factorline_service.api.schemas import annif as schemas
from factorline_service.api.state import BEARER_SCHEME, StateDependency, WorkerState
from factorline_service.limits import MAX_BODY_MB, MAX_DOCUMENTS, MEGABYTE
from factorline_service.serving.served_model import ServedModel

router = APIRouter(
    prefix="/annif/v1", tags=["annif"], dependencies=[BEARER_SCHEME], responses=document_errors(401, 403)
)
ProjectId = Annotated[str, Path(description="The name of a label model.", examples=["jobs"])]

_UNDETERMINED_LANGUAGE = "und"
_OPTIONS_ADAPTER = TypeAdapter(schemas.SuggestOptions)
_BATCH_ADAPTER = TypeAdapter(schemas.Batch)
_INDEXED_ADAPTER: TypeAdapter[list[schemas.Indexed]] = TypeAdapter(
    Annotated[list[schemas.Indexed], Field(max_length=MAX_DOCUMENTS, fail_fast=True)]
)
_FORM_BODY = {"content": {"application/x-www-form-urlencoded": {"schema": schemas.SuggestForm.model_json_schema()}}}
_QUERY_PARAMETERS = [
    {"name": name, "in": "query", "schema": schema}
    for name, schema in _OPTIONS_ADAPTER.json_schema()["properties"].items()
]
_add_post_route = partial(router.post, responses=document_errors(400, 404, 413, 503))


@router.get("/", name="annif_info")
async def get_api_info() -> schemas.ApiInfo:
    """Name the API and this release."""
    return schemas.ApiInfo(title="Annif REST API, served by Factorline", version=version("factorline"))


@router.get("/projects", name="annif_projects")
async def list_projects(state: StateDependency) -> schemas.Projects:
    """List the label models."""
    return schemas.Projects(
        projects=[await _describe_project(state, served) for served in await _list_label_models(state)]
    )


@router.get("/projects/{project_id}", name="annif_project", responses=document_errors(404, 503))
async def get_project(project_id: ProjectId, state: StateDependency) -> schemas.Project:
    """Describe one label model."""
    return await _describe_project(state, await get_project_model(state, project_id))


@router.get("/vocabs", name="annif_vocabs")
async def list_vocabularies(state: StateDependency) -> schemas.Vocabularies:
    """List each label model's labels as a vocabulary of its name."""
    return schemas.Vocabularies(vocabs=[_describe_vocabulary(served) for served in await _list_label_models(state)])


@_add_post_route(
    "/projects/{project_id}/suggest",
    name="annif_suggest",
    response_model=schemas.Suggestions,
    openapi_extra={"requestBody": _FORM_BODY | {"required": True}},
)
@use_fast_path(multipart_suffix="")
async def suggest_subjects(project_id: ProjectId, request: Request, state: StateDependency) -> Response:
    """Suggest subjects for one text."""
    if is_multipart(request.scope):
        async with request.form(max_files=0, max_part_size=MAX_BODY_MB * MEGABYTE) as form:
            body = (await state.inference.run_in_thread(lambda: urlencode(dict(form), errors="replace"))).encode()
    else:
        body = await read_body(request.receive)
    return JsonBytesResponse(await suggest_from_form(state, project_id, body))


@_add_post_route(
    "/projects/{project_id}/suggest-batch",
    name="annif_suggest_batch",
    response_model=list[schemas.DocumentSuggestions],
    openapi_extra=document_json_body(_BATCH_ADAPTER) | {"parameters": _QUERY_PARAMETERS},
)
async def suggest_batch(project_id: ProjectId, request: Request, state: StateDependency) -> Response:
    """Suggest subjects for several texts."""
    with translate_annif_errors():
        served = await get_project_model(state, project_id)
        options = parse_query(_OPTIONS_ADAPTER, request.scope["query_string"])
        documents = parse_json(_BATCH_ADAPTER, await request.body()).documents
        rows = [build_document(served, document.text, document.metadata) for document in documents]
        suggestion_lists = await compute_suggestions(state, served, rows, options)
    results = [
        {"results": suggestions, "document_id": document.document_id}
        for suggestions, document in zip(suggestion_lists, documents, strict=True)
    ]
    return JsonBytesResponse(orjson.dumps(results))


@_add_post_route(
    "/projects/{project_id}/learn",
    name="annif_learn",
    status_code=204,
    openapi_extra=document_json_body(_INDEXED_ADAPTER),
)
async def learn_documents(project_id: ProjectId, request: Request, state: StateDependency) -> None:
    """Store indexed documents as feedback, which the next retraining learns from. One with no subject is skipped."""
    with translate_annif_errors():
        served = await get_project_model(state, project_id)
        documents = parse_json(_INDEXED_ADAPTER, await request.body())
        examples = [
            _build_example(served, document) for document in documents if document.subjects and document.text.strip()
        ]
        if examples:
            await feedback.record_feedback(state, project_id, examples)


def _build_example(served: ServedModel, document: schemas.Indexed) -> dict[str, Any]:
    example = build_document(served, document.text, document.metadata)
    example["labels"] = [subject.uri for subject in document.subjects]
    if document.document_id:
        example["id"] = document.document_id
    return example


async def _list_label_models(state: WorkerState) -> list[ServedModel]:
    await state.registry.refresh_models()
    return [served for _, served in sorted(state.registry.served_models.items()) if served.supports_operation("label")]


async def _describe_project(state: WorkerState, served: ServedModel) -> schemas.Project:
    record = await asyncio.to_thread(state.home.models.get_version, served.name, int(served.version))
    creation_time = datetime.fromtimestamp(record.created_at, UTC)
    return schemas.Project(
        project_id=served.name,
        name=served.name,
        language=_get_language(served),
        vocab=_describe_vocabulary(served),
        vocab_language=_get_language(served),
        modification_time=creation_time,
        metadata_fields=[name for name in served.model.schema.field_names if name.lower() != "text"],
    )


def _describe_vocabulary(served: ServedModel) -> schemas.Vocabulary:
    return schemas.Vocabulary(
        vocab_id=served.name,
        languages=served.model.vocabulary.languages or [_UNDETERMINED_LANGUAGE],
        size=served.model.label_count,
    )


def _get_language(served: ServedModel) -> str:
    return served.model.settings.get("language") or _UNDETERMINED_LANGUAGE
