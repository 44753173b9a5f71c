"""The bodies of Annif's REST API. As in Annif, unknown fields are ignored."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from factorline_service.limits import MAX_DOCUMENTS, MAX_ID_CHARACTERS

MAX_TEXT_CHARACTERS = 20_000_000
"""Annif's own limit, since its users send whole books."""

Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS, examples=["A study of lichens on church roofs"])]
DocumentId = Annotated[str, Field(max_length=MAX_ID_CHARACTERS)]


class SuggestOptions(BaseModel):
    limit: int = Field(10, ge=0, description="The most subjects to return.")
    threshold: float = Field(0.0, ge=0, le=1, description="Leave out subjects that score less.")
    language: str | None = Field(None, description="Of the labels, among the vocabulary's.")


class SuggestForm(SuggestOptions):
    """A further field `metadata_NAME` gives the document's column NAME."""

    model_config = ConfigDict(extra="allow")

    text: Text

    def get_metadata(self) -> dict[str, str]:
        extra_fields = (self.model_extra or {}).items()
        return {key.removeprefix("metadata_"): value for key, value in extra_fields if key.startswith("metadata_")}


class Document(BaseModel):
    text: Text
    document_id: DocumentId | None = None
    metadata: dict[str, Any] | None = Field(None, description="Values of the project's `metadata_fields`.")


class Batch(BaseModel):
    documents: list[Document] = Field(max_length=MAX_DOCUMENTS, fail_fast=True)


class Subject(BaseModel):
    uri: str = Field(min_length=1, examples=["http://www.yso.fi/onto/yso/p1265"])


class Indexed(Document):
    text: Text = ""
    subjects: list[Subject] = Field([], fail_fast=True)


class Suggestion(Subject):
    label: str
    notation: str | None
    score: float


class Suggestions(BaseModel):
    results: list[Suggestion]


class DocumentSuggestions(Suggestions):
    document_id: str | None


class Vocabulary(BaseModel):
    vocab_id: str
    languages: list[str]
    size: int
    loaded: bool = True


class Vocabularies(BaseModel):
    vocabs: list[Vocabulary]


class Project(BaseModel):
    project_id: str
    name: str
    language: str
    backend: dict[str, str] = {"backend_id": "factorline"}
    vocab: Vocabulary
    vocab_language: str
    is_trained: bool = True
    modification_time: datetime
    metadata_fields: list[str] = []


class Projects(BaseModel):
    projects: list[Project]


class ApiInfo(BaseModel):
    title: str
    version: str
