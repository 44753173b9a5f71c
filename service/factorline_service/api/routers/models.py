"""Describe the models, and delete one."""

import asyncio
from typing import Any, NotRequired

from fastapi import APIRouter
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from factorline_service.api.access import IsAdmin, IsTrusted
from factorline_service.api.privacy import filter_public_columns, filter_public_report, filter_public_settings
from factorline_service.api.problems import document_errors
from factorline_service.api.state import BEARER_SCHEME, ModelName, StateDependency, WorkerState
from factorline_service.lifecycle import prune
from factorline_service.lifecycle.listing import VersionSummary, summarize_version
from factorline_service.serving.served_model import ServedModel

router = APIRouter(tags=["models"], dependencies=[BEARER_SCHEME], responses=document_errors(401, 403))


class TableColumn(TypedDict):
    """A category has `values`: the commonest that training saw. Only an admin gets them."""

    name: str
    type: str
    values: NotRequired[list[str]]


class ModelAnswer(BaseModel):
    """If none of a model's versions can be loaded, `problem` says why and what describes a version is null."""

    model: str = Field(examples=["jobs"])
    version: str | None = Field(description="The version that answers requests.", examples=["1"])
    task: str | None = Field(examples=["label"])
    threshold: float | None = Field(description="The recommended cut-off for labels.", examples=[0.31])
    columns: list[TableColumn] | None = Field(description="What a row to score may give. Only for table models.")
    settings: dict[str, Any] | None
    report: dict[str, Any] | None
    problem: str | None = Field(description="Why the active version is not the one that answers.", examples=[None])
    versions: list[VersionSummary] = Field(description="Newest first. Beyond loopback, only an admin sees them.")


class ModelList(BaseModel):
    models: list[ModelAnswer]


@router.get("/v1/models")
async def list_models(state: StateDependency, is_trusted: IsTrusted, is_admin: IsAdmin) -> ModelList:
    """List every model with its task, version, settings and report."""
    await state.registry.refresh_models()
    names = sorted(state.registry.served_models.keys() | state.registry.load_failures.keys())
    return ModelList(models=[await _describe_model(state, name, is_trusted, is_admin) for name in names])


@router.get("/v1/models/{name}", responses=document_errors(404, 422))
async def get_model(name: ModelName, state: StateDependency, is_trusted: IsTrusted, is_admin: IsAdmin) -> ModelAnswer:
    """Describe one model."""
    await asyncio.to_thread(state.home.models.get_active_number, name)
    await state.registry.refresh_models()
    return await _describe_model(state, name, is_trusted, is_admin)


@router.delete("/admin/models/{name}", status_code=204, responses=document_errors(404, 422))
async def delete_model(name: ModelName, state: StateDependency) -> None:
    """Delete a model for good, with its versions, data, feedback, catalogue edits, schedule and jobs."""
    await asyncio.to_thread(prune.delete_model, state.home, name)
    await state.registry.refresh_models()


async def _describe_model(state: WorkerState, name: str, is_trusted: bool, is_admin: bool) -> ModelAnswer:
    """The server's files and paths need `is_trusted`, and values from the training data need `is_admin`."""
    served = state.registry.served_models.get(name)
    load_failure = state.registry.load_failures.get(name)
    versions = await asyncio.to_thread(state.home.models.list_versions, name) if is_trusted else []
    problem = None
    if load_failure:
        problem = load_failure.detail if is_trusted else "The active version cannot be loaded."

    description: dict[str, Any] = dict.fromkeys(["version", "task", "threshold", "columns", "settings", "report"])
    if served:
        description |= _describe_served_version(served, is_trusted, is_admin)
    return ModelAnswer(model=name, problem=problem, versions=list(map(summarize_version, versions)), **description)


def _describe_served_version(served: ServedModel, is_trusted: bool, is_admin: bool) -> dict[str, Any]:
    model = served.model
    columns = served.adapter.list_input_columns(model)
    return {
        "version": served.version,
        "task": model.task,
        "threshold": served.adapter.get_threshold(model),
        "columns": columns if is_admin or columns is None else filter_public_columns(columns),
        "settings": model.settings if is_admin else filter_public_settings(model.settings, is_trusted),
        "report": model.report if is_admin else filter_public_report(model.report),
    }
