"""Preview how uploaded files will be read. The readers run in a sandbox process, which a malicious file may crash."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from factorline.io.sandbox import Sandbox
from factorline_service.api import retrain_form
from factorline_service.api.problems import document_errors
from factorline_service.api.state import BEARER_SCHEME
from factorline_service.jobs.submit import Upload
from factorline_service.serving.executors import BoundedExecutor
from factorline_service.storage.storage import sanitize_file_name
from factorline_service.user_settings import validate_user_settings

TIMEOUT_SECONDS = 300
MEMORY_LIMIT_MB = 8192

router = APIRouter(prefix="/admin", tags=["jobs"], dependencies=[BEARER_SCHEME])
_executor = BoundedExecutor("inspection", thread_count=1, max_task_count=8)


class ColumnUse(BaseModel):
    name: str = Field(examples=["description"])
    role: str = Field(description="What the column is read as, or `unused`.", examples=["text"])


class FileReading(BaseModel):
    name: str = Field(examples=["jobs.xlsx"])
    role: str = Field(description="`data`, `labels`, `items` or `users`.", examples=["data"])
    format: str = Field(examples=["workbook"])
    rows: int
    columns: list[ColumnUse]
    sample: list[dict[str, str | None]] = Field(description="The first rows, with long values cut short.")


class Inspection(BaseModel):
    task: str = Field(examples=["label"])
    files: list[FileReading]
    counts: dict[str, int] = Field(examples=[{"documents": 328, "labels": 74}])
    notes: list[str] = Field(description="What a training would decide or warn about.")


@router.post(
    "/inspect",
    name="inspect",
    responses=document_errors(400, 401, 403, 413, 422, 503, 507),
    openapi_extra=retrain_form.OPENAPI,
)
async def inspect_files(request: Request) -> Inspection:
    """Show how a retraining with this form would read its files. Nothing is stored."""
    async with retrain_form.open_training_form(request) as form:
        settings = validate_user_settings(form["settings"])
        result = await _executor.run_task(lambda: _inspect_in_sandbox(form["data"], form["tables"], settings))
    return Inspection(**result)


def _inspect_in_sandbox(data: list[Upload], tables: dict[str, Upload], settings: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="factorline-") as directory, Sandbox(MEMORY_LIMIT_MB, directory) as sandbox:

        def save_upload(upload: Upload) -> str:
            path = Path(tempfile.mkdtemp(dir=directory), sanitize_file_name(upload.name))
            with path.open("wb") as output_file:
                shutil.copyfileobj(upload.content, output_file)
            return str(path)

        arguments = [
            list(map(save_upload, data)),
            {role: save_upload(upload) for role, upload in tables.items()},
            settings,
        ]
        return sandbox.call_function(
            "factorline_training.inspection:inspect_paths", arguments, "The upload", TIMEOUT_SECONDS
        )
