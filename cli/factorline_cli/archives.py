"""`factorline export`, `import`, `backup`, `restore` and `take-over-storage`."""

import shlex
import sys
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from factorline.errors import InputError
from factorline_cli import options
from factorline_cli.display import format_time
from factorline_cli.exit_status import INCOMPLETE_STATUS
from factorline_cli.lookup import open_home
from factorline_cli.retraining import report_affected_versions, retrain_after_erasure, warn_if_affected
from factorline_cli.signals import exit_on_sigterm

if TYPE_CHECKING:
    from factorline_service.lifecycle.backup import BackupIndex
    from factorline_service.storage.inputs import TrainingInputs

NewArchive = Annotated[Path, Argument(metavar="FILE.zip", help="The archive to write. It must not exist.")]


@exit_on_sigterm()
def export_model(
    name: options.ModelName,
    archive: NewArchive,
    version: Annotated[int | None, Option(help="By default the active one.")] = None,
    with_data: Annotated[bool, Option("--with-data", help="Add its training files, so it can be retrained.")] = False,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Write one version to an archive."""
    from factorline_service.lifecycle.transfer import export_version

    _check_archive_extension(archive)
    print(f"Version {export_version(open_home(home), name, version, archive, with_data)} of {name} is in {archive}.")


def import_model(
    archive: Annotated[
        Path, Argument(metavar="FILE.zip|DIRECTORY", help="As `factorline export` or Python's `model.save` wrote it.")
    ],
    name: Annotated[str | None, Option(help="The model to add it to; by default its own or the directory's.")] = None,
    activate: Annotated[bool, Option("--activate", help="Replace the active version of a model that exists.")] = False,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Add an exported version or a version directory to this home."""
    from factorline_service.home import Home
    from factorline_service.lifecycle.transfer import import_directory, import_version

    store = Home(home)
    if archive.is_dir():
        result = import_directory(store, archive, name or archive.resolve().name, activate)
    else:
        result = import_version(store, archive, name, activate)
    name, number, active, missing_inputs = result
    state = "is active." if active else f"is kept but not active. To use it: factorline promote {name} {number}"
    print(f"Version {number} of {name} {state}")
    warn_if_affected(store, name, number)
    if missing_inputs is not None:
        print("It has its settings, but not its data. While it is active, the model cannot retrain until you give")
        print(f"all of its files again:\n  {_format_training_command(name, missing_inputs)}")


@exit_on_sigterm()
def back_up_home(archive: NewArchive, home: options.HomeDirectory = options.DEFAULT_HOME) -> None:
    """Write the whole home to an archive, even while in use.

    The archive holds all data and the admin token. Only you can read it.
    """
    from factorline_service.lifecycle.backup import create_backup

    _check_archive_extension(archive)
    index = create_backup(open_home(home), archive)
    print(f"Backed up to {archive}. {_format_counts(index)}")
    _report_missing_files(index)


@exit_on_sigterm()
def restore_home(
    archive: Annotated[Path, Argument(metavar="FILE.zip", help="As `factorline backup` wrote it.")],
    take_over_storage: Annotated[
        bool, Option("--take-over-storage", help="Keep using the storage of a home whose database is lost.")
    ] = False,
    retrain: options.Retrain = True,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Fill a home that has no models from a backup."""
    from factorline_service.home import Home
    from factorline_service.lifecycle import backup as backups

    store = Home(home, verify_owner=not take_over_storage)
    result = backups.restore_backup(store, archive, take_over_storage=take_over_storage)
    print(f"Restored the home as of {format_time(result.created_at)} UTC. {_format_counts(result)}")
    replay = result.replay
    print(
        f"Repeated from after the backup: erasures: {replay.erasure_count:,}; key changes: {replay.key_change_count:,}."
    )
    if replay.skipped_withdrawal_count:
        print(
            f"Withdrawals of feedback that were not repeated: {replay.skipped_withdrawal_count:,}. "
            "Repeat any that you still need with `factorline feedback withdraw`."
        )
    _report_unrecorded(result.unrecorded_keys)
    exit_status = 0
    for name in store.models.get_active_numbers():
        if retrain:
            exit_status = retrain_after_erasure(store, name) or exit_status
        report_affected_versions(store, name)
    _report_missing_files(result)
    if exit_status:
        raise Exit(exit_status)


def take_over_storage(home: options.HomeDirectory = options.DEFAULT_HOME) -> None:
    """Make this home the owner of its storage.

    The previous owner is refused from then on. Use it when that home is lost or retired.
    """
    store = open_home(home, verify_owner=False)
    with store.database.begin_write() as connection:
        unrecorded_keys = store.ownership.take_over(connection)
    print("This home now owns the storage.")
    _report_unrecorded(unrecorded_keys)


def _report_unrecorded(keys: list[str]) -> None:
    if keys:
        print("The storage also has these versions, which this home does not serve:", *keys, sep="\n  ")
        print("They may hold deleted data. The next `forget` or `delete` on their model removes them.")


def _format_training_command(name: str, inputs: "TrainingInputs") -> str:
    from factorline_service.db.models import can_train
    from factorline_service.storage.storage import sanitize_file_name

    data = [sanitize_file_name(file.name) for file in inputs.data] or ([] if can_train(inputs) else ["DATA"])
    table_options = [
        [(f"--{sanitize_file_name(role)}", sanitize_file_name(file.name)) for file in inputs.list_table_files(role)]
        for role in inputs.tables
    ]
    # A training takes one file for each side table, so one that was appended to needs a command for each of its files.
    commands = [
        ["factorline", "train", name, *([] if index else data), *chain.from_iterable(options)]
        for index, options in enumerate(list(zip_longest(*table_options, fillvalue=())) or [()])
    ]
    return " && ".join(map(shlex.join, commands))


def _format_counts(index: "BackupIndex") -> str:
    titles = {"models": "Models", "versions": "versions", "feedback": "examples of feedback", "api_keys": "API keys"}
    return f"{'; '.join(f'{title}: {index.rows.get(table, 0):,}' for table, title in titles.items())}."


def _report_missing_files(index: "BackupIndex") -> None:
    if index.lacking:
        heading = "These were damaged or missing in the home, so the backup lacks them:"
        print(heading, *index.lacking, sep="\n  ", file=sys.stderr)
        raise Exit(INCOMPLETE_STATUS)


def _check_archive_extension(archive: Path) -> None:
    if archive.suffix.lower() not in ("", ".zip"):
        raise InputError(f"Cannot write {archive}: the archive is a zip file. Use .zip, not {archive.suffix}.")
