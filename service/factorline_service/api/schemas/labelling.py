"""The bodies of the labelling routes, and what all prediction routes share."""

from typing import Annotated, NotRequired

from pydantic import BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from factorline_service.limits import MAX_DOCUMENTS, MAX_ID_CHARACTERS, MAX_LISTED_ITEMS, MAX_TEXT_CHARACTERS, MAX_TOP

MAX_EMBEDDED_DOCUMENTS = 2_000

LabelIds = Annotated[list[str], Field(max_length=MAX_LISTED_ITEMS, fail_fast=True)] | None
Top = Annotated[int, Field(ge=1, le=MAX_TOP, description="The most labels, items or users to return.")]


class Answer(BaseModel):
    """Every answer says which version gave it."""

    model: str = Field(examples=["jobs"])
    version: str = Field(examples=["1"])


@with_config(extra="allow")
class Document(TypedDict):
    """A `text`, or the columns of the model's training file. A missing one is blank, and others are `ignored`."""

    id: NotRequired[Annotated[str, Field(max_length=MAX_ID_CHARACTERS)] | None]
    text: NotRequired[Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)] | None]


class LabelRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={
            "examples": [{"documents": [{"id": "42", "text": "We need a backend engineer for Python APIs."}], "top": 5}]
        },
    )

    documents: list[Document] = Field(max_length=MAX_DOCUMENTS, fail_fast=True)
    top: Top = 10
    threshold: float = Field(0.0, ge=0, le=1, description="Leave out labels that score less.")
    explain: bool = Field(False, description="Add the words that drove each label.")
    language: str | None = Field(None, max_length=40, description="Of the labels' names, among the label file's.")
    only: LabelIds = Field(None, description="Return only these labels, and those of `only_under`.")
    exclude: LabelIds = Field(None, description="Leave out these labels.")
    only_under: LabelIds = Field(None, description="Return only these labels and narrower ones, and those of `only`.")
    exclude_under: LabelIds = Field(None, description="Leave out these labels and narrower ones.")

    def get_filters(self) -> dict[str, list[str]]:
        """Return the filters of labels that are set, by name."""
        if self.only is self.exclude is self.only_under is self.exclude_under is None:
            return {}
        return self.model_dump(include={"only", "exclude", "only_under", "exclude_under"}, exclude_none=True)


class EmbedRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [{"documents": [{"text": "We need a backend engineer for Python APIs."}]}]},
    )

    documents: list[Document] = Field(max_length=MAX_EMBEDDED_DOCUMENTS, fail_fast=True)


class EmbedAnswer(Answer):
    vectors: list[list[float]] = Field(description="One for each document, of unit length. Compare within a version.")
    ignored: list[str] = Field([], description="Fields that the model does not use, and values that it does not know.")


class Evidence(BaseModel):
    text: str = Field(examples=["Python"])
    start: int = Field(description="Offset of the first character, in code points.", examples=[31])
    end: int = Field(description="Offset just past the last character.", examples=[37])
    weight: float = Field(description="How much these words added to the label.", examples=[2.4])
    field: str | None = Field(
        None, description="The text field of the words, if several were sent. Offsets count in their concatenation."
    )


class Neighbour(BaseModel):
    id: str = Field(examples=["django"])
    name: str | None = Field(None, description="Only for labels.", examples=["Django"])
    score: float = Field(examples=[0.62])


class Label(BaseModel):
    id: str = Field(examples=["python"])
    name: str = Field(examples=["Python"])
    score: float = Field(description="Calibrated probability that the label applies.", examples=[0.93])
    mentioned: bool = Field(description="The text holds the label's name or a synonym.")
    evidence: list[Evidence] = Field([], description="Only with `explain`.")
    contributions: dict[str, float] = Field({}, description="Only with `explain`: what each feature column added.")


class Result(BaseModel):
    id: str | None = Field(examples=["42"])
    labels: list[Label] = Field(description="Best first.")
    text: str | None = Field(None, description="What was read from an uploaded file. Only with `explain`.")
    error: str | None = Field(None, description="Why an uploaded file could not be read. It then has no labels.")


class LabelAnswer(Answer):
    threshold: float = Field(description="The recommended cut-off for `score`.", examples=[0.31])
    calibrated: bool = Field(True, description="False while the model has had no examples to calibrate its scores on.")
    results: list[Result] = Field(description="One for each document, in order.")
    ignored: list[str] = Field([], description="Fields that the model does not use, and values that it does not know.")


class SimilarAnswer(Answer):
    items: list[Neighbour] = Field(description="Most alike first.")
    ignored: list[str] = Field([], description="Only with `exclude` or `filter`: what the model does not know.")
