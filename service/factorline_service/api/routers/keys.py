"""Issue, rotate and revoke API keys."""

import asyncio
from datetime import datetime

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from factorline_service.api.access import ACCESS_PATH
from factorline_service.api.problems import document_errors, document_json_body, parse_json
from factorline_service.api.request_controls import ControlsDependency, RequestControls
from factorline_service.api.state import BEARER_SCHEME
from factorline_service.db.api_keys import GRACE_HOURS, MAX_DAYS, MAX_RATE_LIMIT, ApiKey, KeyScope
from factorline_service.db.tables import MAX_KEY_NAME_CHARACTERS

router = APIRouter(tags=["keys"], dependencies=[BEARER_SCHEME])


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=MAX_KEY_NAME_CHARACTERS, description="Who uses it.", examples=["shop"])
    scope: KeyScope = Field("predict", description="`feedback` includes `predict`, and `admin` includes all.")
    expires_in_days: float | None = Field(None, gt=0, le=MAX_DAYS, examples=[90])
    rate_limit: int | None = Field(
        None, ge=1, le=MAX_RATE_LIMIT, description="Requests a minute; by default the server's limit.", examples=[None]
    )


class RotateRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    grace_hours: float = Field(GRACE_HOURS, ge=0, le=MAX_DAYS * 24, description="How long the old key still works.")


class KeyAnswer(BaseModel):
    id: str = Field(examples=["3fa85f64c2d1"])
    name: str = Field(examples=["shop"])
    scope: KeyScope
    rate_limit: int | None
    created_at: datetime
    expires_at: datetime | None


class NewKey(KeyAnswer):
    token: str = Field(description="Send it as `Authorization: Bearer TOKEN`. It is never shown again.")


class KeyList(BaseModel):
    keys: list[KeyAnswer] = Field(description="Oldest first.")


class Access(BaseModel):
    scopes: list[KeyScope]


_CREATE_ADAPTER = TypeAdapter(KeyRequest)
_ROTATE_ADAPTER = TypeAdapter(RotateRequest)


@router.get(ACCESS_PATH, name="own_access")
async def get_access(request: Request) -> Access:
    """Say what the caller may do, with the token that it sent or without one."""
    return Access(scopes=sorted(request.scope["caller"].scopes))


@router.get("/admin/keys")
async def list_keys(controls: ControlsDependency) -> KeyList:
    """List the keys, without their tokens."""
    return KeyList(keys=[KeyAnswer(**vars(key)) for key in await asyncio.to_thread(controls.state.home.keys.list_keys)])


@router.post(
    "/admin/keys", status_code=201, responses=document_errors(409), openapi_extra=document_json_body(_CREATE_ADAPTER)
)
async def create_key(request: Request, response: Response, controls: ControlsDependency) -> NewKey:
    """Issue a key. It works at once on every worker."""
    key_request = parse_json(_CREATE_ADAPTER, await request.body())
    key, token = await asyncio.to_thread(controls.state.home.keys.create_key, **vars(key_request))
    return await _describe_new_key(controls, response, key, token)


@router.post(
    "/admin/keys/{id}/rotate",
    status_code=201,
    responses=document_errors(404, 409),
    openapi_extra=document_json_body(_ROTATE_ADAPTER, required=False),
)
async def rotate_key(id: str, request: Request, response: Response, controls: ControlsDependency) -> NewKey:
    """Issue a successor to a key. Both work during the grace period."""
    grace_hours = parse_json(_ROTATE_ADAPTER, await request.body() or b"{}").grace_hours
    key, token = await asyncio.to_thread(controls.state.home.keys.rotate_key, id, grace_hours)
    return await _describe_new_key(controls, response, key, token)


@router.delete("/admin/keys/{id}", responses=document_errors(404))
async def revoke_key(id: str, controls: ControlsDependency) -> KeyAnswer:
    """Revoke a key: at once on this worker, and within a second on the others."""
    key = await asyncio.to_thread(controls.state.home.keys.revoke_key, id)
    await controls.key_cache.refresh_keys()
    return KeyAnswer(**vars(key))


async def _describe_new_key(controls: RequestControls, response: Response, key: ApiKey, token: str) -> NewKey:
    await controls.key_cache.refresh_keys()
    response.headers["Cache-Control"] = "no-store"
    return NewKey(**vars(key), token=token)
