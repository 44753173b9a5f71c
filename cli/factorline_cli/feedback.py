"""`factorline feedback` and `factorline forget`. Running servers follow these changes within a second."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from factorline.errors import InputError
from factorline_cli import options
from factorline_cli.lookup import open_home
from factorline_cli.retraining import report_affected_versions, retrain_after_erasure
from factorline_cli.signals import exit_on_sigterm

if TYPE_CHECKING:
    from factorline.subjects import SubjectKind
    from factorline_service.db.feedback import FeedbackFilter

app = Typer(help="Export or withdraw a model's feedback.", no_args_is_help=True, rich_markup_mode=None)

Key = Annotated[str | None, Option(help="Only feedback sent with this Idempotency-Key.")]
Since = Annotated[str | None, Option(metavar="TIME", help="Only feedback from this time on, as 2025-01-31T14:30Z.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Only feedback before this time.")]


@app.command("export")
@exit_on_sigterm()
def export_model_feedback(
    name: options.ModelName,
    out: Annotated[Path | None, Option(metavar="FILE", help="A .jsonl, .csv, .parquet or .xlsx file to write.")] = None,
    key: Key = None,
    since: Since = None,
    until: Until = None,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Write the feedback as JSON Lines, CSV, Parquet or xlsx, oldest first."""
    from factorline.io.output import get_output_format, open_output
    from factorline_service.feedback.export import export_feedback

    store = open_home(home)
    feedback_filter = _build_filter(key, since, until)
    store.models.get_active_number(name)
    with open_output(out) as stream:
        stream.writelines(export_feedback(store, name, feedback_filter, get_output_format(out)))


@app.command("withdraw")
def withdraw_model_feedback(
    name: options.ModelName,
    key: Key = None,
    since: Since = None,
    until: Until = None,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Remove feedback by its key or by when it arrived."""
    store = open_home(home)
    count = store.feedback.withdraw_examples(name, _build_filter(key, since, until))
    store.notify_change()
    print(f"Examples withdrawn: {count:,}. A version that has learned them keeps that until the next training.")


@exit_on_sigterm()
def forget_subjects(
    name: options.ModelName,
    users: Annotated[list[str] | None, Option("--user", metavar="ID", help="Repeatable, as are the others.")] = None,
    documents: Annotated[
        list[str] | None, Option("--document", metavar="ID", help="A document, or a table's row.")
    ] = None,
    texts: Annotated[list[str] | None, Option("--text", help="The whole text of a document that has no id.")] = None,
    retrain: options.Retrain = True,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Permanently delete users or documents from the feedback, the uploads and every version."""
    from factorline.artifacts.directory import VersionDirectory
    from factorline_service.feedback.erasure import create_tombstones, purge_deleted_data
    from factorline_service.lifecycle.prune import require_deletable

    store = open_home(home)
    if name not in store.models.get_active_numbers():
        require_deletable(store, name)
        raise InputError(
            f"This home does not record the model {name!r}, but its storage has versions of it from a previous owner. "
            f"To remove them with all their data: factorline delete {name}"
        )
    version_directory = store.storage.get_version_directory(name, store.models.get_active_number(name))
    task = VersionDirectory(version_directory).read_manifest(verify=False)["task"]
    subjects: dict[SubjectKind, list[str]] = {"user": users or [], "document": documents or [], "text": texts or []}
    removed_count = create_tombstones(store, name, task, subjects)
    row_count, is_pending = purge_deleted_data(store, name)
    print(f"Deleted. Rows of stored files: {row_count:,}. Examples of feedback: {removed_count:,}.")
    if is_pending:
        print("A job, a backup or a full disk delays part of the removal. If no server runs, run this again later.")
    exit_status = retrain_after_erasure(store, name) if retrain else 0
    report_affected_versions(store, name)
    if exit_status:
        raise Exit(exit_status)


def _build_filter(key: str | None, since: str | None, until: str | None) -> "FeedbackFilter":
    from factorline.schema.timestamps import parse_event_time
    from factorline_service.db.feedback import FeedbackFilter

    start, end = (None if text is None else parse_event_time(text).timestamp() for text in (since, until))
    return FeedbackFilter(key, start, end)
