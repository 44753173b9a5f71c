"""What each `--model` stands for, and the validation of a user's settings against it.

A `TaskProfile` declares which presets and settings a task's data can support. The rules read only the profile and the
preset, so a setting that the resulting model would ignore is refused in the same way for every task.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from factorline.encoders.layer import list_layer_kinds
from factorline.errors import InputError
from factorline.io.scan import quote_values
from factorline.scoring.interactions import INTERACTIONS, IndexableInteraction
from factorline.settings import Settings
from factorline_training.coordination import torchrun
from factorline_training.features.words.spec import FILTER_COUNT, WORD_DIMENSIONS, CnnSpec
from factorline_training.specs import ModelSpec

POOLING_ENCODERS = ("sum", "cnn")
"""The values of the setting `encoders` that add no `GroupLayer` to a group."""
_STRUCTURE_SETTINGS = ("groups", "encoders", "interaction")
_CNN_MODELS = "the models deep-in-cnn and tagspace"


@dataclass(frozen=True)
class CnnShape:
    """The sizes of a text CNN, by default those of appendix A.2."""

    word_dimensions: int = WORD_DIMENSIONS
    filter_count: int = FILTER_COUNT
    hidden_size: int = CnnSpec.hidden


@dataclass(frozen=True)
class ModelPreset:
    """A named choice of groups, encoders, interaction and objective."""

    name: str
    is_neural: bool = True
    """False for a model that a solver of its own fits, without a `ModelSpec`."""
    interaction: str = "dot"
    objective: str | None = None
    """None if the type of the target decides."""
    cnn: CnnShape | None = None
    """If given, groups with text get the encoder `cnn`."""
    layered_types: tuple[str, ...] = ()
    """The column types whose groups get the encoder `layer`. `several` is a group of several columns."""
    only_types: tuple[str, ...] = ()
    """If any, the only columns that are used: `user`, `item`, or those of a type."""
    first_groups_only: bool = False
    """Matrix factorization with candidates: the first group of each side, without sparse signals."""
    uses_products: bool = False
    """A weight for each pair of features, and no vectors."""

    def choose_encoder(self, column_types: list[str]) -> str:
        """Return the encoder of a group whose columns have `column_types`."""
        if self.cnn and "text" in column_types:
            return "cnn"
        group_type = column_types[0] if len(column_types) == 1 else "several"
        return "layer" if group_type in self.layered_types else "sum"


@dataclass(frozen=True)
class TaskProfile:
    """The models and settings that the data of one task can support."""

    presets: tuple[ModelPreset, ...]
    default_model: str
    structured_model: str
    """The default if a setting chooses groups, encoders or an interaction."""
    has_candidates: bool
    model_error: str
    """Ends the message for a model that is not among `presets`, unless `model_errors` has an entry for it."""
    model_errors: Mapping[str, str] = field(default_factory=dict)
    setting_errors: Mapping[str, str] = field(default_factory=dict)
    """For each setting that no preset uses, the end of its message."""
    objective_errors: Mapping[str, str] = field(default_factory=dict)
    """For each objective that no preset supports, the end of its message."""


_RICH_TYPES = ("text", "vector", "set", "sparse", "date", "several")
_ROW_SETTINGS = ("groups", "activation", "diagonal", "refit")
_LABEL_SETTING_ERRORS = dict.fromkeys(
    ("objective", "negatives", "filters"), "is for labelling with examples, or for tables. Leave it out."
)
_TABLE_MODEL_ERROR = "is for tables. Name the column to predict with --target."
_TABLE_OBJECTIVE_HINT = (
    "is for labelling. A table's objective is squared, logistic for yes and no, or softmax for several classes."
)
_EMBEDDING_RANKERS = (
    ModelPreset("deep-in", objective="softmax"),
    ModelPreset("mf", objective="softmax", first_groups_only=True),
)

LABELLING = TaskProfile(
    presets=(
        *_EMBEDDING_RANKERS,
        ModelPreset("deep-in-cnn", objective="binary", cnn=CnnShape()),
        ModelPreset("tagspace", objective="softmax", cnn=CnnShape(hidden_size=0)),
    ),
    default_model="deep-in",
    structured_model="deep-in",
    has_candidates=True,
    model_error=_TABLE_MODEL_ERROR,
    setting_errors=dict.fromkeys(_ROW_SETTINGS, "is for tables, not for the label task. Leave it out."),
    objective_errors=dict.fromkeys(("squared", "logistic"), "is for tables. For labels, choose softmax or binary."),
)
ZERO_SHOT_LABELLING = replace(
    LABELLING,
    presets=(ModelPreset("deep-in", is_neural=False),),
    model_errors=dict.fromkeys(("mf", "deep-in-cnn", "tagspace"), "learns from examples alone. Pass a file of them."),
    setting_errors={
        **LABELLING.setting_errors,
        **_LABEL_SETTING_ERRORS,
        **dict.fromkeys(("encoders", "interaction", "non_negative"), "needs examples. Pass a file of them."),
    },
)
RECOMMENDING = TaskProfile(
    presets=_EMBEDDING_RANKERS,
    default_model="deep-in",
    structured_model="deep-in",
    has_candidates=True,
    model_error=_TABLE_MODEL_ERROR,
    model_errors=dict.fromkeys(("deep-in-cnn", "tagspace"), "is for labelling texts, or for a table with --target."),
    setting_errors={
        **dict.fromkeys(_ROW_SETTINGS, "is for tables, not for the recommend task. Leave it out."),
        **_LABEL_SETTING_ERRORS,
        "feature_columns": "is for labelling. Describe items and users with --items and --users.",
    },
)
TABLES = TaskProfile(
    presets=(
        ModelPreset("bayesian", is_neural=False),
        ModelPreset("fm", is_neural=False),
        ModelPreset("convex", is_neural=False),
        ModelPreset("mf", only_types=("user", "item")),
        ModelPreset("polynomial", uses_products=True),
        ModelPreset("structured"),
        ModelPreset("deep-out", interaction="weighted"),
        ModelPreset("deep-in", layered_types=_RICH_TYPES),
        ModelPreset("deep-in-cnn", layered_types=_RICH_TYPES, cnn=CnnShape()),
        ModelPreset("neural", interaction="neural"),
        ModelPreset("review", only_types=("user", "item", "text"), cnn=CnnShape(100, 100, 50)),  # Appendix A.3.
    ),
    default_model="bayesian",
    structured_model="structured",
    has_candidates=False,
    model_error="is for labelling. For a table with text, choose deep-in-cnn.",
    setting_errors={
        "negatives": _TABLE_OBJECTIVE_HINT,
        "feature_columns": "is for labelling. A table uses all its columns. Leave it out.",
    },
    objective_errors={"binary": _TABLE_OBJECTIVE_HINT},
)
_PROFILES = {"label": LABELLING, "recommend": RECOMMENDING, "predict": TABLES}


def validate_settings(settings: Settings, task: str, has_examples: bool, side_table_roles: Collection[str]) -> None:
    """Raise `InputError` for `settings` that the model of `task` would ignore, before any data is read."""
    profile = _PROFILES[task] if has_examples else ZERO_SHOT_LABELLING
    preset = choose_preset(settings, profile)
    if torchrun.get_process_count() > 1 and not preset.is_neural:
        raise InputError("torchrun is for models that gradient descent fits to examples. Train this one without it.")
    # In a model without candidates any group may get a CNN, so that is checked once the groups are known.
    if profile.has_candidates and not preset.cnn and (settings.filters or "vectors" in side_table_roles):
        subject = "The setting filters" if settings.filters else "A vector file"
        raise InputError(f"{subject} is for {_CNN_MODELS}.")


def requires_examples(settings: Settings) -> bool:
    """Return whether `settings` choose parts that a model made from labels alone does not have."""
    has_other_model = settings.model in ZERO_SHOT_LABELLING.model_errors
    return has_other_model or bool(settings.objective or settings.interaction or settings.encoders)


def choose_preset(settings: Settings, profile: TaskProfile) -> ModelPreset:
    """Return the preset that `settings` select from `profile`, with their interaction and objective.

    Raises:
        InputError: If the profile lacks the model, or the model would ignore a setting.
    """
    structure_settings = [name for name in _STRUCTURE_SETTINGS if getattr(settings, name)]
    name = settings.model or (profile.structured_model if structure_settings else profile.default_model)
    presets = {preset.name: preset for preset in profile.presets}
    if name not in presets:
        raise InputError(f"The model {name} {profile.model_errors.get(name, profile.model_error)}")
    for setting, error in profile.setting_errors.items():
        if getattr(settings, setting) != Settings.model_fields[setting].default:
            raise InputError(f"The setting {setting} {error}")
    if settings.objective and settings.objective in profile.objective_errors:
        raise InputError(f"The objective {settings.objective} {profile.objective_errors[settings.objective]}")

    preset = presets[name]
    if structure_settings and (preset.uses_products or not preset.is_neural):
        raise InputError(
            f"The model {name} has no {structure_settings[0]} to choose. "
            f"Leave that out, or choose {profile.structured_model}."
        )
    preset = replace(
        preset,
        interaction=settings.interaction or preset.interaction,
        objective=settings.objective or preset.objective,
    )
    _check_options(settings, preset)
    if profile.has_candidates:
        _check_ranker_options(settings, preset)
    return preset


def _check_options(settings: Settings, preset: ModelPreset) -> None:
    """Refuse an option of a part that `preset` does not have."""
    if (settings.diagonal or settings.refit != "full") and preset.name != "convex":
        raise InputError(f"The settings diagonal and refit are for the model convex, not {preset.name}.")
    if (settings.non_negative or settings.activation != "linear") and preset.interaction != "weighted":
        raise InputError("The settings activation and non_negative are for deep-out, the weighted interaction.")
    if settings.negatives and preset.objective != "binary":
        raise InputError("The setting negatives is for the objective binary. Choose that, or leave it out.")
    for encoder in (settings.encoders or {}).values():
        if encoder not in POOLING_ENCODERS and encoder not in list_layer_kinds():
            choices = ", ".join((*POOLING_ENCODERS, *list_layer_kinds()))
            raise InputError(f"There is no encoder {encoder!r}. Choose one of {choices}.")


def _check_ranker_options(settings: Settings, preset: ModelPreset) -> None:
    """Refuse a combination that cannot be served from an index of candidates."""
    if not isinstance(INTERACTIONS[preset.interaction], IndexableInteraction):
        choices = [name for name, interaction in INTERACTIONS.items() if isinstance(interaction, IndexableInteraction)]
        raise InputError(
            f"The {preset.interaction} interaction is for tables: it is no dot product, so an index cannot search "
            f"candidates by it. Choose {' or '.join(choices)}."
        )
    has_one_pair = bool(preset.cnn) or preset.first_groups_only
    if has_one_pair and preset.interaction == "weighted":
        raise InputError(
            f"The model {preset.name} has one group on each side, so the weighted interaction has no pairs of groups "
            "to weigh. Leave out the model or the interaction."
        )
    if has_one_pair and settings.preset == "accurate":
        models = _CNN_MODELS if preset.cnn else f"the model {preset.name}"
        raise InputError(f"The preset accurate, with its pretrained encoder, does not combine with {models}.")
    if has_one_pair and settings.feature_columns:
        raise InputError(f"The model {preset.name} reads only the text. Leave out the model or --feature-column.")
    if preset.cnn and settings.encoders:
        raise InputError(f"The model {preset.name} has no encoders to choose: its CNN reads the whole text.")
    if "cnn" in (settings.encoders or {}).values():
        raise InputError(f"With candidates, the encoder cnn is available only as {_CNN_MODELS}.")


def check_encoder_groups(settings: Settings, group_names: Collection[str]) -> None:
    """Raise `InputError` if the setting `encoders` names a group that is not among `group_names`."""
    unknown_names = [name for name in settings.encoders or {} if name not in group_names]
    if unknown_names:
        choices = quote_values([*group_names], 30)
        raise InputError(f"The setting encoders names {quote_values(unknown_names)}, but the groups are {choices}.")


def get_layer_kind(encoder: str) -> str | None:
    """Return the `GroupSpec.layer` for a value of the setting `encoders`."""
    return None if encoder in POOLING_ENCODERS else encoder


def apply_preset(spec: ModelSpec, preset: ModelPreset, settings: Settings) -> ModelSpec:
    """Return the default `spec` of a task with candidates, changed as `preset` and `settings` ask."""
    group_count = 1 if preset.first_groups_only else None
    query_groups = spec.query_groups[:group_count]
    candidate_groups = spec.candidate_groups[:group_count]
    check_encoder_groups(settings, [group.name for group in query_groups])
    encoders = settings.encoders or {}
    table_names = {group.table for group in query_groups + candidate_groups}
    return replace(
        spec,
        query_groups=[replace(group, layer=get_layer_kind(encoders.get(group.name, "sum"))) for group in query_groups],
        candidate_groups=candidate_groups,
        tables={name: table for name, table in spec.tables.items() if name in table_names},
        interaction=preset.interaction,
        non_negative=settings.non_negative,
        objective=preset.objective or spec.objective,
        uses_signals=not preset.first_groups_only,
    )
