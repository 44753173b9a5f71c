"""A synonym or a previous name that an edit removes stops matching without a training."""

import pandas as pd
import pytest

import factorline_training
from factorline.io.examples import LabelledExamples
from factorline.schema.label_entry import LabelEntry
from factorline_training.tasks.label.known_labels import apply_edits

REMOVE_SYNONYMS = {"id": "kubernetes", "synonyms": []}


def get_answers(model, text, **options):
    return {label["id"]: label for label in model.label(text, **{"top": 1000} | options)["results"][0]["labels"]}


def test_a_removed_synonym_is_not_mentioned_and_can_be_restored(jobs):
    text = "Night nurse for a busy ward, who gives medication and has heard of k8s"
    edited = jobs.edited([REMOVE_SYNONYMS])
    before = get_answers(jobs, text)
    after = get_answers(edited, text)
    assert before["kubernetes"]["mentioned"]
    assert not after["kubernetes"]["mentioned"]
    assert after["kubernetes"]["score"] < before["kubernetes"]["score"] / 10
    assert after.keys() == before.keys()
    assert get_answers(edited.edited([{"id": "kubernetes"}]), text) == before


def test_the_remaining_name_scores_and_is_explained_as_before(jobs):
    text = "We run Kubernetes"
    before = get_answers(jobs, text, top=1, explain=True)["kubernetes"]
    after = get_answers(jobs.edited([REMOVE_SYNONYMS]), text, top=1, explain=True)["kubernetes"]
    assert after == before | {"score": pytest.approx(before["score"], abs=1e-4)}


def test_a_previous_name_is_a_synonym_until_it_is_removed(jobs):
    rename = {"id": "python", "name": "Snakes"}
    renamed = jobs.edited([rename])
    assert "Python" in renamed.entries(["python"])[0]["synonyms"]
    assert get_answers(renamed, "Python")["python"]["mentioned"]
    removal = rename | {"synonyms": []}
    assert not get_answers(renamed.edited([removal]), "Python")["python"]["mentioned"]
    retrained_entries = apply_edits([LabelEntry("python", "Python")], [removal], LabelledExamples([], [], []))
    assert retrained_entries["python"] == LabelEntry("python", "Snakes")


@pytest.mark.parametrize("edited_count", [1, 30, 1000])
def test_short_rankings_are_a_prefix_of_the_full_one(jobs, edited_count):
    text = "We run Python services on k8s and keep the books"
    label_ids = list(get_answers(jobs, text))[:edited_count]
    edited = jobs.edited([{"id": label_id, "name": f"x{label_id}x", "synonyms": []} for label_id in label_ids])
    full_ranking = list(get_answers(edited, text).values())
    assert len(full_ranking) == len(jobs.labels.ids)
    assert list(get_answers(edited, text, top=5).values()) == full_ranking[:5]


def test_a_label_without_examples_loses_the_synonym_from_its_vector(tmp_path):
    labels = pd.DataFrame({"id": ["bees", "tea"], "name": ["Beekeeping", "Tea"], "synonyms": ["apiary", ""]})
    model = factorline_training.train(None, tmp_path / "version", labels=labels, preset="fast")
    edited = model.edited([{"id": "bees", "synonyms": []}])
    assert get_answers(model, "apiary")["bees"]["score"] > model.threshold
    assert get_answers(edited, "apiary")["bees"]["score"] < 0.02
    assert get_answers(edited, "beekeeping")["bees"]["score"] > model.threshold
