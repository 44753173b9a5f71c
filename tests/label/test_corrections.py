"""Feedback and catalogue edits on their way into the next training."""

import json

import pytest

import factorline
import factorline_training
from factorline.io.examples import LabelledExamples
from factorline.io.labels import LabelIdResolver
from factorline.job_config import TrainingJobConfig
from factorline.tasks.label.documents import DocumentSchema
from factorline_training.tasks.label.feedback import PartiallyLabelledDocument, apply_feedback
from support import generate_documents, write_csv


def write_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("said", "kept", "judged"),
    [
        ([{"id": "1", "text": "new", "labels": ["c"]}], {"two": ["a", "b"], "new": ["c"]}, []),
        ([{"text": " ONE ", "labels": ["c"]}], {"two": ["a", "b"], " ONE ": ["c"]}, []),
        ([{"text": "two", "accepted": ["c"], "rejected": ["a"]}], {"one": ["a"], "two": ["b", "c"]}, []),
        ([{"text": "one", "rejected": ["a"]}], {"two": ["a", "b"]}, [PartiallyLabelledDocument("one", {"a": False})]),
        (
            [{"text": "x", "accepted": ["a", "b"]}, {"text": "x", "rejected": ["a"]}],
            {"one": ["a"], "two": ["a", "b"]},
            [PartiallyLabelledDocument("x", {"a": False, "b": True})],
        ),
        (
            [{"text": "x", "rejected": ["a"]}, {"text": "x", "labels": ["a"]}, {"text": "x", "accepted": ["b"]}],
            {"one": ["a"], "two": ["a", "b"], "x": ["a", "b"]},
            [],
        ),
    ],
)
def test_the_latest_word_on_a_document_counts(tmp_path, said, kept, judged):
    examples = LabelledExamples(["1", "2"], ["one", "two"], [["a"], ["a", "b"]])
    assert (
        apply_feedback(
            write_lines(tmp_path / "feedback.jsonl", said), examples, LabelIdResolver(), DocumentSchema(["text"], [])
        )[0]
        == judged
    )
    assert dict(zip(examples.texts, examples.labels, strict=True)) == kept


def test_partial_labels_and_edits_are_learned(tmp_path):
    said = [{"text": f"regatta spinnaker {n}", "accepted": ["sailing"]} for n in range(30)]
    said += [{"text": f"flour oven clay pottery kiln {n}", "rejected": ["baking"]} for n in range(30)]
    recipe = TrainingJobConfig(
        data=[write_csv(tmp_path / "topics.csv", generate_documents(1500))],
        feedback=write_lines(tmp_path / "feedback.jsonl", said),
        edits=[{"id": "7", "hidden": True}, {"id": "bees", "name": "Beekeeping"}],
        out=tmp_path / "version",
    )
    report = factorline_training.run_job(recipe)
    model = factorline.load(recipe.out)

    def get_scores(text):
        return {label["id"]: label["score"] for label in model.label([text], top=20)["results"][0]["labels"]}

    assert report["metrics"]["ndcg@5"] > 0.95
    assert next(iter(get_scores("regatta spinnaker"))) == "sailing"
    assert get_scores("flour oven clay pottery kiln")["baking"] < 0.5 < get_scores("we need flour oven")["baking"]
    assert "7" not in get_scores("weekday rainbow") and "bees" in get_scores("beekeeping")
    assert "7" in [
        label["id"] for label in model.edited([{"id": "7", "hidden": False}]).label("lucky")["results"][0]["labels"]
    ]
