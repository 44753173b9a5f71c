"""The training pipeline, from data to a version. The command line, HTTP and Python all use it."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import factorline
from factorline.artifacts import directory
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.disk import compute_checksum
from factorline.errors import InputError, TrainingError, VersionError
from factorline.io.table import Source, open_table
from factorline.job_config import ProgressListener
from factorline.settings import Settings
from factorline_training.context import JobInputs, TrainingContext
from factorline_training.coordination import checkpoints, torchrun
from factorline_training.coordination.client import TrainerClient
from factorline_training.evaluation.gate import evaluate_gate
from factorline_training.presets import requires_examples, validate_settings
from factorline_training.progress import ProgressReporter
from factorline_training.tasks import detection
from factorline_training.tasks.base import Task
from factorline_training.tasks.registry import get_task


def create_version(
    trainer: TrainerClient,
    data: Sequence[Source],
    side_tables: dict[str, Source | None],
    settings: Settings,
    output_directory: Path,
    active_directory: Path | None,
    listener: ProgressListener | None,
    job: JobInputs,
) -> dict[str, Any]:
    """Train a model and write it as a version. Returns the report.

    Args:
        trainer: The client of the fitting process.
        data: The files of examples, oldest first.
        side_tables: The newest side table of each role, or None.
        settings: The user's settings.
        output_directory: Where the version appears. It must not exist.
        active_directory: The active version, which the gate compares with.
        listener: Receives progress messages.
        job: Feedback, catalogue edits and the other inputs of a job.
    """
    directory.require_new_path(output_directory)
    progress = ProgressReporter(listener)
    progress.report_stage(0.0, "Reading")
    tables = {role: source for role, source in side_tables.items() if source is not None}
    if not data and ("labels" not in tables or settings.task not in (None, "label")):
        raise InputError("There is no data: pass a file of examples, or a label file with --labels.")
    active = _load_active_model(active_directory, progress) if active_directory else None
    from_labels = not data or bool(active and active.report.get("from_labels") and not requires_examples(settings))
    settings = settings.model_copy(update={"preset": _choose_preset(settings, not from_labels)})
    with ExitStack() as files:
        newest_tables = [
            files.enter_context(open_table(source, settings, detection.list_expected_columns(settings)))
            for source in data[-1:]
        ]
        task = detection.choose_task(newest_tables[0], settings, set(tables)) if data else "label"
        if active and active.task != task:
            raise InputError(f"This data is for the {task} task, and the model's is {active.task}. Use a new name.")
        validate_settings(settings, task, bool(data), set(tables))
        trainer.checkpoint_directory = job.checkpoints
        trainer.report_notice = progress.report_notice
        if torchrun.get_process_count() > 1:
            trainer.join_ranks()
            progress.report_notice(f"Training in {torchrun.get_process_count()} processes.")
        metadata = {
            "task": task,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "settings": settings.model_dump() | {"task": task},
            "data": [_compute_fingerprint(source) for source in data],
            "tables": {role: _compute_fingerprint(source) for role, source in tables.items()},
        }
        context = TrainingContext(
            [*data[:-1], *newest_tables], tables, settings, trainer, progress, active, job, from_labels
        )
        try:
            with directory.create_version(output_directory, metadata) as version:
                report = _run_task(get_task(task), context, version)
        except OSError as error:
            raise TrainingError(f"The version could not be written: {error.strerror or error}.") from error
    if job.checkpoints:
        checkpoints.delete_checkpoints(job.checkpoints)
    progress.report_stage(1.0, "Done")
    return report


def _run_task(task: Task[Any], context: TrainingContext, version: VersionDirectory) -> dict[str, Any]:
    """Read, fit, apply the gate and write `version`. Returns the report."""
    with ExitStack() as resources:
        candidate = task.fit_candidate(task.read_dataset(context, resources), context, version)
    gate_result = evaluate_gate(candidate.validation_sets, candidate.data_rejection, context, version)
    context.progress.report_stage(0.95, "Writing the version")
    candidate.write_model()
    report: dict[str, Any] = {**candidate.report, "gate": gate_result.to_report(), "notes": context.progress.notices}
    version.write_json("report", report)
    return report


def _load_active_model(active_directory: Path, progress: ProgressReporter) -> Any:
    """Return None for a damaged version, because retraining is how a user replaces one."""
    try:
        return factorline.load(active_directory)
    except VersionError as error:
        progress.report_notice(f"The gate has nothing to compare with. {error}")
        return None


def _choose_preset(settings: Settings, has_examples: bool) -> str:
    """Without examples, most of what a model can know comes from the pretrained encoder."""
    needs_encoder = settings.pretrained or settings.fine_tune or (not has_examples and find_spec("transformers"))
    return settings.preset or ("accurate" if needs_encoder else "fast")


def _compute_fingerprint(source: Source) -> dict[str, str]:
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        return {"name": Path(source).name, "sha256": compute_checksum(Path(source))}
    return {"name": type(source).__name__}
