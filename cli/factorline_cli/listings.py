"""`factorline models`, `versions`, `jobs` and `cancel`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from factorline_cli import options
from factorline_cli.display import format_time, print_json, print_table
from factorline_cli.lookup import open_home

if TYPE_CHECKING:
    from factorline_service.lifecycle.listing import VersionDetails


def list_models(as_json: options.AsJson = False, home: options.HomeDirectory = options.DEFAULT_HOME) -> None:
    """List the models with their active versions."""
    from factorline_cli.schedule import format_triggers
    from factorline_service.lifecycle.listing import describe_version
    from factorline_service.lifecycle.scheduling import get_schedule_status

    store = open_home(home)
    models = []
    for name, number in store.models.get_active_numbers().items():
        version = describe_version(store, store.models.get_version(name, number), number)
        models.append((name, version, get_schedule_status(store, name)))
    if as_json:
        descriptions = [
            {"model": name, **version.model_dump(mode="json"), "schedule": schedule.model_dump(mode="json")}
            for name, version, schedule in models
        ]
        print_json({"models": descriptions})
        return
    rows = [
        (name, version.task or "damaged", version.version, format_time(version.activated_at), format_triggers(schedule))
        for name, version, schedule in models
    ]
    print_table(("model", "task", "version", "active since (UTC)", "retrains"), rows)


def list_model_versions(
    name: options.ModelName, as_json: options.AsJson = False, home: options.HomeDirectory = options.DEFAULT_HOME
) -> None:
    """List a model's versions with their gate results.

    --json adds each version's files, settings and whole report.
    """
    from factorline_service.lifecycle.listing import list_versions

    versions = list_versions(open_home(home), name)
    if as_json:
        print_json({"model": name, "versions": [version.model_dump(mode="json") for version in versions]})
        return
    print_table(
        ("version", "state", "created (UTC)", "files", "gate"),
        [
            (
                version.version,
                _format_state(version),
                format_time(version.created_at),
                len(version.files),
                _get_gate_detail(version),
            )
            for version in versions
        ],
    )


def list_model_jobs(
    name: Annotated[str | None, Argument(metavar="NAME", help="Only this model's jobs.")] = None,
    limit: Annotated[int, Option(min=1, max=100_000, help="The most jobs to list.")] = 20,
    as_json: options.AsJson = False,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """List the jobs, newest first."""
    from factorline_service.jobs.description import describe_job

    jobs = [describe_job(job) for job in open_home(home).jobs.list_jobs(model=name, limit=limit)]
    if as_json:
        print_json({"jobs": [job.model_dump(mode="json") for job in jobs]})
        return
    print_table(
        ("job", "model", "state", "done", "version", "created (UTC)", "detail"),
        [
            (job.job, job.model, job.state, f"{job.progress:.0%}", job.version, format_time(job.created_at), job.detail)
            for job in jobs
        ],
    )


def cancel_model_job(
    job: Annotated[str, Argument(metavar="JOB", help="As `factorline jobs` shows it.")],
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Stop a job that is waiting or running."""
    from factorline_service.lifecycle import job_lease

    job_lease.cancel_and_clean_up(open_home(home), job)
    print(f"Job {job} is cancelled.")


def _format_state(version: "VersionDetails") -> str:
    if version.active:
        return "active"
    return "former" if version.activated_at else "never active"


def _get_gate_detail(version: "VersionDetails") -> str | None:
    return version.problem or (version.report or {}).get("gate", {}).get("detail")
