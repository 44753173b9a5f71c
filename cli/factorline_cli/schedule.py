"""`factorline schedule`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from factorline_cli import options
from factorline_cli.display import format_time, print_json
from factorline_cli.lookup import open_home

if TYPE_CHECKING:
    from factorline_service.db.schedules import Plan


def configure_schedule(
    context: Context,
    name: options.ModelName,
    every_hours: Annotated[float | None, Option(help="Retrain this often.")] = None,
    after_examples: Annotated[int | None, Option(help="Retrain once this much feedback is new.")] = None,
    keep: Annotated[int | None, Option(help=f"{options.KEEP_HELP} At first 5.")] = None,
    paused: Annotated[bool | None, Option("--pause/--resume", help="A rollback pauses it too.")] = None,
    off: Annotated[bool, Option("--off", help="Remove the triggers, but for any that you give.")] = False,
    as_json: options.AsJson = False,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Show or set when a model retrains automatically.

    Omitted options are unchanged. A running `serve` or `worker` does the training.
    """
    from factorline_service.db.schedules import Plan
    from factorline_service.lifecycle import scheduling

    store = open_home(home)
    cleared: dict[str, Any] = {"every_hours": None, "after_examples": None, "paused": False} if off else {}
    changes = cleared | options.get_explicit_options(context, Plan.model_fields)
    if changes:
        status = scheduling.update_schedule(store, name, changes)
    else:
        status = scheduling.get_schedule_status(store, name)
    if as_json:
        print_json(status.model_dump(mode="json"))
        return
    print(f"{name} retrains {format_triggers(status)}. New examples: {status.new_examples:,}.")
    if status.has_trigger:
        print(f"It keeps {status.keep} formerly active versions, and as many rejected ones.")
    if status.next_at:
        print(f"The next time is {format_time(status.next_at)} UTC.")
    if status.misses:
        print(
            f"Failed or rejected jobs in a row: {status.misses}. It waits until {format_time(status.not_before)} UTC."
        )


def format_triggers(config: "Plan") -> str:
    triggers = []
    if config.every_hours:
        triggers.append(f"every {config.every_hours:g} h")
    if config.after_examples:
        triggers.append(f"after {config.after_examples:,} examples")
    if not triggers:
        return "on request"
    description = " or ".join(triggers)
    return f"{description} (paused)" if config.paused else description
