"""Live edits of the catalogue, in Python."""

from functools import reduce

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factorline_training
from factorline.errors import InputError
from factorline.tasks.label.labeller import Labeller

TEXT = "We run Python services on Kubernetes, and our beekeeping club meets on Fridays."


def get_labels(model, text=TEXT, **options):
    return model.label([text], **options)["results"][0]["labels"]


def test_a_new_label_is_found_by_its_name_and_explained(jobs):
    edited = jobs.edited([{"id": "bees", "name": "Beekeeping", "synonyms": ["apiary"]}])
    (found,) = (label for label in get_labels(edited, top=5, explain=True) if label["id"] == "bees")
    assert found["mentioned"] and found["name"] == "Beekeeping"
    assert found["evidence"][0]["text"] == "beekeeping"
    assert get_labels(edited, "Look after our apiary")[0]["id"] == "bees"
    assert "bees" not in [label["id"] for label in get_labels(edited, "We use C# and R", top=5)]
    assert "bees" not in [label["id"] for label in get_labels(jobs, top=1000)]
    assert len(edited.similar("bees", top=1000)["items"]) == len(jobs.labels.ids)
    assert edited.entries()[-1] | {"synonyms": None} == {
        **{"id": "bees", "name": "Beekeeping", "synonyms": None, "description": ""},
        **{"notation": "", "hidden": False, "examples": 0},
    }


def test_a_renamed_label_keeps_its_score_and_answers_to_its_new_name(jobs):
    before = get_labels(jobs)
    edited = jobs.edited([{"id": before[0]["id"], "name": "Snakecharming"}])
    assert get_labels(edited) == [before[0] | {"name": "Snakecharming"}, *before[1:]]
    old, new = (
        {label["id"]: label for label in get_labels(model, "Five years of snakecharming", top=100)}[before[0]["id"]]
        for model in (jobs, edited)
    )
    assert new["mentioned"] and not old["mentioned"] and new["score"] > 10 * old["score"]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(hidden=st.integers(0, 75), top=st.integers(1, 90), add=st.booleans())
def test_hiding_labels_changes_nothing_for_the_others(jobs, hidden, top, add):
    added = [{"id": "bees", "name": "Beekeeping"}] * add
    everything = get_labels(jobs.edited(added), top=1000)
    assert len({label["id"] for label in everything}) == len(everything) == len(jobs.labels.ids) + add
    edits = {edit["id"]: edit for edit in added}
    for label in everything[:hidden]:
        edits[label["id"]] = edits.get(label["id"], {"id": label["id"]}) | {"hidden": True}
    assert get_labels(jobs.edited(list(edits.values())), top=top) == everything[hidden:][:top]


@pytest.mark.parametrize(
    "edit",
    [{"id": " "}, {"name": "x"}, {"id": "a", "hidden": "yes"}, {"id": "a", "price": 3}, {"id": "a", "synonyms": [1]}],
)
def test_a_bad_entry_is_refused(jobs, edit):
    with pytest.raises(InputError, match="catalog entry"):
        jobs.edited([edit])


def test_one_more_edit_reads_only_the_new_label(jobs, monkeypatch):
    earlier = jobs.edited([{"id": "bees", "name": "Beekeeping"}, {"id": "python", "name": "Snakes"}])
    read, label_vectors = [], jobs.scorer.encode_labels
    monkeypatch.setattr(jobs.scorer, "encode_labels", lambda texts: label_vectors(read.extend(texts) or texts))
    earlier.edited([{"id": "art", "name": "Knots"}]).edited([{"id": "bees", "name": "Beekeeping", "hidden": True}])
    assert read == ["Knots"]


WORDS = ["bee", "bees", "keeping", "club", "red", "wine", "python", "s3"]
NAMES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(" ".join) | st.sampled_from(
    [f"Mercury ({word})" for word in WORDS]
)
EDITS = st.fixed_dictionaries(
    {"id": st.sampled_from(["python", "kubernetes", "a", "m", "z", "s3", "p1", "p2", "p3", "p4"])},
    optional={"name": NAMES, "synonyms": st.lists(NAMES, max_size=3), "description": NAMES, "hidden": st.booleans()},
)
TEXTS = ["Our bee keeping club keeps red bees in s3, p1 and python", "Mercury and red wine", "Kubernetes"]


def get_answers(model):
    others = [model.similar(id, top=100) for id in model.labels.ids[-2:]]
    return model.label(TEXTS, top=100), model.label(TEXTS, top=3, explain=True), others, model.entries()


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.lists(EDITS, min_size=1, max_size=4), min_size=2, max_size=12))
def test_answers_do_not_depend_on_the_order_or_batching_of_edits(jobs, batches):
    last = {edit["id"]: edit for batch in batches for edit in batch}
    assert get_answers(reduce(Labeller.edited, batches, jobs)) == get_answers(jobs.edited(reversed(last.values())))


@pytest.mark.parametrize(
    ("edits", "text"),
    [
        ([{"id": word, "name": f"Mercury ({word})"} for word in "abcde"], "mercury"),
        ([{"id": id} for id in ("s3", "zig", "p1", "p2", "p3", "p4")], "s3"),
    ],
    ids=["a name that too many share", "an id among mostly codes"],
)
def test_a_label_is_mentioned_or_not_as_the_other_labels_change(jobs, edits, text):
    def is_mentioned(model):
        return {label["id"]: label["mentioned"] for label in get_labels(model, text, top=1000)}[edits[0]["id"]]

    few = jobs.edited(edits[:-1])
    many = few.edited(edits[-1:])
    assert list(map(is_mentioned, (few, many, many.edited([edits[-1] | {"name": "Other"}])))) == [True, False, True]


def test_renaming_for_ever_does_not_grow_the_overlay(jobs):
    model = reduce(Labeller.edited, ([{"id": "a", "name": f"name{number}"}] for number in range(20)), jobs)
    assert len(model.pipeline.overlay.segment.scorer.names.words) <= 2


def test_evaluate_measures_the_answers_that_are_served(jobs):
    test = pd.DataFrame({"text": ["Python", "Beekeeping"], "labels": ["Python", "bees"]})

    def compute_precision(*edits):
        return factorline_training.evaluate(jobs.edited(edits), test)["metrics"]["p@1"]

    assert compute_precision() == compute_precision({"id": "python", "name": "Snakecharming"}) == 0.5
    assert compute_precision({"id": "python", "hidden": True}) == 0
    assert compute_precision({"id": "bees", "name": "Beekeeping"}) == 1
    with pytest.raises(InputError, match="hidden"):
        compute_precision(*({"id": id, "hidden": True} for id in jobs.labels.ids))
