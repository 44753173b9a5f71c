"""Describe a model's versions without loading them."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from factorline.artifacts.directory import VersionDirectory
from factorline.errors import VersionError
from factorline_service.db.models import VersionRecord
from factorline_service.home import Home
from factorline_service.storage.inputs import StoredFile, TrainingInputs


class VersionSummary(BaseModel):
    version: str = Field(examples=["1"])
    created_at: datetime
    activated_at: datetime | None = Field(description="Null for a version that has never been active.")
    files: list[StoredFile] = Field(description="The files that it was trained on.")


class VersionDetails(VersionSummary):
    """If the version's directory is damaged, `problem` describes the damage and the fields read from it are null."""

    active: bool
    task: str | None = Field(None, examples=["label"])
    settings: dict[str, Any] | None = None
    report: dict[str, Any] | None = None
    problem: str | None = Field(None, examples=[None])


def summarize_version(version: VersionRecord) -> VersionSummary:
    files = TrainingInputs.model_validate(version.inputs).files
    return VersionSummary.model_validate(vars(version) | {"version": str(version.number), "files": files})


def describe_version(home: Home, version: VersionRecord, active_number: int) -> VersionDetails:
    try:
        directory = VersionDirectory(home.storage.get_version_directory(version.model, version.number))
        manifest = directory.read_manifest(verify=False)
        details = {"task": manifest["task"], "settings": manifest["settings"], "report": directory.read_json("report")}
    except VersionError as error:
        details = {"problem": str(error)}
    except (FileNotFoundError, KeyError, ValueError):
        details = {"problem": f"The report of version {version.number} cannot be read. Restore it or train again."}
    return VersionDetails(**dict(summarize_version(version)), active=version.number == active_number, **details)


def list_versions(home: Home, name: str) -> list[VersionDetails]:
    """Return the versions of the model `name`, newest first."""
    active_number = home.models.get_active_number(name)
    return [describe_version(home, version, active_number) for version in home.models.list_versions(name)]
