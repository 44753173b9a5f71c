"""A listed label without examples stays suggested after a training for a text that names it."""

import json
from pathlib import Path

import pandas as pd
import pytest

import factorline
import factorline_training
from factorline.features.text.mentions import SIGNALS
from factorline.job_config import TrainingJobConfig

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXT = "Night nurse for a busy ward, who gives medication and keeps patient records. Some {} is a plus."
EDITS = [{"id": name.lower(), "name": name} for name in ("Terraform", "Ansible", "Pulumi")]


@pytest.fixture(scope="module")
def retrained(tmp_path_factory, skills):
    directory = tmp_path_factory.mktemp("unused")
    added_rows = pd.DataFrame({"id": ["puppet", "team"], "name": ["Puppet", "Team"]})
    pd.concat([skills, added_rows]).to_csv(directory / "skills.csv", index=False)
    feedback = [{"text": f"Ansible is in novel {number}", "rejected": ["ansible"]} for number in range(20)]
    (directory / "feedback.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in feedback))
    recipe = TrainingJobConfig(
        data=[EXAMPLES / "jobs.csv"],
        labels=directory / "skills.csv",
        feedback=directory / "feedback.jsonl",
        edits=EDITS,
        out=directory / "version",
    )
    factorline_training.run_job(recipe)
    return factorline.load(recipe.out)


def get_score(model, name, text=TEXT):
    labels = model.label(text.format(name), top=1000)["results"][0]["labels"]
    return next(label["score"] for label in labels if label["name"] == name)


@pytest.mark.parametrize("name", ["Terraform", "Pulumi", "Puppet"])
def test_one_mention_scores_about_as_it_did_live(jobs, retrained, name):
    live_score = get_score(jobs.edited([{"id": name.lower(), "name": name}]), name)
    assert get_score(retrained, name) > max(retrained.threshold, live_score - 0.2)
    assert get_score(retrained, name, "Night nurse for a busy ward") < 0.02


def test_a_label_that_is_often_rejected_is_not_suggested(retrained):
    assert get_score(retrained, "Ansible") < retrained.threshold


def test_a_label_that_examples_name_and_never_have_gains_less(retrained):
    exact_weights = retrained.scorer.interaction.sparse_weights[:, SIGNALS.index("exact")]
    assert exact_weights[retrained.positions["team"]] < exact_weights[retrained.positions["puppet"]] - 1
