"""Labels that differ only in letter case are one label, unless the label file lists both."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import factorline_training
from factorline.io.examples import read_examples
from factorline.io.label_file import read_catalog
from factorline.io.labels import LabelIdResolver
from factorline.schema.label_entry import LabelEntry
from factorline.settings import ReaderOptions, Settings
from factorline.tasks.label.label_list import LabelList
from factorline_training.context import JobInputs, TrainingContext
from factorline_training.progress import ProgressReporter
from factorline_training.tasks.label.dataset import read_dataset


def make_examples(*labels):
    return pd.DataFrame({"text": [f"text about {label}" for label in labels], "labels": labels})


def read_label_counts(files, active_counts=None, label_file=None, **extras):
    active = None
    if active_counts:
        ids = list(active_counts)
        active = SimpleNamespace(labels=LabelList(ids, ids, np.array(list(active_counts.values()))), report={})
    tables = {} if label_file is None else {"labels": label_file}
    data = read_dataset(
        TrainingContext(files, tables, Settings(), None, ProgressReporter(None), active, JobInputs(**extras))
    )
    return dict(zip(data.label_indices, data.truth.sum(axis=0).tolist(), strict=True)), data.catalog


def test_spellings_in_one_file_are_one_label_and_are_reported():
    examples = read_examples([make_examples("baking", "Baking|BAKING", "sour  dough", "Sour dough")], ReaderOptions())
    assert examples.labels == [["baking"], ["baking"], ["sour  dough"], ["sour  dough"]]
    assert "'Baking as baking'" in examples.notes[-1]


@pytest.mark.parametrize("files", [[("baking", "tea"), ("Baking",)], [("Baking", "tea", "BAKING")]])
def test_the_active_version_keeps_its_id(files):
    counts, _ = read_label_counts([make_examples(*labels) for labels in files], {"baking": 5, "tea": 5})
    assert counts == {"baking": 2, "tea": 1}


def test_feedback_and_edits_use_the_id_of_the_examples(tmp_path):
    feedback = tmp_path / "feedback.jsonl"
    feedback.write_text('{"text": "a", "labels": ["BAKING"]}\n{"text": "b", "accepted": ["Tea"]}\n')
    edits = [{"id": "Baking", "name": "Baking bread"}]
    counts, catalog = read_label_counts([make_examples("baking", "tea")], {"baking": 1}, feedback=feedback, edits=edits)
    assert counts == {"baking": 2, "tea": 2}
    assert catalog[0].name == "Baking bread"


def test_examples_refer_to_an_added_label_by_its_id_or_name():
    edits = [{"id": "tf", "name": "Terraform"}]
    counts, _ = read_label_counts([make_examples("TF", "terraform", "tea")], {"tea": 1}, edits=edits)
    assert counts == {"tea": 1, "tf": 2}


def test_labels_that_the_label_file_lists_stay_apart():
    label_file = pd.DataFrame({"id": ["CO", "Co", "a", "b"], "name": ["CO", "Co", "Polish", "polish"]})
    edits = [{"id": "Co", "hidden": True}]
    examples = make_examples("CO", "Co", "Polish", "polish")
    counts, catalog = read_label_counts([examples], {"CO": 3}, label_file, edits=edits)
    assert counts == {"CO": 1, "Co": 1, "a": 1, "b": 1}
    assert [entry.id for entry in catalog if entry.hidden] == ["Co"]


def test_duplicates_of_an_older_version_merge_unless_one_is_edited():
    files = [make_examples("Baking", "baking", "tea")]
    active_counts = {"Baking": 1, "baking": 9}
    assert read_label_counts(files, active_counts)[0] == {"baking": 2, "tea": 1}
    counts, catalog = read_label_counts(files, active_counts, edits=[{"id": "Baking", "hidden": True}])
    assert counts == {"Baking": 1, "baking": 1, "tea": 1}
    assert [entry.id for entry in catalog if entry.hidden] == ["Baking"]


def test_an_id_matches_in_any_letter_case_when_the_name_differs():
    assert LabelIdResolver([LabelEntry("baking", "Bread and cakes")])["Baking"] == "baking"


def test_synonyms_keep_their_letter_case():
    label_file = pd.DataFrame({"id": ["a", "b"], "synonyms": ["IT", "it"]})
    assert [entry.synonyms for entry in read_catalog(label_file, ReaderOptions())] == [("IT",), ("it",)]


def test_a_live_edit_in_another_letter_case_changes_the_existing_label(jobs):
    edited = jobs.edited([{"id": "PYTHON", "name": "Python 3"}, {"id": "zig"}]).edited([{"id": "Zig", "name": "Zig"}])
    assert edited.labels.ids == [*jobs.labels.ids, "zig"]
    assert [entry["name"] for entry in edited.entries(["python", "zig"])] == ["Python 3", "Zig"]


def test_evaluate_matches_labels_in_any_letter_case(jobs):
    test = pd.DataFrame({"text": ["Beekeeping"], "labels": ["BEES"]})
    model = jobs.edited([{"id": "bees", "name": "Beekeeping"}])
    assert factorline_training.evaluate(model, test)["metrics"]["p@1"] == 1
