"""One contract for `deep-in-cnn` and `tagspace`. tests/fitting compares the trainer's scores with the served ones."""

import subprocess
import sys

import numpy as np
import pytest

import factorline
import factorline_training
from factorline.errors import InputError
from support import FILLER_TEXT, TOPICS, generate_documents, run_factorline, run_test_server, write_csv

TEXTS = ["we need flour and yeast", "", "keel " * 3 + "rudder", "qzx 1234567890", "?!"]


@pytest.fixture(scope="module")
def models(tmp_path_factory, torchrun):
    """Each with its answers over HTTP. One starts from word2vec; the other from a file, and in two processes."""
    directory = tmp_path_factory.mktemp("cnn")
    data = write_csv(directory / "topics.csv", generate_documents(1500))
    home = directory / "home"
    names = [{"id": id, "name": f"Topic {id}"} for id in TOPICS] + [{"id": "unused", "name": "Basket weaving"}]
    options = ["--labels", write_csv(directory / "names.csv", names), "--filters=32", "--dimensions=16", "--epochs=6"]
    random = np.random.default_rng(0)
    words = " ".join([FILLER_TEXT, *TOPICS.values()]).split()
    (directory / "words.vec").write_text("".join(f"{w} {' '.join(map(str, random.normal(size=60)))}\n" for w in words))
    run_factorline(home, "train", "deep-in-cnn", data, "--model=deep-in-cnn", *options)
    torchrun(home, "tagspace", data, "--model=tagspace", "--vectors", directory / "words.vec", *options)
    with run_test_server(home) as server:
        return {
            kind: (
                factorline.load(manifest.parent),
                server.post_label_texts(*TEXTS, model=kind, explain=True)["results"],
            )
            for kind in ("deep-in-cnn", "tagspace")
            for manifest in home.rglob(f"{kind}/**/manifest.json")
        }


def get_top_label(model, text):
    return model.label(text, top=1)["results"][0]["labels"][0]


@pytest.mark.long
def test_both_kinds_keep_the_contract(models):
    """One test, so that parallel workers do not each train the models."""
    assert len(models) == 2
    for model, http_results in models.values():
        assert_learns_planted_signal(model)
        assert_consistent_scores(model, http_results)
        assert_explains_and_applies_edits(model)
    report = models["deep-in-cnn"][0].report
    assert report["training"]["objective"] == "binary"
    assert any(note.startswith(f"Negatives: {report['training']['negatives']} ") for note in report["notes"])
    assert models["tagspace"][0].report["training"]["objective"] == "softmax"
    assert any(note.startswith("The vector file has") for note in models["tagspace"][0].report["notes"])


def assert_learns_planted_signal(model):
    assert model.report["metrics"]["ndcg@5"] > 0.95
    assert model.scorer.encoder.weights.filters.shape == (32, 150)
    unseen = generate_documents(100, seed=9)
    assert np.mean([get_top_label(model, row["text"])["id"] in row["labels"].split(";") for row in unseen]) > 0.95
    assert get_top_label(model, f"{FILLER_TEXT} " * 1100 + "mast keel")["id"] == "sailing"


def assert_consistent_scores(model, http_results):
    batch_results = model.label(TEXTS, explain=True)["results"]
    for text, expected, served in zip(TEXTS, batch_results, http_results, strict=True):
        for other in (served, model.label(text)["results"][0]):
            assert [hit["id"] for hit in other["labels"]] == [hit["id"] for hit in expected["labels"]]
            assert [hit["score"] for hit in other["labels"]] == pytest.approx(
                [h["score"] for h in expected["labels"]], abs=1e-4
            )
    assert batch_results[1]["labels"] == batch_results[4]["labels"] == []
    assert all(0 <= hit["score"] < model.threshold for hit in batch_results[3]["labels"])
    assert http_results[0]["labels"][0]["evidence"][0]["text"] in ("flour", "yeast")
    code = (
        f"import factorline, sys; factorline.load({str(model.version_directory.path)!r}); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def assert_explains_and_applies_edits(model):
    assert all(-1.001 <= item["score"] <= 1.001 for item in model.similar("baking")["items"])
    assert get_top_label(model, "we need basket weaving in the office")["id"] == "unused"
    edits = [{"id": "new", "name": "Glass blowing"}, {"id": "baking", "name": "Bread"}, {"id": "7", "hidden": True}]
    edited = model.edited(edits)
    (hit,) = edited.label("we need glass blowing in the office", top=1, explain=True)["results"][0]["labels"]
    assert (hit["id"], hit["mentioned"], hit["evidence"][0]["text"]) == ("new", True, "glass blowing")
    assert (get_top_label(edited, TEXTS[0])["id"], get_top_label(edited, TEXTS[0])["name"]) == ("baking", "Bread")
    assert get_top_label(edited, TOPICS["7"])["id"] != "7"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filters": 8}, "filters is for the models deep-in-cnn"),
        ({"vectors": __file__}, "vector file is for the models deep-in-cnn"),
        ({"model": "tagspace", "negatives": "uniform"}, "negatives is for the objective binary"),
        ({"model": "deep-in-cnn", "objective": "squared"}, "squared is for tables"),
        ({"model": "deep-in-cnn", "preset": "accurate"}, "does not combine"),
        ({"interaction": "neural"}, "interaction is for tables"),
        ({"task": "recommend", "objective": "binary"}, "objective is for labelling"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(settings, message, topics_file, tmp_path):
    with pytest.raises(InputError, match=message):
        factorline_training.train(topics_file, tmp_path / "version", **settings)
