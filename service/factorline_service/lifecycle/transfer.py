"""Export a version from one home and import it into another."""

import shutil
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.manifest import MANIFEST_FILE
from factorline.scored_rows import erase_scored_rows
from factorline.settings import Settings
from factorline_service.db.change_counters import read_counters
from factorline_service.db.models import add_version, can_train, find_active_number, set_active_version
from factorline_service.errors import ConflictError
from factorline_service.feedback.erasure import purge_deleted_data
from factorline_service.home import Home
from factorline_service.lifecycle import archive
from factorline_service.lifecycle.activation import load_checked_version
from factorline_service.lifecycle.listing import describe_version
from factorline_service.storage.inputs import StoredFile, TrainingInputs
from factorline_service.storage.storage import get_data_key
from factorline_service.user_settings import validate_user_settings

_VERSION_MEMBER = "version"


class _ExportIndex(BaseModel):
    model: str
    version: int
    inputs: TrainingInputs
    with_data: bool


class ImportResult(NamedTuple):
    model: str
    version: int
    is_active: bool
    missing_inputs: TrainingInputs | None
    """The version's training inputs, if the archive did not include their files."""


def export_version(home: Home, name: str, number: int | None, path: Path, with_data: bool = False) -> int:
    """Write version `number`, by default the active one, to an archive at `path`. Return its number."""
    active = home.models.get_active_number(name)
    version = home.models.get_version(name, active if number is None else number)
    if TrainingInputs.model_validate(version.inputs).deletions < read_counters(home.database, name).deletion_count:
        # Tombstones are not exported, so the deleted rows must be purged first.
        purge_deleted_data(home, name)
        version = home.models.get_version(name, version.number)
    inputs = TrainingInputs.model_validate(version.inputs)
    with archive.create_archive(path) as writer, home.storage.create_temporary_directory() as temporary_directory:
        directory = home.storage.get_version_directory(name, version.number)
        if not with_data:  # The gate's scored rows contain targets from the training data.
            directory = shutil.copytree(directory, temporary_directory / _VERSION_MEMBER)
            erase_scored_rows(VersionDirectory(directory), None)
        writer.add_version(_VERSION_MEMBER, directory)
        for file in set(inputs.files) if with_data else ():
            writer.add_file(_get_member_name(file), home.storage.get_data_path(name, file), file.sha256)
        index = _ExportIndex(model=name, version=version.number, inputs=inputs, with_data=with_data)
        writer.add_index("version", **index.model_dump(mode="json"))
    return version.number


def import_version(home: Home, path: Path, name: str | None = None, activate: bool = False) -> ImportResult:
    """Add the version under the model's next number. It skips the gate, so only a new model or `activate` uses it."""
    with (
        home.storage.create_temporary_directory() as temporary_directory,
        archive.open_archive(path, "version", temporary_directory) as source,
    ):
        try:
            index = _ExportIndex.model_validate(source.index)
        except ValidationError:
            raise source.create_damage_error(f"{archive.INDEX_MEMBER} is incomplete") from None
        name = name or index.model
        home.models.check_name(name)
        directory = source.extract_version(_VERSION_MEMBER)
        _check_task(home, name, load_checked_version(directory, f"The version in {path.name}").task)
        # Feedback positions and deletion counts are specific to one home.
        file_fields = {"data", "tables", "earlier_tables", "spellings"}
        files = index.inputs.model_dump(include=file_fields) if index.with_data else {}
        inputs = TrainingInputs(settings=validate_user_settings(index.inputs.settings), **files)
        data_paths = {file: source.extract_data_file(_get_member_name(file), file) for file in set(inputs.files)}
        for file, data_path in data_paths.items():
            home.storage.files.put_file(get_data_key(name, file), data_path)
        number, is_active = _register_version(home, name, directory, inputs, activate)
    return ImportResult(name, number, is_active, None if can_train(inputs) else index.inputs)


def import_directory(home: Home, path: Path, name: str, activate: bool = False) -> ImportResult:
    """Add a copy of the version directory `path`, such as one saved in Python, as `import_version` adds an archive."""
    home.models.check_name(name)
    manifest = VersionDirectory(path).read_manifest(verify=False)
    with home.storage.create_temporary_directory() as temporary_directory:
        directory = temporary_directory / _VERSION_MEMBER
        directory.mkdir()
        for file in path.iterdir():
            if file.name == MANIFEST_FILE or file.name in manifest["files"]:
                shutil.copyfile(file, directory / file.name)
        _check_task(home, name, load_checked_version(directory, f"The version in {path.name}").task)
        settings = Settings.from_values(**manifest["settings"]).model_dump(mode="json", exclude_defaults=True)
        inputs = TrainingInputs(settings=settings)
        number, is_active = _register_version(home, name, directory, inputs, activate)
    return ImportResult(name, number, is_active, inputs)


def _register_version(
    home: Home, name: str, directory: Path, inputs: TrainingInputs, activate: bool
) -> tuple[int, bool]:
    """Move `directory` into storage as the model's next version. Return its number and whether it is active."""
    staged = home.storage.files.stage_path(directory)
    with home.database.begin_write() as connection:
        # Until a record references the files, a prune or a finished job with the same files may remove them.
        if not all(home.storage.files.has_key(get_data_key(name, file)) for file in inputs.files):
            raise ConflictError(f"The data of {name!r} was removed concurrently. Import it again.")
        activate = activate or find_active_number(connection, name) is None
        number = add_version(connection, name, inputs.model_dump(mode="json"))
        if activate:
            set_active_version(connection, name, number)
        home.storage.commit_version(name, number, staged)
    home.notify_change()
    purge_deleted_data(home, name)  # It may hold users who have been deleted here.
    return number, activate


def _check_task(home: Home, name: str, task: str) -> None:
    active = home.models.get_active_numbers().get(name)
    if active:
        active_task = describe_version(home, home.models.get_version(name, active), active).task
        if active_task not in (None, task):
            raise ConflictError(
                f"{name!r} is a {active_task} model, and this version's task is {task}. Import it under another --name."
            )


def _get_member_name(file: StoredFile) -> str:
    return f"data/{file.sha256}/{file.name}"
