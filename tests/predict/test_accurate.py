"""The accurate preset keeps the pretrained encoder where it helps, and only there."""

import numpy as np
import pytest

from factorline.errors import InputError

ACCURATE = {"preset": "accurate", "fine_tune": False}
ANIMALS = "dog cat horse cow sheep goat lion tiger wolf bear rabbit monkey"
TOOLS = "hammer wrench screwdriver drill pliers chisel saw shovel axe clamp spanner trowel"
FRUITS = "apple pear plum peach cherry banana mango melon grape lemon orange strawberry"


def test_words_that_training_never_saw_are_understood(train):
    words = [(word, y) for y, listed in enumerate((TOOLS, ANIMALS)) for word in listed.split()]
    random = np.random.default_rng(0)
    rows = [
        {"text": f"the {word}{ending} {suffix}", "n": random.random(), "y": y + 0.1 * random.normal()}
        for word, y in words
        for ending in ("", "s")
        for suffix in ("is here", "was there", "at home")
    ]
    rows[0]["text"] = ""
    model = train(rows, **ACCURATE)
    assert model.requires_worker_thread
    assert model.report["metrics"]["rmse"] <= train(rows).report["metrics"]["rmse"]
    asked = [{"text": "the elephant is here"}, {"text": "the crowbar is here"}, {}]
    animal, tool, blank = model.score(asked)["scores"]
    assert animal > tool + 0.2
    assert np.isfinite(blank)
    assert [model.score([row])["scores"][0] for row in asked] == pytest.approx([animal, tool, blank], abs=1e-5)
    with pytest.raises(InputError, match=r"Row 2: .* in column 'text'"):
        model.score([{}, {"text": ["dog"]}])


def test_an_encoder_that_does_not_help_is_left_out(train, monkeypatch, planted):
    errors = iter([2, 1])  # With the encoder, and without.
    monkeypatch.setattr(
        "factorline_training.tasks.predict.target_data.TargetData.compute_error", lambda *_: next(errors)
    )
    rows = planted(300)
    model = train(rows, **ACCURATE)
    assert not model.requires_worker_thread
    assert not list(model.version_directory.path.glob("encoder*"))
    assert any("did not help" in note for note in model.report["notes"])
    assert model.score(rows) == train(rows).score(rows)


def test_a_table_without_text_gets_a_notice(train):
    model = train([{"n": at, "y": at} for at in range(100)], **ACCURATE)
    assert not model.requires_worker_thread
    assert any("no column of text" in note for note in model.report["notes"])


def test_classes_of_unseen_words_are_predicted_from_embeddings(train):
    words_by_class = {"animal": ANIMALS, "tool": TOOLS, "fruit": FRUITS}
    rows = [
        {"text": f"the {word}{ending} {phrase}", "y": name}
        for name, words in words_by_class.items()
        for word in words.split()
        for ending in ("", "s")
        for phrase in ("is here", "was there")
    ]
    model = train(rows, **ACCURATE)
    requests = [{"text": f"the {word} is here"} for word in ("elephant", "crowbar", "apricot")]
    assert model.score(requests)["classes"] == ["animal", "tool", "fruit"]
