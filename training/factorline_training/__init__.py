"""Train and measure Factorline models. Importing this is instant, and torch only ever runs in a child process."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from factorline_training.coordination import torchrun
from factorline_training.coordination.client import TrainerClient, warm_up
from factorline_training.keywords import SettingsKeywords, expand_signature

if TYPE_CHECKING:
    from factorline.io.table import Source
    from factorline.job_config import ProgressListener, TrainingJobConfig
    from factorline.settings import ReaderOptions
    from factorline.tasks.label.labeller import Labeller
    from factorline.tasks.model import Model
    from factorline.tasks.predict.predictor import Predictor
    from factorline.tasks.recommend.recommender import Recommender
    from factorline.tasks.report import Report

__all__ = ["evaluate", "run_job", "train", "warm_up"]


def train(
    data: Source | list[Source] | None,
    out: str | PathLike[str] | None = None,
    *,
    labels: Source | None = None,
    items: Source | None = None,
    users: Source | None = None,
    vectors: str | PathLike[str] | None = None,
    checkpoints: str | PathLike[str] | None = None,
    progress: ProgressListener | bool | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Labeller | Recommender | Predictor:
    """Train a model and return it loaded. Under torchrun, ranks other than 0 return None.

    Args:
        data: A file, a data frame or a list of them, oldest first. With None, the model is made from `labels` alone.
        out: The version directory to write. It must not exist. With None, the version is in a temporary directory
            for as long as the model exists, and `model.save` makes a permanent copy.
        labels: The label file, with names, synonyms and descriptions.
        items: The table of items' attributes.
        users: The table of users' attributes.
        vectors: Word vectors that the text CNN starts from.
        checkpoints: The directory in which a long training saves its state, and from which it resumes.
        progress: A function that receives progress messages, True to display them, or False. By default a bar is
            shown in a notebook and on a terminal.
        settings: The fields of `factorline.settings.Settings`.
    """
    if torchrun.is_follower():
        torchrun.run_follower()
        return None  # type: ignore[return-value]  # An optional type would burden every caller without torchrun.
    with TrainerClient.acquire_client() as trainer:
        import factorline
        from factorline.artifacts.copies import TemporaryVersion
        from factorline.progress_display import open_progress_listener
        from factorline.settings import Settings
        from factorline_training.context import JobInputs
        from factorline_training.pipeline import create_version

        sources = data if isinstance(data, list) else [] if data is None else [data]
        tables = {"labels": labels, "items": items, "users": users, "vectors": vectors}
        job = JobInputs(checkpoints=Path(checkpoints) if checkpoints else None)
        validated_settings = Settings.from_values(**settings)
        temporary_version = None
        if out is None:
            temporary_version = TemporaryVersion()
            out = temporary_version.path
        with open_progress_listener(progress) as listener:
            create_version(trainer, sources, tables, validated_settings, Path(out), None, listener, job)
    model = factorline.load(out, verify=False)
    model.temporary_version = temporary_version
    return model


expand_signature(train)


def run_job(config: TrainingJobConfig, listener: ProgressListener | None = None) -> dict[str, Any]:
    """Train as a job does, with the gate, and return the report."""
    with TrainerClient.acquire_client() as trainer:
        from factorline_training.context import JobInputs
        from factorline_training.pipeline import create_version

        paths = {"labels": config.labels, "items": config.items, "users": config.users, "vectors": config.vectors}
        tables: dict[str, Source | None] = {role: config.get_source(path) for role, path in paths.items() if path}
        data = list(map(config.get_source, config.data))
        job = JobInputs(
            feedback=config.feedback,
            edits=config.edits,
            checkpoints=config.checkpoints,
            earlier_tables={role: list(map(config.get_source, paths)) for role, paths in config.earlier_tables.items()},
            replaces_data=config.replaces_data,
            force=config.force,
        )
        return create_version(trainer, data, tables, config.settings, config.out, config.baseline, listener, job)


def evaluate(
    version: str | PathLike[str] | Model,
    test: Source,
    layout: ReaderOptions | None = None,
    *,
    include_seen: bool = False,
) -> Report:
    """Measure a version directory or a loaded model on `test`, by default read as its training data was.

    With `include_seen`, a recommender ranks the items that a user has seen, and repeats of them count.
    """
    import factorline
    from factorline.io.options import inherit_reader_options
    from factorline.tasks.report_html import DisplayableReport
    from factorline_training.tasks.registry import get_task

    model = factorline.load(version) if isinstance(version, str | PathLike) else version
    task = get_task(model.task)
    evaluate_model = task.evaluate_with_seen_items if include_seen else task.evaluate_model
    report = evaluate_model(model, test, layout or inherit_reader_options(model.settings, {}))
    return cast("Report", DisplayableReport(report))
