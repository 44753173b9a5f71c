"""Zero-shot labelling from a label file alone, and how feedback improves it."""

from pathlib import Path

import pandas as pd
import pytest

import factorline_training
from factorline.errors import InputError
from support import ADMIN_HEADERS, run_factorline, run_test_server

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
SKILLS_FILE = EXAMPLES_DIRECTORY / "skills.csv"


@pytest.fixture(scope="module")
def postings():
    return pd.read_csv(EXAMPLES_DIRECTORY / "jobs.csv", dtype=str)


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_a_label_file_alone_gives_a_labeller(preset, postings, tmp_path):
    model = factorline_training.train(None, tmp_path / "version", labels=SKILLS_FILE, preset=preset)
    report = factorline_training.evaluate(tmp_path / "version", postings[:60])
    assert report["metrics"]["ndcg@5"] > 0.5

    texts = ["We use C# and R", "qzx 1234567890", "?!", "word " * 600 + "You know Kubernetes."]
    response = model.label(texts, explain=True)
    mentioned, gibberish, empty, long = (result["labels"] for result in response["results"])
    assert response["calibrated"] is False
    assert {label["name"] for label in mentioned[:2]} == {"C#", "R"}
    assert gibberish[0]["score"] < response["threshold"] and empty == []
    assert long[0]["name"] == long[0]["evidence"][0]["text"] == "Kubernetes"
    assert [model.label([text], explain=True)["results"][0] for text in texts] == response["results"]
    added = model.edited([{"id": "bees", "name": "Beekeeping"}]).label(["She loves beekeeping"])
    assert added["results"][0]["labels"][0]["id"] == "bees"


@pytest.mark.long
def test_feedback_and_a_retraining_improve_and_calibrate_it(postings, tmp_path):
    home = tmp_path / "home"
    assert "not calibrated" in run_factorline(home, "train", "skills", "--labels", SKILLS_FILE).stderr
    feedback_rows = postings[:150]
    test_rows = postings[200:]

    def compute_precision(response):
        pairs = zip(response["results"], test_rows.labels.str.split(";"), strict=True)
        return sum(label["id"] in true_labels for result, true_labels in pairs for label in result["labels"]) / (
            5 * len(test_rows)
        )

    with run_test_server(home) as server:
        before = server.post_label_texts(*test_rows.text, model="skills", top=5)
        body = {"examples": feedback_rows.to_dict("records")}
        server.post("/v1/models/skills/feedback", json=body, headers=ADMIN_HEADERS).raise_for_status()
        job = server.wait_for_job(server.post_retrain("skills"))
        assert job["state"] == "succeeded", job
        after = server.post_label_texts(*test_rows.text, model="skills", top=5)
    assert (before["calibrated"], after["calibrated"]) == (False, True)
    assert compute_precision(after) > compute_precision(before) + 0.02


def test_codes_without_names_are_refused(tmp_path):
    with pytest.raises(InputError, match="at least two labels with a name"):
        factorline_training.train(None, tmp_path / "version", labels=pd.DataFrame({"id": ["p1", "p2", "p3"]}))
