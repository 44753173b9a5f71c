"""`factorline promote`, `rollback`, `prune` and `delete`. Running servers pick up these changes automatically."""

import sys
from typing import Annotated

from typer import Argument, Option, prompt

from factorline.errors import InputError
from factorline_cli import options
from factorline_cli.lookup import open_home
from factorline_cli.retraining import warn_if_affected


def run_promote(
    name: options.ModelName,
    version: Annotated[int, Argument(metavar="VERSION", help="As `factorline versions` shows it.")],
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Activate a version, even a rejected one."""
    from factorline_service.lifecycle import activation

    store = open_home(home)
    activation.promote_version(store, name, version)
    print(f"Version {version} of {name} is active.")
    warn_if_affected(store, name, version)


def run_rollback(
    name: options.ModelName,
    version: Annotated[int | None, Argument(metavar="VERSION", help="By default the one before the active.")] = None,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Go back a version, and pause automatic retraining."""
    from factorline_service.lifecycle import activation

    store = open_home(home)
    number = activation.roll_back_model(store, name, version)
    print(f"Version {number} of {name} is active.")
    warn_if_affected(store, name, number)
    if store.schedules.get_schedule(name).config.paused:
        print(f"Automatic retraining is paused. To resume it: factorline schedule {name} --resume")


def run_prune(
    name: options.ModelName,
    keep: Annotated[int | None, Option(min=0, help=f"{options.KEEP_HELP} By default as scheduled, else 5.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the versions to remove.")] = False,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Remove old versions, and data that only they used."""
    from factorline_service.lifecycle import prune as pruning

    result = pruning.prune_versions(open_home(home), name, keep, dry_run=dry_run)
    print(f"{'Would remove' if dry_run else 'Removed'} versions: {', '.join(map(str, result.removed)) or 'none'}.")
    if result.in_use:
        print(f"Spared for now, since a server or a job may be reading them: {', '.join(map(str, result.in_use))}.")
        grace_minutes = pruning.GRACE_SECONDS // 60
        print(f"Prune again {grace_minutes} minutes after they were last active, once the model's jobs have finished.")


def run_delete(
    name: options.ModelName,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Permanently delete a model with all its data.

    Its versions, files, feedback, catalogue edits, schedule and jobs are deleted too.
    """
    from factorline_service.lifecycle.prune import delete_model, require_deletable

    store = open_home(home)
    require_deletable(store, name)
    question = f"This deletes {name} with all its versions, data and feedback. Type its name to go on"
    if not (yes or (sys.stdin.isatty() and prompt(question, err=True) == name)):
        raise InputError(f"Nothing was deleted. Add --yes to delete {name} with all its versions, data and feedback.")
    delete_model(store, name)
    print(f"Deleted {name}.")
