"""The accurate preset, through the command, Python and HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import factorline as library
import factorline_training
from support import generate_documents, run_factorline, run_test_server, shuffle_labels


def count_correct(model, unseen_labels):
    results = model.label(list(unseen_labels))["results"]
    return sum(
        result["labels"][0]["id"] == label for result, label in zip(results, unseen_labels.values(), strict=True)
    )


def test_unseen_words_are_labelled_and_served_without_torch_or_a_network(
    documents, unseen_labels, tmp_path, monkeypatch
):
    documents.to_csv(tmp_path / "things.csv", index=False)
    home = tmp_path / "home"
    output = run_factorline(home, "train", "things", tmp_path / "things.csv", "--preset", "accurate", "--device", "cpu")
    assert "all-MiniLM-L6-v2, frozen" in output.stderr
    (manifest,) = home.rglob("manifest.json")
    model = library.load(manifest.parent)
    assert count_correct(model, unseen_labels) >= 11
    top_labels = [result["labels"][0] for result in model.label(list(unseen_labels), explain=True)["results"]]
    assert (
        sum(text.endswith(label["evidence"][0]["text"]) for text, label in zip(unseen_labels, top_labels, strict=True))
        >= 9
    )

    monkeypatch.setenv("HF_HOME", str(tmp_path / "nothing"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with run_test_server(home) as server, ThreadPoolExecutor(8) as executor:
        results = executor.map(lambda text: server.post_label_texts(text, model="things")["results"][0], unseen_labels)
        assert list(results) == model.label(list(unseen_labels))["results"]
        assert not any("torch" in mapping.path for mapping in server.process.memory_maps())

    edited = model.edited([{"id": "metal", "name": "Metals", "description": "Iron, copper, zinc and gold"}])
    top_label = edited.label(["Here is the aluminium"], explain=True)["results"][0]["labels"][0]
    assert top_label["id"] == "metal" and not top_label["mentioned"]


def test_words_that_only_the_encoder_knows_are_not_gibberish(documents, tmp_path):
    model = factorline_training.train(documents, tmp_path / "version", preset="accurate", device="cpu")
    texts = ["otter badger camel", "qzxv wkjhg 1234567890", "ᚠᚢᚦᚨ ᚱᚲᚷᚹ"]
    response = model.label(texts)
    animals, *gibberish = (result["labels"][0] for result in response["results"])
    assert animals["id"] == "k1"
    assert animals["score"] > response["threshold"]
    assert all(label["score"] < 0.05 for label in gibberish)

    config_file = tmp_path / "version" / "text-embedding.json"
    config = json.loads(config_file.read_text())
    del config["uses_encoder_vocabulary"]  # As earlier releases wrote it. The padding keeps the size in the manifest.
    config_file.write_text(json.dumps(config).ljust(config_file.stat().st_size))
    (result,) = library.load(tmp_path / "version", verify=False).label(texts[:1])["results"]
    assert result["labels"][0]["score"] < response["threshold"]


@pytest.mark.long
def test_a_fine_tuned_encoder_is_the_one_that_is_served(documents, unseen_labels, tmp_path):
    model = factorline_training.train(documents, tmp_path / "version", fine_tune=True)
    assert any("fine-tuned" in note for note in model.report["notes"])
    assert count_correct(model, unseen_labels) >= 11
    assert json.loads((tmp_path / "version" / "manifest.json").read_text())["settings"]["preset"] == "accurate"


def test_it_is_no_worse_than_fast_on_validation_rows(tmp_path):
    rows = shuffle_labels(generate_documents(1500))
    fast, accurate = (
        factorline_training.train(pd.DataFrame(rows), tmp_path / preset, preset=preset, device="cpu")
        for preset in ("fast", "accurate")
    )
    assert accurate.report["metrics"]["ndcg@5"] >= fast.report["metrics"]["ndcg@5"]
    assert accurate.requires_worker_thread == (tmp_path / "accurate" / "encoder.onnx").exists()
