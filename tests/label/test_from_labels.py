"""A model that began as a label file, on its way to a trained one. The fast preset needs no download."""

import json
from pathlib import Path

import pandas as pd
import pytest

import factorline
import factorline_training
from factorline.job_config import TrainingJobConfig
from factorline.settings import Settings
from factorline.tasks.label.zero_shot import ZeroShotScorer
from factorline_training.tasks.base import Candidate
from factorline_training.tasks.label import selection

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def retrain(tmp_path):
    def train_version(out, **parts):
        parts = {"data": [], "labels": EXAMPLES / "skills.csv", "settings": Settings(preset="fast")} | parts
        factorline_training.run_job(TrainingJobConfig(out=tmp_path / out, **parts))
        return factorline.load(tmp_path / out)

    train_version("first")
    return lambda **parts: train_version("second", baseline=tmp_path / "first", **parts)


def get_scores(model, text):
    return {label["id"]: label for label in model.label([text], top=100)["results"][0]["labels"]}


def test_a_few_hundred_examples_give_what_training_on_them_gives(retrain, jobs):
    model = retrain(data=[EXAMPLES / "jobs.csv"])
    assert model.report["gate"]["passed"]
    assert model.report["metrics"]["ndcg@5"] > jobs.report["metrics"]["ndcg@5"] - 0.02


def test_examples_are_still_used_when_the_trained_model_fails_the_gate(retrain, monkeypatch):
    def fit_losing_candidate(data, order, version):
        version.write_json("leftover", {})
        return Candidate({"metrics": {"ndcg@5": 0.1}}, [], "Rejected.", lambda: None)

    monkeypatch.setattr(selection, "_fit_supervised_candidate", fit_losing_candidate)
    monkeypatch.setattr(selection, "_SUFFICIENT_EXAMPLE_COUNT", 300)
    model = retrain(data=[EXAMPLES / "jobs.csv"])
    assert isinstance(model.scorer, ZeroShotScorer) and model.calibrated and model.report["gate"]["passed"]
    assert "still matched" in model.report["notes"][-1]
    assert not (model.version_directory.path / "leftover.json").exists()


def test_rejections_and_renamed_labels_that_the_file_lacks(retrain, tmp_path):
    text, feedback, data = "We use Python", tmp_path / "feedback.jsonl", tmp_path / "boats.csv"
    feedback.write_text(json.dumps({"text": text, "rejected": ["python"]}))
    data.write_text("text,labels\nA regatta,sailing\nA canal,p17\n")
    edits = [{"id": "sailing", "name": "Yachting"}, {"id": "p17", "name": "Barges"}]
    first, model = factorline.load(tmp_path / "first"), retrain(data=[data], feedback=feedback, edits=edits)
    assert get_scores(model, text)["python"]["score"] < get_scores(first, text)["python"]["score"]
    found = get_scores(model, "Sailing past p17")
    assert found["sailing"]["mentioned"] and not found["p17"]["mentioned"]


def test_a_name_without_words_matches_nothing_and_a_line_break_is_a_space(tmp_path):
    names = {"unsure": "???", "broken": "Bee\nkeeping", "whole": "Bee keeping"}
    labels = pd.DataFrame({"id": list(names), "name": list(names.values())})
    model = factorline_training.train(None, tmp_path / "version", labels=labels, preset="fast")
    assert get_scores(model, "What is it???")["unsure"]["score"] < 0.05
    found = get_scores(model, "Keeping bees")
    assert found["broken"]["score"] == found["whole"]["score"]
