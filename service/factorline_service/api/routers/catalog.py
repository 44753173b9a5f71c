"""List a model's labels or items, and edit them with no training."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from factorline_service.api.problems import document_errors, document_json_body, parse_json
from factorline_service.api.schemas.labelling import Answer
from factorline_service.api.state import BEARER_SCHEME, ModelDependency, StateDependency, WorkerState
from factorline_service.feedback.catalog_edits import MAX_ENTRIES, put_entries
from factorline_service.feedback.catalog_search import CatalogQuery, search_catalog
from factorline_service.serving.served_model import ServedModel

router = APIRouter(tags=["catalog"], dependencies=[BEARER_SCHEME], responses=document_errors(404, 422))


class CatalogEntry(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str = Field(examples=["python"])
    name: str = Field(examples=["Python"])
    description: str
    hidden: bool


class CatalogPage(Answer):
    total: int = Field(description="How many entries match, on all pages.")
    entries: list[CatalogEntry]


class CatalogEdits(BaseModel):
    model_config = ConfigDict(extra="forbid")

    entries: list[dict[str, Any]] = Field(
        min_length=1,
        max_length=MAX_ENTRIES,
        description="Each has an `id`, and any of `name`, `description`, `hidden`, a label's `synonyms` and an item's "
        "columns. A field that is left out stays as it is, and null takes its edit back.",
        examples=[[{"id": "zig", "name": "Zig", "description": "A systems programming language."}]],
    )


class EditAnswer(Answer):
    entries: int = Field(description="How many entries were stored.")


_EDITS_ADAPTER = TypeAdapter(CatalogEdits)


@router.get("/v1/models/{name}/catalog")
async def list_catalog(
    served: ModelDependency, query: Annotated[CatalogQuery, Query()], state: StateDependency
) -> CatalogPage:
    """Search the labels or items that can appear in answers."""
    return await _search_page(state, served, query, hidden=False)


@router.get("/admin/models/{name}/catalog")
async def list_whole_catalog(
    served: ModelDependency, query: Annotated[CatalogQuery, Query()], state: StateDependency
) -> CatalogPage:
    """Search all labels or items, the hidden ones included."""
    return await _search_page(state, served, query, hidden=True)


@router.put("/admin/models/{name}/catalog", openapi_extra=document_json_body(_EDITS_ADAPTER))
async def edit_catalog(served: ModelDependency, request: Request, state: StateDependency) -> EditAnswer:
    """Add, change, hide or unhide labels or items. The edits hold for every version, past and future."""
    body = await request.body()

    def store_entries() -> int:
        entries = parse_json(_EDITS_ADAPTER, body).entries
        put_entries(state.home, served.name, served.model, entries)
        return len(entries)

    entry_count = await state.inference.run_in_thread(store_entries, len(body))
    await state.registry.synchronize_model(served.name)
    return EditAnswer(model=served.name, version=served.version, entries=entry_count)


async def _search_page(state: WorkerState, served: ServedModel, query: CatalogQuery, *, hidden: bool) -> CatalogPage:
    page = await state.inference.run_in_thread(lambda: search_catalog(served.name, served.model, query, hidden=hidden))
    return CatalogPage(model=served.name, version=served.version, **page)
