"""Run a training job: collect the model's inputs, run the pipeline and publish its version."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from factorline.artifacts.directory import VersionDirectory
from factorline.errors import VersionError
from factorline.job_config import ProgressListener, TrainingJobConfig
from factorline.settings import Settings
from factorline_service.db.models import can_train
from factorline_service.jobs.attempt import JobAttempt
from factorline_service.jobs.publish import publish_version
from factorline_service.jobs.submit import require_trainer
from factorline_service.jobs.supervisor import run_in_child_process
from factorline_service.jobs.training_feedback import add_feedback_and_edits, snapshot_inputs
from factorline_service.storage.inputs import TrainingInputs, TrainingRequest

Report = dict[str, Any]
Pipeline = Callable[[TrainingJobConfig, ProgressListener], object]


def run_training_job(attempt: JobAttempt, pipeline: Pipeline | None = None) -> Report:
    """Return the new version's report. Without `pipeline`, the training runs in a child process."""
    require_trainer()
    home = attempt.home
    job = attempt.job
    request = TrainingRequest.model_validate(job.request)
    active_number = home.models.get_active_numbers().get(job.model)
    inherited_inputs = TrainingInputs()
    if active_number:
        inherited_inputs = TrainingInputs.model_validate(home.models.get_version(job.model, active_number).inputs)
    inputs = snapshot_inputs(home, job.model, inherited_inputs.apply_update(request.inputs, request.mode))
    baseline = _fetch_active_version(attempt, active_number) if active_number else None
    # A version that was imported without its files has no data to append to.
    replaces_data = request.mode == "replace" or not can_train(inherited_inputs)
    config = _build_job_config(attempt, inputs, baseline).model_copy(
        update={"replaces_data": replaces_data, "force": request.force}
    )
    config = add_feedback_and_edits(home, job.model, inputs, config, attempt.directory, attempt.report_notice)
    if pipeline:
        pipeline(config, attempt.report_progress)
    else:
        run_in_child_process(attempt, "factorline_training", config)
    report = _read_report(config.out)
    reports = {"candidate": report, "active": None}
    with suppress(OSError, ValueError):  # The pipeline has reported the damaged version.
        reports["active"] = _read_report(baseline) if baseline else None
    publish_version(attempt, config.out, inputs, reports, compared_with=active_number, force=request.force)
    return report


def _fetch_active_version(attempt: JobAttempt, number: int) -> Path | None:
    """Return its directory, or None if the bucket has lost it. Only the pipeline loads it, away from serving."""
    try:
        return attempt.home.storage.get_version_directory(attempt.job.model, number)
    except VersionError as error:
        attempt.report_notice(f"The gate has nothing to compare with. {error}")
        return None


def _build_job_config(attempt: JobAttempt, inputs: TrainingInputs, baseline: Path | None) -> TrainingJobConfig:
    paths = {file: attempt.home.storage.get_data_path(attempt.job.model, file) for file in inputs.files}
    return TrainingJobConfig(
        data=[paths[file] for file in inputs.data],
        settings=Settings.from_values(**inputs.settings),
        spellings={path: inputs.spellings[file.sha256] for file, path in paths.items()},
        out=attempt.directory / "version",
        checkpoints=attempt.home.storage.checkpoint_directory / attempt.job.model,
        baseline=baseline,
        earlier_tables={role: [paths[file] for file in files] for role, files in inputs.earlier_tables.items()},
        **{role: paths[file] for role, file in inputs.tables.items()},
    )


def _read_report(version_directory: Path) -> Report:
    return VersionDirectory(version_directory).read_json("report")
