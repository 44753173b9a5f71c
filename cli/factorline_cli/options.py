"""Arguments and options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

DEFAULT_HOME = Path("factorline-home")
KEEP_HELP = "How many formerly active versions stay, and how many rejected ones."

HomeDirectory = Annotated[
    Path, Option("--home", envvar="FACTORLINE_HOME", metavar="FOLDER", help="The directory that holds the models.")
]
ModelName = Annotated[str, Argument(metavar="NAME", help="The model's name.")]
Retrain = Annotated[bool, Option(help="Retrain if the active version was trained on deleted data.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
ModelOrDirectory = Annotated[str, Argument(metavar="NAME", help="A model's name, or the path of a version directory.")]

IdColumn = Annotated[str | None, Option(metavar="COLUMN", help="Column that identifies a document.")]
TextColumns = Annotated[
    list[str] | None, Option("--text-column", metavar="COLUMN", help="Column of text. Repeat it to join several.")
]
FeatureColumns = Annotated[
    list[str] | None,
    Option("--feature-column", metavar="COLUMN", help="Column that a labeller uses beside the text. Repeatable."),
]
LabelsColumn = Annotated[str | None, Option(metavar="COLUMN", help="Column that holds the labels.")]
LabelSeparator = Annotated[str | None, Option(help="What separates the labels in one cell.")]
UserColumn = Annotated[str | None, Option(metavar="COLUMN", help="Column that identifies the user of a pair.")]
ItemColumn = Annotated[str | None, Option(metavar="COLUMN", help="Column that identifies the item of a pair.")]
EventColumn = Annotated[str | None, Option(metavar="COLUMN", help="Column that holds the type of an event.")]
TimeColumn = Annotated[str | None, Option(metavar="COLUMN", help="Column that holds the time of an event.")]
TimeFormat = Annotated[str | None, Option(metavar="FORMAT", help="How times are written, such as %d/%m/%Y.")]
Target = Annotated[str | None, Option(metavar="COLUMN", help="Column to predict, such as a rating.")]
Encoding = Annotated[str | None, Option(help="Character encoding of a text file, such as cp1252.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook that holds the rows.")]
Language = Annotated[str | None, Option(metavar="CODE", help="Language of a vocabulary's names, such as en.")]
LabelFile = Annotated[Path | None, Option(metavar="FILE", help="Label ids, names, synonyms and descriptions.")]
ItemTable = Annotated[Path | None, Option(metavar="FILE", help="A table that describes the items.")]
UserTable = Annotated[Path | None, Option(metavar="FILE", help="A table that describes the users.")]
Task = Annotated[str | None, Option(metavar="label|recommend|predict", help="The model's task.")]
ColumnTypes = Annotated[
    list[str] | None, Option("--column-type", metavar="COLUMN=TYPE", help="A table column's type. Repeatable.")
]
Positive = Annotated[str | None, Option(metavar="VALUE", help="The target's value that means yes.")]


def get_explicit_options(context: Context, names: Iterable[str]) -> dict[str, Any]:
    """Return the options in `names` that the user set. The others are inherited or left at their defaults."""
    values = {}
    for name in names:
        value = context.params.get(name)
        if value not in (None, (), []):
            values[name] = list(value) if isinstance(value, tuple) else value
    return values
