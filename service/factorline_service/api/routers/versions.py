"""List a model's versions, choose the active one, and remove those that are no longer needed."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from factorline_service.api.problems import document_errors, document_json_body, parse_json
from factorline_service.api.schemas.labelling import Answer
from factorline_service.api.state import BEARER_SCHEME, ModelName, StateDependency
from factorline_service.db.schedules import MAX_KEEP_COUNT
from factorline_service.lifecycle import activation, listing, prune

router = APIRouter(
    prefix="/admin/models/{name}", tags=["versions"], dependencies=[BEARER_SCHEME], responses=document_errors(404, 422)
)

VersionNumber = Annotated[str, Field(pattern=r"^[0-9]{1,9}$", examples=["1"])]


class VersionList(BaseModel):
    model: str = Field(examples=["jobs"])
    versions: list[listing.VersionDetails] = Field(description="Newest first.")


class PromoteRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    version: VersionNumber


class RollbackRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    version: VersionNumber | None = Field(None, description="By default the newest earlier one that has been active.")


class PruneRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keep: int | None = Field(
        None,
        ge=0,
        le=MAX_KEEP_COUNT,
        description="How many formerly active versions stay, and how many rejected ones. By default as scheduled.",
    )
    dry_run: bool = Field(False, description="Only say what would go.")


class PruneAnswer(BaseModel):
    model: str = Field(examples=["jobs"])
    removed: list[str] = Field(examples=[["1", "2"]])
    in_use: list[str] = Field(description="Spared for now, because a replica or a job may be reading them.")


_PROMOTE_ADAPTER = TypeAdapter(PromoteRequest)
_ROLLBACK_ADAPTER = TypeAdapter(RollbackRequest)
_PRUNE_ADAPTER = TypeAdapter(PruneRequest)


@router.get("/versions")
async def list_versions(name: ModelName, state: StateDependency) -> VersionList:
    """List every version with its files, settings and report."""
    return VersionList(model=name, versions=await asyncio.to_thread(listing.list_versions, state.home, name))


@router.post(
    "/promote", name="promote", responses=document_errors(409), openapi_extra=document_json_body(_PROMOTE_ADAPTER)
)
async def promote_version(name: ModelName, request: Request, state: StateDependency) -> Answer:
    """Activate a version, even one that the gate rejected. The model's data becomes that version's data."""
    number = int(parse_json(_PROMOTE_ADAPTER, await request.body()).version)
    await asyncio.to_thread(activation.promote_version, state.home, name, number)
    await state.registry.refresh_models()
    return Answer(model=name, version=str(number))


@router.post(
    "/rollback",
    name="rollback",
    responses=document_errors(409),
    openapi_extra=document_json_body(_ROLLBACK_ADAPTER, required=False),
)
async def roll_back_model(name: ModelName, request: Request, state: StateDependency) -> Answer:
    """Go back to another version, with its data, and pause automatic retraining."""
    requested_version = parse_json(_ROLLBACK_ADAPTER, await request.body() or b"{}").version
    number = await asyncio.to_thread(
        activation.roll_back_model, state.home, name, int(requested_version) if requested_version else None
    )
    await state.registry.refresh_models()
    return Answer(model=name, version=str(number))


@router.post("/prune", name="prune", openapi_extra=document_json_body(_PRUNE_ADAPTER, required=False))
async def prune_versions(name: ModelName, request: Request, state: StateDependency) -> PruneAnswer:
    """Remove old versions, and the data files that only they were trained on."""
    prune_request = parse_json(_PRUNE_ADAPTER, await request.body() or b"{}")
    result = await asyncio.to_thread(
        prune.prune_versions, state.home, name, prune_request.keep, dry_run=prune_request.dry_run
    )
    return PruneAnswer(model=name, removed=list(map(str, result.removed)), in_use=list(map(str, result.in_use)))
