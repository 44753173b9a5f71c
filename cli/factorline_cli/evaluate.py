"""`factorline evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from factorline_cli import options
from factorline_cli.garbage_collection import reduce_garbage_collection
from factorline_cli.lookup import build_reader_options, is_version_path, open_home


def evaluate_model(
    context: Context,
    name: options.ModelOrDirectory,
    test: Annotated[Path, Argument(metavar="TEST", help="Examples that the model has not seen.")],
    as_json: Annotated[bool, Option("--json", help="Print the whole report as JSON.")] = False,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Rank the items that a user has seen, and count repeats of them.")
    ] = False,
    id_column: options.IdColumn = None,
    text_columns: options.TextColumns = None,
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
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Measure a model on a file of examples."""
    reduce_garbage_collection()
    import json

    import factorline
    import factorline_training
    from factorline_service.feedback.task_behaviors import TASK_BEHAVIORS
    from factorline_training.tasks.registry import format_report

    if is_version_path(name):
        model = factorline.load(name)
    else:
        store = open_home(home, name)
        model = factorline.load(store.storage.get_version_directory(name, store.models.get_active_number(name)))
        behavior = TASK_BEHAVIORS[model.task]
        if behavior.evaluates_with_edits:
            model = behavior.apply_edits(model, store.catalog.list_edits(name))
    reader_options = build_reader_options(model.settings, context)
    report = factorline_training.evaluate(model, test, reader_options, include_seen=include_seen)
    for note in report["notes"]:
        print(note, file=sys.stderr)
    print(json.dumps(report, indent=2) if as_json else format_report(report))
