"""torchrun and checkpoints, through the command, for a labeller and for a table model."""

import random
import subprocess

import numpy as np
import psutil
import pytest

import factorline
import factorline_training
from support import generate_bills, has_ended, run_factorline, start_factorline, wait_until, write_csv

LABELLER_OPTIONS = ("--dimensions=32", "--epochs=12", "--device=cpu")
TABLE_OPTIONS = ("--target=total", "--model=deep-out", "--epochs=12", "--device=cpu")


def load_only_version(home):
    (manifest_path,) = home.rglob("manifest.json")
    return factorline.load(manifest_path.parent)


@pytest.fixture(scope="module")
def documents_file(tmp_path_factory):
    """Labels share words, so that accuracy is well below 1. The file test.csv is beside it."""
    generator = random.Random(0)
    words = [[f"w{generator.randrange(400)}" for _ in range(12)] for _ in range(40)]
    labels = [generator.randrange(40) for _ in range(4000)]
    rows = []
    for label in labels:
        text = generator.sample(words[label], 2) + [f"w{generator.randrange(400)}" for _ in range(6)]
        rows.append({"text": " ".join(text), "labels": f"l{label}"})
    directory = tmp_path_factory.mktemp("long")
    write_csv(directory / "test.csv", rows[3000:])
    return write_csv(directory / "data.csv", rows[:3000])


@pytest.fixture(scope="module")
def bills_file(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("long-table") / "bills.csv", generate_bills())


def train_reference_model(data_file, options):
    """Train in one process, without interruption."""
    home = data_file.with_name("home")
    run_factorline(home, "train", "m", data_file, *options)
    return load_only_version(home)


@pytest.fixture(scope="module")
def reference_labeller(documents_file):
    return train_reference_model(documents_file, LABELLER_OPTIONS)


@pytest.fixture(scope="module")
def reference_table_model(bills_file):
    return train_reference_model(bills_file, TABLE_OPTIONS)


@pytest.mark.long
def test_two_processes_reach_the_accuracy_of_one(documents_file, reference_labeller, torchrun, tmp_path):
    output = torchrun(tmp_path, "m", documents_file, *LABELLER_OPTIONS).stdout
    assert output.count("Version 1 of m is active") == 1
    model = load_only_version(tmp_path)
    assert "Training in 2 processes." in model.report["notes"]
    expected_ndcg = reference_labeller.report["metrics"]["ndcg@5"]
    assert 0.6 < expected_ndcg < 0.98
    assert model.report["metrics"]["ndcg@5"] == pytest.approx(expected_ndcg, abs=0.02)
    # The final models too, which the report does not measure.
    test_file = documents_file.with_name("test.csv")
    actual = factorline_training.evaluate(model.version_directory.path, test_file)
    expected = factorline_training.evaluate(reference_labeller.version_directory.path, test_file)
    assert actual["metrics"]["ndcg@5"] == pytest.approx(expected["metrics"]["ndcg@5"], abs=0.02)


@pytest.mark.long
def test_two_processes_train_the_table_model_of_one(bills_file, reference_table_model, torchrun, tmp_path):
    torchrun(tmp_path, "m", bills_file, *TABLE_OPTIONS)
    model = load_only_version(tmp_path)
    assert "Training in 2 processes." in model.report["notes"]
    rows = generate_bills(50, seed=1)
    assert model.score(rows)["scores"] == pytest.approx(reference_table_model.score(rows)["scores"], abs=0.05)


def kill_and_resume_training(home, data_file, options, checkpoint_count):
    """Kill a training once it has written `checkpoint_count` files, run it again, and return the model."""
    process = start_factorline(
        home,
        *("train", "m", data_file, *options),
        variables={"FACTORLINE_CHECKPOINT_SECONDS": "0"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    wait_until(lambda: len(list(home.glob("checkpoints/m/*.checkpoint"))) >= checkpoint_count, interval=0.002)
    children = psutil.Process(process.pid).children()
    process.kill()
    assert process.wait() == -9
    wait_until(lambda: all(map(has_ended, children)))

    run_factorline(home, "train", "m", data_file, *options)
    model = load_only_version(home)
    assert any(note.startswith("Resumed from a checkpoint") for note in model.report["notes"])
    assert not list(home.rglob("*.checkpoint"))
    return model


def test_killed_labeller_training_resumes_to_the_same_result(documents_file, reference_labeller, tmp_path):
    # One checkpoint is the validation model's, and one the final model's.
    model = kill_and_resume_training(tmp_path, documents_file, LABELLER_OPTIONS, checkpoint_count=2)
    assert model.report["metrics"] == reference_labeller.report["metrics"]
    assert np.array_equal(model.scorer.index.vectors, reference_labeller.scorer.index.vectors)
    assert np.array_equal(model.scorer.encoder.rows, reference_labeller.scorer.encoder.rows)


def test_killed_table_training_resumes_to_the_same_result(bills_file, reference_table_model, tmp_path):
    model = kill_and_resume_training(tmp_path, bills_file, TABLE_OPTIONS, checkpoint_count=1)
    assert model.report["metrics"] == reference_table_model.report["metrics"]
    rows = generate_bills(50, seed=1)
    assert model.score(rows) == reference_table_model.score(rows)
