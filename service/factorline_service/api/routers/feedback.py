"""Add, export and withdraw feedback, and delete what is stored about users and documents."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from factorline.io.output import BINARY_MEDIA_TYPES, OutputFormat
from factorline_service.api.problems import document_errors, document_json_body, parse_json
from factorline_service.api.schemas.labelling import Answer
from factorline_service.api.state import BEARER_SCHEME, ModelDependency, ModelName, StateDependency, WorkerState
from factorline_service.db.feedback import FeedbackFilter
from factorline_service.db.tables import MAX_IDEMPOTENCY_KEY_CHARACTERS
from factorline_service.feedback import erasure, export
from factorline_service.feedback.ingestion import MAX_EXAMPLES, store_feedback, validate_feedback
from factorline_service.jobs.unlearning import RetrainingOutcome, list_affected_versions, queue_retraining

router = APIRouter(tags=["feedback"], dependencies=[BEARER_SCHEME], responses=document_errors(404, 422))

_KEY_CONSTRAINTS: dict[str, Any] = {
    "min_length": 1,
    "max_length": MAX_IDEMPOTENCY_KEY_CHARACTERS,
    "pattern": r"^[ -~]+$",
}
_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv", **BINARY_MEDIA_TYPES}
_Subjects = Annotated[list[str], Field(max_length=erasure.MAX_SUBJECTS)]


class FeedbackRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    examples: list[dict[str, Any]] = Field(
        min_length=1,
        max_length=MAX_EXAMPLES,
        description="Rows as in the training file. A document has `labels`, or `accepted` and `rejected` ones.",
        examples=[[{"id": "42", "text": "We need a backend engineer for Python APIs.", "labels": ["python"]}]],
    )


class FeedbackAnswer(Answer):
    stored: int = Field(description="How many examples are on disk.", examples=[1])
    dropped: int = Field(description="How many were about a deleted user or document.", examples=[0])
    repeated: bool = Field(description="The key had been used for these examples, so nothing was stored again.")
    notes: list[str] = Field(description="Unused columns, and labels or items that are new to the model.")


class Withdrawal(Answer):
    withdrawn: int = Field(description="How many examples were removed.")


class ForgetRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, json_schema_extra={"examples": [{"users": ["u42"]}]}
    )

    users: _Subjects = []
    documents: _Subjects = Field([], description="Ids of documents, or of a table's rows.")
    texts: _Subjects = Field([], description="Whole texts of documents, for those that have no id.")
    retrain: bool = Field(True, description="Queue a retraining if the active version was trained on deleted data.")


class ForgetAnswer(Answer):
    feedback: int = Field(description="How many examples of feedback were removed.")
    rows: int = Field(description="How many rows this request removed from stored files.")
    pending: bool = Field(description="A job, a backup or a full disk delays the removal of some of the data.")
    versions: list[str] = Field(description="The versions that were trained on deleted data, until they are pruned.")
    job: str | None = Field(description="The queued retraining, if there is one.")
    notes: list[str] = Field(description="Why no retraining was queued although one is needed.")


async def _parse_selection(
    key: Annotated[
        str | None, Query(description="Only what came under this Idempotency-Key.", **_KEY_CONSTRAINTS)
    ] = None,
    since: Annotated[datetime | None, Query(description="Only what arrived then or later. UTC by default.")] = None,
    until: Annotated[datetime | None, Query(description="Only what arrived before then.")] = None,
) -> FeedbackFilter:
    start, end = (time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else None for time in (since, until))
    return FeedbackFilter(key, start, end)


SelectionDependency = Annotated[FeedbackFilter, Depends(_parse_selection)]
_FEEDBACK_ADAPTER = TypeAdapter(FeedbackRequest)
_FORGET_ADAPTER = TypeAdapter(ForgetRequest)


async def record_feedback(
    state: WorkerState, name: str, examples: Sequence[Mapping[str, Any]], key: str | None = None, size: int = 0
) -> FeedbackAnswer:
    """Validate and store `examples`. On return they are durable, and this worker's predictions reflect them."""
    served = await state.registry.get_model(name)
    batch = await state.inference.run_in_thread(lambda: validate_feedback(served.model, examples), size)
    # Not in an inference thread, so that waiting for the disk delays no prediction.
    outcome = await asyncio.to_thread(store_feedback, state.home, name, batch, key)
    if served.adapter.applies_feedback_online:
        await state.registry.synchronize_model(name)
    return FeedbackAnswer(model=name, version=served.version, **outcome._asdict())


@router.post(
    "/v1/models/{name}/feedback",
    name="feedback",
    responses=document_errors(409),
    openapi_extra=document_json_body(_FEEDBACK_ADAPTER),
)
async def add_feedback(
    name: ModelName,
    request: Request,
    state: StateDependency,
    idempotency_key: Annotated[
        str | None, Header(description="Makes it safe to send again.", **_KEY_CONSTRAINTS)
    ] = None,
) -> FeedbackAnswer:
    """Add corrected labels, clicks or rows to the next training. A click changes that user's answers at once."""
    body = await request.body()
    examples = (await state.inference.run_in_thread(lambda: parse_json(_FEEDBACK_ADAPTER, body), len(body))).examples
    return await record_feedback(state, name, examples, idempotency_key, len(body))


@router.get(
    "/admin/models/{name}/feedback",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
def export_feedback(
    name: ModelName, state: StateDependency, selection: SelectionDependency, format: OutputFormat = "jsonl"
) -> StreamingResponse:
    """Stream the model's feedback, oldest first."""
    state.home.models.get_active_number(name)
    return StreamingResponse(
        export.export_feedback(state.home, name, selection, format), media_type=_MEDIA_TYPES[format]
    )


@router.delete("/admin/models/{name}/feedback")
async def withdraw_feedback(
    served: ModelDependency, state: StateDependency, selection: SelectionDependency
) -> Withdrawal:
    """Remove feedback by its key or by when it arrived. A version that has learned it keeps it until the next one."""
    withdrawn = await asyncio.to_thread(state.home.feedback.withdraw_examples, served.name, selection)
    await asyncio.to_thread(state.home.notify_change)
    await state.registry.synchronize_model(served.name)
    return Withdrawal(model=served.name, version=served.version, withdrawn=withdrawn)


@router.post(
    "/admin/models/{name}/forget",
    name="forget",
    responses=document_errors(409),
    openapi_extra=document_json_body(_FORGET_ADAPTER),
)
async def forget_subjects(served: ModelDependency, request: Request, state: StateDependency) -> ForgetAnswer:
    """Delete users or documents from the feedback, the uploads and every version, for good."""
    forget_request = parse_json(_FORGET_ADAPTER, await request.body())
    name = served.name
    removed_count = await asyncio.to_thread(
        erasure.create_tombstones,
        state.home,
        name,
        served.model.task,
        {"user": forget_request.users, "document": forget_request.documents, "text": forget_request.texts},
    )
    await state.registry.synchronize_model(name)
    purge_result = await state.registry.purge_deleted_data(name)
    affected_versions = await asyncio.to_thread(list_affected_versions, state.home, name)
    retraining = (
        await asyncio.to_thread(queue_retraining, state.home, name)
        if forget_request.retrain
        else RetrainingOutcome(None, [])
    )
    return ForgetAnswer(
        model=name,
        version=served.version,
        feedback=removed_count,
        rows=purge_result.row_count,
        pending=purge_result.is_pending,
        versions=list(map(str, affected_versions)),
        job=retraining.job_id,
        notes=retraining.notes,
    )
