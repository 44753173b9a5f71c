"""Feedback with only `accepted` labels teaches a model that began as a label file as much as a file does."""

import json
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import factorline
import factorline_training
from factorline.job_config import TrainingJobConfig
from factorline.settings import Settings
from factorline_training.tasks.label.documents import DocumentExamples

CLASS_COUNT = 30
NAMES = [
    sha256(bytes([label])).hexdigest()[:8].translate(str.maketrans("0123456789", "ghijklmnop"))
    for label in range(CLASS_COUNT)
]


def make_rows(rows_per_class, seed):
    """Half of the texts name their class. All have words of their class that the label file lacks."""
    random = np.random.default_rng(seed)
    rows = []
    for index in range(CLASS_COUNT * rows_per_class):
        label = index % CLASS_COUNT
        words = [f"cue{label}x{number}" for number in random.integers(4, size=2)]
        words += [f"filler{number}" for number in random.integers(200, size=4)]
        if random.random() < 0.5:
            words.append(NAMES[label])
        rows.append({"text": " ".join(words), "labels": NAMES[label]})
    return rows


def test_accepted_labels_raise_f1_and_precision(tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("\n".join(["name", *NAMES]))
    rows = [{"text": "filler1 filler2", "rejected": [NAMES[0]]}]
    rows += [{"text": row["text"], "accepted": [row["labels"]]} for row in make_rows(8, seed=0)]
    feedback = tmp_path / "feedback.jsonl"
    feedback.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    inputs = {"data": [], "labels": labels, "settings": Settings(preset="fast")}
    factorline_training.run_job(TrainingJobConfig(out=tmp_path / "first", **inputs))
    factorline_training.run_job(
        TrainingJobConfig(out=tmp_path / "second", baseline=tmp_path / "first", feedback=feedback, **inputs)
    )

    test = pd.DataFrame(make_rows(10, seed=1))
    before = factorline_training.evaluate(tmp_path / "first", test)["metrics"]
    after = factorline_training.evaluate(tmp_path / "second", test)["metrics"]
    model = factorline.load(tmp_path / "second")
    assert model.report["gate"]["passed"]
    assert not model.calibrated
    assert after["f1"] > before["f1"] + 0.1
    assert after["p@1"] > 0.9


@pytest.mark.parametrize(
    ("labelled_row", "expected_targets", "expected_partial_labels"),
    [([1, 0, 0], [0, 1, 0], [0, 0, -1]), ([1, 1, 0], [0, 0, 0], [0, 1, -1])],
    ids=["single-label", "multi-label"],
)
def test_an_accepted_label_is_a_full_target_only_in_single_label_data(
    labelled_row, expected_targets, expected_partial_labels
):
    targets = csr_array(np.array([labelled_row, [0, 1, 0]], dtype=np.float32))
    partial_labels = csr_array(np.array([[0, 0, 0], [0, 1, -1]], dtype=np.float32))
    documents = DocumentExamples({}, targets, None, None, None).add_partial_labels(partial_labels)
    assert documents.targets.toarray().tolist() == [labelled_row, expected_targets]
    assert documents.partial_labels.toarray()[1].tolist() == expected_partial_labels


def test_incomplete_accepted_labels_do_not_lower_recall(tmp_path):
    random = np.random.default_rng(0)
    label_lists = [random.choice(NAMES, 4, replace=False).tolist() for _ in range(340)]
    texts = [f"{' and '.join(labels)} filler{index}" for index, labels in enumerate(label_lists)]
    label_file = tmp_path / "labels.csv"
    label_file.write_text("\n".join(["name", *NAMES]))
    rows = [{"text": text, "accepted": labels[:1]} for text, labels in zip(texts, label_lists[:240], strict=False)]
    feedback = tmp_path / "feedback.jsonl"
    feedback.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    inputs = {"data": [], "labels": label_file, "settings": Settings(preset="fast")}
    factorline_training.run_job(TrainingJobConfig(out=tmp_path / "first", **inputs))
    factorline_training.run_job(
        TrainingJobConfig(out=tmp_path / "second", baseline=tmp_path / "first", feedback=feedback, **inputs)
    )

    test = pd.DataFrame({"text": texts[240:], "labels": label_lists[240:]})
    before = factorline_training.evaluate(tmp_path / "first", test)["metrics"]
    after = factorline_training.evaluate(tmp_path / "second", test)["metrics"]
    assert after["recall"] > before["recall"] - 0.02 > 0.8
