"""What a user can choose about a training. The command line, HTTP and Python share these names."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from factorline.errors import InputError

ModelKind = Literal[
    "bayesian",
    "fm",
    "convex",
    "mf",
    "polynomial",
    "structured",
    "deep-out",
    "deep-in",
    "deep-in-cnn",
    "tagspace",
    "neural",
    "review",
]
ColumnType = Literal["id", "category", "number", "set", "date", "text", "vector", "sparse", "ignore"]


SPELLING = ("encoding", "sheet", "label_separator", "time_format")
"""Settings that say how one file is written. A model's files each keep their own."""


class ReaderOptions(BaseModel):
    """How to read a file. Whatever is left out is worked out from the file."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id_column: str | None = Field(None, description="Column that identifies a document.")
    text_columns: tuple[str, ...] | None = Field(None, description="Columns that are joined into the text.")
    feature_columns: tuple[str, ...] | None = Field(
        None, description="Category, number, set, date or vector columns that a labeller uses beside the text."
    )
    labels_column: str | None = Field(None, description="Column that holds the labels.")
    label_separator: str | None = Field(None, min_length=1, description="What separates the labels in one cell.")
    user_column: str | None = Field(None, description="Column that identifies the user of a pair.")
    item_column: str | None = Field(None, description="Column that identifies the item of a pair.")
    event_column: str | None = Field(None, description="Column that holds the type of an event, such as purchase.")
    time_column: str | None = Field(None, description="Column that holds the time of an event.")
    time_format: str | None = Field(None, description="How times are written, such as %d/%m/%Y, where that is unclear.")
    target: str | None = Field(None, description="Column to predict, such as a rating.")
    encoding: str | None = Field(None, description="Character encoding of a text file, such as cp1252.")
    sheet: str | None = Field(None, description="The sheet of a workbook that holds the rows.")
    language: str | None = Field(
        None, description="Language of the names in a vocabulary that has several, such as en."
    )

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Build from keyword arguments, with a plain message for a bad one."""
        try:
            return cls(**values)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise InputError(f"Bad setting. {'; '.join(faults)}") from None


class Settings(ReaderOptions):
    """Everything that shapes a training."""

    task: Literal["label", "recommend", "predict"] | None = Field(
        None, description="By default worked out from the columns."
    )
    preset: Literal["fast", "accurate"] | None = Field(
        None, description="`accurate` adds a pretrained text encoder. By default `fast`, unless there are no examples."
    )
    pretrained: str | None = Field(
        None, min_length=1, description="The encoder's Hugging Face name or folder; by default set by the language."
    )
    fine_tune: bool | None = Field(None, description="Train the pretrained encoder too; by default only on a GPU.")
    model: ModelKind | None = Field(None, description="A ready-made choice of parts; by default the task's best.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to train; auto takes a GPU if present.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seed of the starting weights and the order of examples.")
    dimensions: int | None = Field(None, ge=1, le=1024, description="Length of the vectors; by default up to 256.")
    epochs: int | None = Field(None, ge=1, le=200, description="Most passes over the data; by default set by its size.")
    learning_rate: float = Field(1.0, gt=0, le=1e6, description="Multiplies the default step sizes.")
    memory_mb: int = Field(512, ge=1, le=65536, description="Budget for text features; the rarest are dropped.")
    event_weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] | None = Field(
        None, description="How much each type of event counts. With 0, it only marks the item as seen."
    )
    half_life_days: float | None = Field(
        None, gt=0, le=1e6, description="Age at which an event counts half; by default chosen on validation data."
    )
    max_history: int = Field(1000, ge=2, le=100_000, description="The most items of one user that are learned from.")
    column_types: dict[str, ColumnType] | None = Field(None, description="Types of a table's columns, by name.")
    positive: str | None = Field(None, min_length=1, description="The target's value that means yes.")
    objective: Literal["squared", "logistic", "softmax", "binary"] | None = Field(
        None, description="The loss: squared, logistic or softmax for a table, softmax or binary for labels."
    )
    negatives: Literal["uniform", "empirical"] | None = Field(
        None, description="How the binary objective draws false labels; by default chosen on validation data."
    )
    filters: int | None = Field(None, ge=1, le=4096, description="The number of filters of the text CNN.")
    diagonal: bool = Field(False, description="For the convex model: let each feature interact with itself.")
    refit: Literal["full", "diagonal"] = Field("full", description="For the convex model: what each step corrects.")
    groups: dict[str, tuple[str, ...]] | None = Field(
        None, description="Named groups of a table's columns. Any other column is a group of its own."
    )
    encoders: dict[str, str] | None = Field(
        None, description="The encoder of each group, by name: sum, layer, cnn, or that of an installed plug-in."
    )
    interaction: Literal["dot", "weighted", "neural"] | None = Field(
        None, description="How groups interact; by default as in the chosen model."
    )
    activation: Literal["linear", "relu"] = Field("linear", description="Applied to the weighted interaction's sum.")
    non_negative: bool = Field(False, description="Keep the weighted interaction's weights at 0 or more.")
