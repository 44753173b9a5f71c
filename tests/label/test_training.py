"""The pipeline, from data frames to version folders."""

import json
import random
import shutil
import sys

import pandas as pd
import pytest

import factorline
import factorline_training
from factorline.errors import InputError, TrainingError, VersionError
from factorline.job_config import TrainingJobConfig


def get_top_label(model, text):
    return model.label([text])["results"][0]["labels"][0]


def test_the_report_beats_popularity_and_torch_stays_out(jobs):
    own, popular = jobs.report["metrics"], jobs.report["popular"]
    assert own["ndcg@5"] > 0.65 > 0.2 > popular["ndcg@5"]
    assert own["auc"] > 0.85 and abs(popular["auc"] - 0.5) < 0.1
    assert own["frequent"]["labels"] + own["rare"]["labels"] == len(jobs.labels.ids)
    assert "torch" not in sys.modules


def test_one_seed_gives_one_model_whatever_the_order_of_the_label_file(jobs, train, postings, skills):
    renamed = skills.iloc[::-1].assign(name=lambda frame: frame.name.replace("Python", "PYTHON"))
    again = train(postings, labels=renamed)
    assert again.report["metrics"] == jobs.report["metrics"]
    assert get_top_label(again, "Python") == get_top_label(jobs, "Python") | {"name": "PYTHON"}


def test_doubled_rows_do_not_flatter_the_report(jobs, train, postings, skills):
    copies = postings.assign(
        id=postings.id + "b", text=postings.text.str.upper(), labels=postings.labels + ";" + postings.labels
    )
    doubled = train(pd.concat([postings, copies]), labels=skills)
    assert doubled.report["documents"] == 2 * jobs.report["documents"]
    assert doubled.report["metrics"]["ndcg@5"] < jobs.report["metrics"]["ndcg@5"] + 0.04


def test_a_script_without_spaces_is_learned(train):
    draw = random.Random(0)
    topics = {
        f"t{n}": [chr(0x4E00 + draw.randrange(40)) + chr(0x4E00 + draw.randrange(40)) for _ in range(4)]
        for n in range(10)
    }

    def generate_document(topic):
        return "".join(draw.choice(topics[topic]) + chr(0x4E00 + draw.randrange(40)) for _ in range(6))

    model = train(pd.DataFrame([{"text": generate_document(topic), "labels": topic} for topic in list(topics) * 30]))
    assert sum(get_top_label(model, generate_document(topic))["id"] == topic for topic in list(topics) * 5) >= 45


def test_validation_rows_are_learned_too_and_odd_ids_survive(train):
    ids = ["007", "7", "9007199254740993", "NA", "a/b", "Åsa", *(f"k{n}" for n in range(60))]
    words = ["".join(random.Random(label).choices("abcdefgh", k=9)) for label in ids]
    model = train(pd.DataFrame({"text": words * 2, "labels": ids * 2}))
    assert model.report["documents"] > 10
    assert [get_top_label(model, word)["id"] for word in words] == ids


def test_a_label_without_examples_is_found_by_its_name(train, postings, skills):
    model = train(postings, labels=pd.concat([skills, pd.DataFrame([{"id": "zig", "name": "Zig toolchain"}])]))
    assert get_top_label(model, "You know the Zig toolchain")["id"] == "zig"
    assert "zig" not in [hit["id"] for hit in model.label("Night nurse for a busy ward")["results"][0]["labels"]]


def test_numbered_labels_are_not_mentioned_by_numbers(train):
    model = train(pd.DataFrame({"text": ["red apple", "blue sky", "green grass"], "labels": ["1", "2", "3"]}))
    hit = get_top_label(model, "2 red apples")
    assert (hit["id"], hit["mentioned"]) == ("1", False)
    assert model.report["documents"] == 0 and "not measured" in model.report["notes"][-1]


def test_the_memory_budget_caps_the_features(jobs, train, postings, skills):
    small = train(postings, labels=skills, memory_mb=1)
    assert small.report["training"]["features"] <= 2**20 / 4 / 128 < jobs.report["training"]["features"]
    assert small.report["metrics"]["ndcg@5"] > 0.55


def test_a_huge_learning_rate_fails_with_its_cause(train, postings, tmp_path):
    with pytest.raises(TrainingError, match="learning_rate"):
        train(postings, learning_rate=1e6)
    assert not list(tmp_path.iterdir())


def test_bad_settings_and_existing_directories_are_refused(jobs, postings, tmp_path):
    with pytest.raises(InputError, match="epoch"):
        factorline_training.train(postings, tmp_path / "v", epoch=3)
    with pytest.raises(InputError, match="never overwritten"):
        factorline_training.train(postings, jobs.version_directory.path)


def test_the_gate_passes_the_same_data_and_stops_much_less(jobs, postings, skills, tmp_path):
    skills.to_csv(tmp_path / "skills.csv", index=False)

    def get_gate_result(name, frame):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        config = TrainingJobConfig(
            data=[tmp_path / f"{name}.csv"],
            out=tmp_path / name,
            baseline=jobs.version_directory.path,
            labels=tmp_path / "skills.csv" if name == "same" else None,
        )
        return factorline_training.run_job(config)["gate"]

    assert get_gate_result("same", postings)["passed"]
    assert "Worse than the active" in get_gate_result("less", postings.sample(170, random_state=0))["detail"]


@pytest.mark.parametrize("damage", ["truncate", "flip", "remove", "newer", "no manifest"])
def test_a_damaged_or_newer_version_gets_a_plain_message(jobs, tmp_path, damage):
    copy = shutil.copytree(jobs.version_directory.path, tmp_path / "copy")
    table, manifest = copy / "text.safetensors", copy / "manifest.json"
    {
        "truncate": lambda: table.write_bytes(table.read_bytes()[:-9]),
        "flip": lambda: table.write_bytes(table.read_bytes()[:-4] + b"flip"),
        "remove": table.unlink,
        "newer": lambda: manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99})),
        "no manifest": manifest.unlink,
    }[damage]()
    with pytest.raises(VersionError, match="Upgrade" if damage == "newer" else "damaged"):
        factorline.load(copy)


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_gate_is_not_fooled_by_edited_texts_or_a_tiny_file(jobs, postings, tmp_path, with_ids):
    def get_gate_result(name, frame):
        (frame if with_ids else frame.drop(columns="id")).to_csv(tmp_path / f"{name}.csv", index=False)
        config = TrainingJobConfig(
            data=[tmp_path / f"{name}.csv"], out=tmp_path / name, baseline=jobs.version_directory.path
        )
        return factorline_training.run_job(config)["gate"]

    assert get_gate_result("edited", postings.assign(text=postings.text + " Apply now."))["passed"]
    assert "Most of the" in get_gate_result("tiny", postings.head(2))["detail"]


def test_a_placeholder_text_does_not_take_over_validation(jobs, train, postings, skills):
    from factorline_training.evaluation.split import hash_texts

    placeholder = min((f"To be announced {n}" for n in range(50)), key=lambda text: hash_texts([text])[0])
    copies = pd.DataFrame({"id": [f"x{n}" for n in range(400)], "text": placeholder, "labels": "python"})
    report = train(pd.concat([postings, copies]), labels=skills).report
    assert report["documents"] == jobs.report["documents"] + 3 and report["metrics"]["p@1"] > 0.7


def test_texts_without_words_are_refused(train):
    with pytest.raises(InputError, match="None of the 2 texts has a word"):
        train(pd.DataFrame({"text": ["?!", "..."], "labels": ["a", "b"]}))
