"""The stored request of a prediction job, and the storage keys of its files."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from factorline.io.output import OutputFormat
from factorline.io.result_layout import ResultKind
from factorline.settings import ReaderOptions

MAX_TOP = 1000


class PredictionOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: OutputFormat = Field("jsonl", description="The format of the result.")
    top: int = Field(10, ge=1, le=MAX_TOP, description="The most labels or items for each row.")
    threshold: float = Field(0.0, ge=0, le=1, description="Leave out labels that score less.")
    explain: bool = Field(False, description="Add the evidence for each label or item, or each column's contribution.")
    keep_columns: bool = Field(False, description="Copy the input's columns into the result.")
    include_seen: bool = Field(False, description="Keep the items that a user has seen.")
    part_rows: int = Field(50_000, ge=1, le=10**9, description="Rows in each part that a worker takes.")


class PredictionRequest(BaseModel):
    """The request of a prediction job, or of one of its parts. The field names are keys in the job's row."""

    version: int
    """Fixed when the job is accepted, so that one version predicts every row."""
    source: str
    """The key of the input."""
    options: PredictionOptions
    layout: ReaderOptions
    """The options that the user set. The others are inherited from the version."""
    deletions: int | None = 0
    """The number of the model's deletions that precede the job or do not affect its result. None if it was erased."""
    parts: int = 0
    """The number of parts, once the input has been split."""
    holds: ResultKind | None = None
    """The kind of the results, once it is known."""


class PredictionStep(BaseModel):
    """One run of the process `factorline_service.jobs.prediction_process`."""

    step: Literal["split", "answer", "join"]
    home: Path
    model: str
    request: PredictionRequest
    sources: list[Path]
    """The input. For `join`, the parts' results, and with `keep_columns` then the job's input."""
    output_directory: Path


def get_job_key(job_id: str) -> str:
    return f"jobs/{job_id}"


def get_interim_key(job_id: str) -> str:
    """Return the prefix of the input and the other files that the job needs only until it ends."""
    return f"{get_job_key(job_id)}/interim"


def get_result_key(job_id: str, request: PredictionRequest) -> str:
    return f"{get_job_key(job_id)}/result/result.{request.options.format}"
