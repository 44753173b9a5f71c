"""`factorline train`."""

from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from factorline.errors import InputError
from factorline_cli import options
from factorline_cli.exit_status import REJECTED_STATUS
from factorline_cli.garbage_collection import reduce_garbage_collection


def train_model(
    context: Context,
    name: Annotated[str, Argument(metavar="NAME", help="The model to create or retrain.")],
    data: Annotated[
        list[Path] | None,
        Argument(metavar="DATA", help="Examples: a table, an Annif or fastText corpus. Leave it out to retrain."),
    ] = None,
    labels: options.LabelFile = None,
    items: options.ItemTable = None,
    users: options.UserTable = None,
    vectors: Annotated[Path | None, Option(metavar="FILE", help="Word vectors that the text CNN starts from.")] = None,
    mode: Annotated[str, Option(metavar="append|replace", help="What the files do to the model's.")] = "append",
    force: Annotated[bool, Option("--force", help="Activate the version even if the gate rejects it.")] = False,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings. Options override them.")] = None,
    task: options.Task = None,
    preset: Annotated[str | None, Option(metavar="fast|accurate", help="Trade-off between time and accuracy.")] = None,
    pretrained: Annotated[
        str | None, Option(metavar="NAME|FOLDER", help="The text encoder of the accurate preset.")
    ] = None,
    fine_tune: Annotated[bool | None, Option(help="Train that encoder too. By default only on a GPU.")] = None,
    model: Annotated[str | None, Option(metavar="KIND", help="A ready-made choice of parts, such as fm.")] = None,
    device: Annotated[str | None, Option(metavar="auto|cpu|cuda", help="Where to train.")] = None,
    seed: Annotated[int | None, Option(help="Seed of the starting weights and the order of examples.")] = None,
    dimensions: Annotated[int | None, Option(help="Length of the vectors.")] = None,
    epochs: Annotated[int | None, Option(help="Most passes over the data.")] = None,
    learning_rate: Annotated[float | None, Option(help="Multiplies the default step sizes.")] = None,
    memory_mb: Annotated[int | None, Option(help="Budget for text features; the rarest are dropped.")] = None,
    event_weights: Annotated[
        list[str] | None,
        Option("--event-weight", metavar="TYPE=WEIGHT", help="How much a type of event counts. Repeatable."),
    ] = None,
    half_life_days: Annotated[float | None, Option(help="Age at which an event counts half.")] = None,
    max_history: Annotated[int | None, Option(help="The most items of one user that are learned from.")] = None,
    column_types: options.ColumnTypes = None,
    positive: options.Positive = None,
    objective: Annotated[
        str | None,
        Option(metavar="LOSS", help="squared, logistic or softmax for a table; softmax or binary for labels."),
    ] = None,
    negatives: Annotated[str | None, Option(metavar="uniform|empirical", help="For the binary objective.")] = None,
    filters: Annotated[int | None, Option(help="The number of filters of the text CNN.")] = None,
    groups: Annotated[
        list[str] | None,
        Option("--group", metavar="GROUP=COLUMN,...", help="Columns that belong together. Repeatable."),
    ] = None,
    encoders: Annotated[
        list[str] | None, Option("--encoder", metavar="GROUP=ENCODER", help="sum, layer, cnn or a plug-in. Repeatable.")
    ] = None,
    interaction: Annotated[str | None, Option(metavar="dot|weighted|neural", help="How groups interact.")] = None,
    activation: Annotated[str | None, Option(metavar="linear|relu", help="For the weighted interaction.")] = None,
    non_negative: Annotated[bool | None, Option(help="Keep the weighted interaction's weights at 0 or more.")] = None,
    diagonal: Annotated[bool | None, Option(help="For the convex model: let a feature interact with itself.")] = None,
    refit: Annotated[
        str | None, Option(metavar="full|diagonal", help="For the convex model: what each step corrects.")
    ] = None,
    id_column: options.IdColumn = None,
    text_columns: options.TextColumns = None,
    feature_columns: options.FeatureColumns = None,
    labels_column: options.LabelsColumn = None,
    label_separator: options.LabelSeparator = None,
    user_column: options.UserColumn = None,
    item_column: options.ItemColumn = None,
    event_column: options.EventColumn = None,
    time_column: options.TimeColumn = None,
    time_format: options.TimeFormat = None,
    target: options.Target = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    language: options.Language = None,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Train a new version of a model.

    A later version inherits the data, side tables and settings of the active one, and replaces it if it is no worse.
    """
    reduce_garbage_collection()
    import factorline_training
    from factorline_training.coordination import torchrun

    if torchrun.is_follower():  # Only the first process reads the data and touches the home.
        torchrun.run_follower()
        return
    if find_spec("torch"):
        factorline_training.warm_up()  # First of all, so that torch loads while this process does everything else.

    from factorline.io.archive import pack_if_directory
    from factorline.progress_display import create_progress_display
    from factorline.settings import Settings
    from factorline_service.home import Home
    from factorline_service.jobs.foreground import train_in_foreground
    from factorline_service.jobs.submit import Upload

    settings = _read_config(config) | options.get_explicit_options(context, Settings.model_fields)
    with ExitStack() as files:

        def open_upload(path: Path) -> Upload:
            file = files.enter_context(pack_if_directory(path))
            return Upload(file.name, files.enter_context(file.open("rb")))

        examples = [open_upload(path) for path in data or ()]
        paths = {"labels": labels, "items": items, "users": users, "vectors": vectors}
        tables = {role: open_upload(path) for role, path in paths.items() if path}
        store = Home(home)
        request = {"data": examples, "tables": tables, "settings": settings, "mode": mode, "force": force}
        with create_progress_display() as listener:
            job, report = train_in_foreground(store, name, factorline_training.run_job, listener, **request)

    from factorline_training.tasks.registry import format_report

    print(format_report(report))
    assert job.version
    version_directory = store.storage.get_version_directory(name, job.version)
    if job.state == "rejected":
        print(f"Version {job.version} of {name} is kept but not active: {version_directory}\n{job.detail}")
        print(f"To use it anyway, run: factorline promote {name} {job.version}")
        raise Exit(REJECTED_STATUS)
    if job.version > 1:
        print(job.detail)
    print(f"Version {job.version} of {name} is active: {version_directory}")


def _read_config(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}

    import tomllib

    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
