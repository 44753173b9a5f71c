"""The prediction routes. A route's `name` is its operation id in the OpenAPI document."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from factorline_service.api.middleware.fast_path import JsonBytesResponse, use_fast_path
from factorline_service.api.privacy import check_audience_access
from factorline_service.api.schemas import scoring
from factorline_service.api.schemas.labelling import (
    EmbedAnswer,
    EmbedRequest,
    LabelAnswer,
    LabelRequest,
    SimilarAnswer,
    Top,
)
from factorline_service.api.state import BEARER_SCHEME, ModelDependency, StateDependency
from factorline_service.limits import MAX_FIELDS

router = APIRouter(prefix="/v1/models/{name}", tags=["predictions"], dependencies=[BEARER_SCHEME])


@router.post("/label", name="label", response_model=LabelAnswer)
@use_fast_path(multipart_suffix="-files")
async def label_documents(served: ModelDependency, request: LabelRequest, state: StateDependency) -> Response:
    """Rank the labels of each document."""
    return JsonBytesResponse(await state.inference.label_documents(served, request))


@router.post("/embed", name="embed", response_model=EmbedAnswer)
@use_fast_path()
async def embed_documents(served: ModelDependency, request: EmbedRequest, state: StateDependency) -> Response:
    """Turn each document into a vector, for a search engine of your own."""
    return JsonBytesResponse(await state.inference.embed_documents(served, request))


@router.get("/score", response_model=scoring.PairAnswer)
@use_fast_path()
async def score_pair(
    served: ModelDependency, query: Annotated[scoring.PairQuery, Query()], state: StateDependency
) -> Response:
    """Score one user and one item."""
    return JsonBytesResponse(await state.inference.score_pair(served, query))


@router.post("/score", name="score", response_model=scoring.ScoreAnswer)
@use_fast_path()
async def score_rows(served: ModelDependency, request: scoring.ScoreRequest, state: StateDependency) -> Response:
    """Score pairs of a user and an item, or rows of a table."""
    return JsonBytesResponse(await state.inference.score_rows(served, request))


@router.get("/recommend", response_model=scoring.RecommendAnswer)
@use_fast_path()
async def recommend_for_user(
    served: ModelDependency, query: Annotated[scoring.RecommendQuery, Query()], state: StateDependency
) -> Response:
    """Rank items for one user."""
    return JsonBytesResponse(await state.inference.recommend_items(served, query))


@router.post("/recommend", name="recommend", response_model=scoring.RecommendAnswer)
@use_fast_path()
async def recommend_items(
    served: ModelDependency, request: scoring.RecommendRequest, state: StateDependency
) -> Response:
    """Rank items for a user or a history, among all items or some."""
    return JsonBytesResponse(await state.inference.recommend_items(served, request))


@router.post("/audience", name="audience", response_model=scoring.AudienceAnswer)
@use_fast_path(check_access=check_audience_access)
async def find_audience(served: ModelDependency, request: scoring.AudienceRequest, state: StateDependency) -> Response:
    """Find the users who would want an item, even a new one."""
    return JsonBytesResponse(await state.inference.find_audience(served, request))


@router.get("/similar", name="similar", response_model=SimilarAnswer)
async def find_similar(
    served: ModelDependency,
    state: StateDependency,
    id: Annotated[str, Query(description="The id of a label or an item.", examples=["python"])],
    top: Annotated[Top, Query()] = 10,
    exclude: Annotated[
        list[str], Query(max_length=MAX_FIELDS, description="An id to leave out. Repeat it for several.")
    ] = [],  # noqa: B006 (FastAPI copies the default)
) -> Response:
    """Find the labels most like one label, or the items most like one item."""
    request = scoring.SimilarRequest.model_construct(id=id, top=top, exclude=exclude or None)
    return JsonBytesResponse(await state.inference.find_similar(served, request))


@router.post("/similar", name="similar_filtered", response_model=SimilarAnswer)
@use_fast_path()
async def find_similar_filtered(
    served: ModelDependency, request: scoring.SimilarRequest, state: StateDependency
) -> Response:
    """Find the labels or items most like one, with a long `exclude` or, for items, a `filter`."""
    return JsonBytesResponse(await state.inference.find_similar(served, request))
