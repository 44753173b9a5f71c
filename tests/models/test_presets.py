"""Settings select a preset and change a spec in the same way for every task, or are refused with a reason."""

import numpy as np
import pytest

from factorline.errors import InputError
from factorline.settings import Settings
from factorline_training.presets import LABELLING, RECOMMENDING, TABLES, apply_preset, choose_preset, validate_settings
from factorline_training.specs import EmbeddingSpec, GroupSpec, ModelSpec, Schedule

DEFAULT_SPEC = ModelSpec(
    query_groups=[GroupSpec("text", "bag", "words"), GroupSpec("title", "bag", "titles")],
    candidate_groups=[GroupSpec("id", "ids", "ids"), GroupSpec("name", "bag", "words")],
    tables={name: EmbeddingSpec(5, 0.1, 1.0) for name in ("words", "titles", "ids")},
    dimensions=4,
    rows=np.arange(3),
    validation_rows=np.arange(0),
    schedule=Schedule(1, 2, 1.0),
    seed=0,
    device="cpu",
)


def build_spec(profile, **options):
    settings = Settings(**options)
    return apply_preset(DEFAULT_SPEC, choose_preset(settings, profile), settings)


@pytest.mark.parametrize("profile", [LABELLING, RECOMMENDING], ids=["label", "recommend"])
def test_settings_change_the_spec(profile):
    spec = build_spec(profile, model="mf")
    assert [group.name for group in spec.query_groups + spec.candidate_groups] == ["text", "id"]
    assert set(spec.tables) == {"words", "ids"}
    assert not spec.uses_signals
    spec = build_spec(profile, interaction="weighted", non_negative=True, encoders={"title": "layer", "text": "sum"})
    assert [group.layer for group in spec.query_groups] == [None, "layer"]
    assert spec.interaction == "weighted"
    assert spec.non_negative
    assert spec.uses_signals
    with pytest.raises(InputError, match="names 'body', but the groups are 'text'"):
        build_spec(profile, encoders={"body": "layer"})


def test_choice_of_parts_makes_the_default_table_model_neural():
    assert not choose_preset(Settings(), TABLES).is_neural
    assert choose_preset(Settings(interaction="neural"), TABLES).name == "structured"


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("label", {"interaction": "neural"}, "an index cannot search candidates by it. Choose dot or weighted"),
        ("recommend", {"interaction": "neural"}, "an index cannot search candidates by it"),
        ("label", {"model": "mf", "interaction": "weighted"}, "mf has one group on each side"),
        ("label", {"model": "tagspace", "interaction": "weighted"}, "tagspace has one group on each side"),
        ("recommend", {"model": "mf", "preset": "accurate"}, "does not combine with the model mf"),
        ("label", {"model": "tagspace", "encoders": {"text": "layer"}}, "has no encoders to choose"),
        ("label", {"encoders": {"text": "cnn"}}, "only as the models deep-in-cnn"),
        ("predict", {"encoders": {"text": "dense"}}, "There is no encoder 'dense'"),
        ("label", {"model": "fm"}, "fm is for tables"),
        ("label", {"interaction": "weighted", "activation": "relu"}, "activation is for tables"),
        ("recommend", {"non_negative": True}, "the weighted interaction"),
        ("recommend", {"model": "tagspace"}, "tagspace is for labelling texts"),
        ("predict", {"model": "fm", "interaction": "dot"}, "fm has no interaction to choose"),
        ("predict", {"objective": "binary"}, "binary is for labelling"),
    ],
)
def test_unusable_choice_is_refused(task, options, message):
    with pytest.raises(InputError, match=message):
        validate_settings(Settings(**options), task, True, set())


@pytest.mark.parametrize("options", [{"model": "mf"}, {"interaction": "dot"}, {"encoders": {"text": "layer"}}])
def test_choice_without_examples_is_refused(options):
    with pytest.raises(InputError, match="Pass a file of them"):
        validate_settings(Settings(**options), "label", False, {"labels"})


def test_torchrun_is_refused_only_without_a_neural_model(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("WORLD_SIZE", "2")
    validate_settings(Settings(model="deep-out"), "predict", True, set())
    with pytest.raises(InputError, match="torchrun is for"):
        validate_settings(Settings(), "predict", True, set())
    with pytest.raises(InputError, match="torchrun is for"):
        validate_settings(Settings(), "label", False, {"labels"})
