"""The queries and bodies of the routes that score rows and recommend."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    WrapValidator,
    model_validator,
    with_config,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypedDict

from factorline_service.api.schemas.labelling import Answer, Top
from factorline_service.limits import MAX_FIELDS, MAX_HISTORY, MAX_ID_CHARACTERS, MAX_LISTED_ITEMS, MAX_ROWS


def _convert_integer_id(id: Any) -> Any:
    """A whole number is read exactly. Any other has already lost its spelling, so it is refused as not a string."""
    return str(id) if type(id) is int else id


Id = Annotated[str, Field(max_length=MAX_ID_CHARACTERS), BeforeValidator(_convert_integer_id)]
Ids = Annotated[list[Id], Field(fail_fast=True)]
_ID_ADAPTER = TypeAdapter[str](Id)
_IDS_ADAPTER = TypeAdapter[list[str]](Ids)


def _validate_step(step: Any, _handler: Any) -> str | list[str]:
    """Validate `step` as one type, so that an error names its index in `history` and not both members of the union."""
    return _IDS_ADAPTER.validate_python(step) if isinstance(step, list) else _ID_ADAPTER.validate_python(step)


def _check_history_length(history: Any) -> Any:
    """Count the ids inside nested lists too. The field's own `max_length` counts only the steps."""
    if isinstance(history, list) and len(history) <= MAX_HISTORY:
        id_count = sum(len(step) if isinstance(step, list) else 1 for step in history)
        if id_count > MAX_HISTORY:
            raise PydanticCustomError("too_many_ids", f"Send at most {MAX_HISTORY:,} ids, not {id_count:,}")
    return history


History = Annotated[
    list[Annotated[Id | Ids, WrapValidator(_validate_step)]],
    Field(fail_fast=True, max_length=MAX_HISTORY),
    BeforeValidator(_check_history_length),
]
Row = dict[str, Any]
Ignored = Annotated[list[str], Field(description="The ids and values that the model does not know.", examples=[[]])]
IncludeSeen = Annotated[bool, Field(description="Keep the items that the user has seen.")]
Affinity = Annotated[float | None, Field(description="Only where `score` is a rating: what gives the order.")]
Explain = Annotated[bool, Field(description="Add the history items and words behind each item.")]


Filter = Annotated[
    Row | None,
    Field(description="For columns of the item table: a value, a list, `min` and `max`, or `not` with one of those."),
]


def _create_body_config(*examples: dict[str, Any]) -> ConfigDict:
    return ConfigDict(extra="forbid", json_schema_extra={"examples": list(examples)})


class PairQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Id = Field(examples=["u1"])
    item: Id = Field(examples=["tent"])


class ScoreRequest(BaseModel):
    model_config = _create_body_config(
        {"rows": [{"user_id": "u1", "item_id": "tent"}, {"history": ["stove", "lantern"], "item_id": "tent"}]}
    )

    rows: list[Row] = Field(max_length=MAX_ROWS, description="Objects with the columns of the training files.")
    explain: bool = Field(False, description="Only for a table: add `baselines` and `contributions`.")


class RecommendQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Id | None = Field(None, examples=["u1"])
    top: Top = 10
    include_seen: IncludeSeen = False
    explain: Explain = False

    @model_validator(mode="before")
    @classmethod
    def _reject_misplaced_parameters(cls, query: dict[str, Any]) -> dict[str, Any]:
        """Give two common mistakes a more specific message than that of an unknown parameter."""
        if "user_id" in query:
            raise PydanticCustomError("misnamed", "Name the user with `user`, not `user_id`")
        if not _BODY_ONLY_FIELDS.isdisjoint(query):
            raise PydanticCustomError(
                "body_only", f"Send `{min(_BODY_ONLY_FIELDS & query.keys())}` in the body of a POST"
            )
        return query


@with_config(ConfigDict(extra="forbid"))
class Boost(TypedDict):
    filter: Annotated[Row, Field(min_length=1, description="As in the request's `filter`.")]
    weight: Annotated[float, Field(strict=True, description="Negative to lower the items.")]


class RecommendRequest(BaseModel):
    model_config = _create_body_config(
        {"user": "u1", "top": 5}, {"history": ["stove", "lantern"], "exclude": ["tent"], "top": 5}
    )

    user: Id | None = None
    history: History | None = Field(
        None, description="Oldest first, after a known user's own. A nested list is one step without an order."
    )
    top: Top = 10
    only: Ids | None = Field(None, max_length=MAX_LISTED_ITEMS, description="Rank these items and no others.")
    exclude: Ids | None = Field(None, max_length=MAX_LISTED_ITEMS, description="Leave these items out.")
    filter: Filter = None
    boost: list[Boost] | None = Field(
        None, description="Each entry adds its weight to the scores of the matching items."
    )
    max_per: dict[str, Annotated[int, Field(ge=1, strict=True)]] | None = Field(
        None, max_length=MAX_FIELDS, description="By column of the item table, the most items that may share a value."
    )
    include_seen: IncludeSeen = False
    attributes: Row | None = Field(None, description="A row of the user table, for an unknown user.")
    new_items: list[Row] | None = Field(
        None, max_length=MAX_ROWS, description="Rows of the item table, each with `item_id`, to rank with the rest."
    )
    explain: Explain = False


_BODY_ONLY_FIELDS = frozenset(RecommendRequest.model_fields.keys() - RecommendQuery.model_fields.keys())


class SimilarRequest(BaseModel):
    model_config = _create_body_config({"id": "tent", "top": 5, "exclude": ["stove"]})

    id: Id = Field(description="The id of a label or an item.")
    top: Top = 10
    exclude: Ids | None = Field(None, max_length=MAX_LISTED_ITEMS, description="Leave these out.")
    filter: Filter = None


class AudienceRequest(BaseModel):
    model_config = _create_body_config(
        {"item": "tent", "top": 5}, {"item": {"title": "Two-person tent", "category": "camping"}}
    )

    item: Annotated[str | Row, BeforeValidator(_convert_integer_id)] = Field(
        description="An item's id, or a row of the item table for a new one."
    )
    top: Top = 10


class PairAnswer(Answer):
    score: float = Field(examples=[0.42])
    predicted_class: str = Field(
        default_factory=str, alias="class", description="Only for a target of classes: the most probable class."
    )
    probabilities: dict[str, float] = Field(
        default_factory=dict, description="Only for a target of classes: the probability by class."
    )
    ignored: Ignored


class ScoreAnswer(Answer):
    scores: list[float] = Field(description="One for each row, in order.", examples=[[0.42, 0.87]])
    classes: list[str] = Field(
        default_factory=list,
        description="Only for a target of classes: each row's most probable class, whose probability is its score.",
    )
    probabilities: list[dict[str, float]] = Field(
        default_factory=list,
        description="Only for a target of classes: each row's probability by class. They sum to 1.",
    )
    baselines: list[float] = Field(
        default_factory=list, description="Only with `explain`: each row's score if all its columns were unknown."
    )
    contributions: list[dict[str, float]] = Field(
        default_factory=list,
        description="Only with `explain`: each row's contribution by column. They sum to its score minus its baseline.",
    )
    ignored: Ignored
    blank: list[str] = Field(
        default_factory=list, description="Only for a table: the columns that are blank or left out in any row."
    )
    out_of_range: list[str] = Field(
        default_factory=list,
        description="Only for a table: the columns in which any row's number or date is outside the training range.",
    )


class HistoryItem(BaseModel):
    id: str = Field(examples=["stove"])
    weight: float = Field(examples=[0.8])


class Word(BaseModel):
    text: str = Field(examples=["camping"])
    weight: float = Field(examples=[0.3])


class Reasons(BaseModel):
    items: list[HistoryItem]
    words: list[Word]


class Recommended(BaseModel):
    id: str = Field(examples=["tent"])
    score: float = Field(description="The same number as the `score` route gives.", examples=[0.42])
    affinity: Affinity = None
    evidence: Reasons | None = Field(None, description="Only with `explain`.")


class RecommendAnswer(Answer):
    source: Literal["personal", "popular"] = Field(description="`popular` when nothing is known about the user.")
    items: list[Recommended] = Field(description="Best first.")
    ignored: Ignored


class Interested(BaseModel):
    id: str = Field(examples=["u1"])
    score: float = Field(examples=[0.42])
    affinity: Affinity = None


class AudienceAnswer(Answer):
    users: list[Interested] = Field(description="Most interested first.")
    ignored: Ignored
