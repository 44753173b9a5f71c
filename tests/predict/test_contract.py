"""Every kind of model learns a planted signal, saves, loads, and scores alike in the trainer, in Python and by HTTP."""

import math
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

import factorline
import factorline_training
from factorline.settings import ModelKind
from factorline_service.db.models import add_version, set_active_version
from factorline_service.home import Home
from factorline_service.storage.inputs import TrainingInputs
from factorline_training.coordination.client import TrainerClient
from factorline_training.coordination.messages import CreateTrainer, GetValidationPredictions, ValidateRows
from factorline_training.tasks.predict import pipeline
from factorline_training.tasks.registry import format_report
from support import run_test_server, wait_until

NAMED_MODELS = {kind or "default": {"model": kind} for kind in (None, *get_args(ModelKind)) if kind != "tagspace"}
NAMED_MODELS["deep-in-cnn"] |= {"filters": 32}
MODEL_SETTINGS = NAMED_MODELS | {
    "relu": {"model": "deep-out", "activation": "relu", "non_negative": True},
    "composed": {"groups": {"who": ["user_id", "shade"]}, "encoders": {"who": "layer"}, "interaction": "neural"},
    "weighted-cnn": {"model": "deep-in-cnn", "filters": 32, "interaction": "weighted"},
    "accurate": {"preset": "accurate", "fine_tune": False},
}
BINARY_MODELS = ("default", "fm", "convex", "deep-out", "deep-in-cnn")


class SharedClient(TrainerClient):
    """Serves every training of this module, so that torch starts once."""

    def terminate_process(self):
        """The next training needs the process too."""

    def submit_request(self, request):
        """A final model has no validation rows. Making all rows its validation rows does not change what it learns."""
        if isinstance(request, CreateTrainer) and not len(request.spec.validation_rows):
            request = replace(request, spec=replace(request.spec, validation_rows=request.spec.rows))
        return super().submit_request(request)

    def predict_training_rows(self):
        """Return the outputs of the last final model, computed by torch."""
        self.submit_request(ValidateRows(math.inf))
        return self.run_request(GetValidationPredictions())


@pytest.fixture(scope="module")
def trainer():
    with SharedClient() as client:
        yield client


@pytest.fixture
def fitted(trainer, train, monkeypatch):
    """Train, and return the model with its trainer's scores for the training rows."""
    monkeypatch.setattr(TrainerClient, "acquire_client", lambda: nullcontext(trainer))
    fit_best, chosen = pipeline._fit_best, []
    monkeypatch.setattr(pipeline, "_fit_best", lambda *given: chosen.append(fit_best(*given)) or chosen[-1])

    def fit_model(rows, **settings):
        model = train(rows, **settings)
        design, fit = chosen[-1]
        in_torch = "epochs" in fit.details
        outputs = trainer.predict_training_rows() if in_torch else fit.form.predict(design.x)
        return model, model.head.transform_outputs(outputs)

    return fit_model


@pytest.fixture(scope="module")
def publish(tmp_path_factory):
    """Put a version into the home of the one server, and return a function that scores rows there."""
    root = tmp_path_factory.mktemp("contract") / "home"
    home = Home(root)

    def publish_version(name, directory):
        home.storage.put_version(name, 1, directory)
        with home.database.begin_write() as connection:
            set_active_version(
                connection, name, add_version(connection, name, TrainingInputs().model_dump(mode="json"))
            )
        wait_until(lambda: server.post(f"/v1/models/{name}/score", json={"rows": [{}]}).status_code == 200)
        return lambda rows: server.post_model_request("score", name, rows=rows)["scores"]

    with run_test_server(root) as server:
        yield publish_version


@pytest.mark.parametrize(
    ("kind", "binary"), [(kind, False) for kind in MODEL_SETTINGS] + [(kind, True) for kind in BINARY_MODELS]
)
def test_contract(kind, binary, fitted, publish, planted, write):
    known, rows = planted(1200, binary=binary), planted(200, seed=1, binary=binary)
    (model, trainers), test = fitted(known, epochs=5, **MODEL_SETTINGS[kind]), write(rows)
    for report in (model.report, factorline_training.evaluate(model.version_directory.path, test)):
        if binary:
            assert report["metrics"]["auc"] > 0.98
            assert report["metrics"]["log_loss"] < 0.4 * report["constant"]["log_loss"]
        else:
            assert report["metrics"]["rmse"] < 0.35 * report["constant"]["rmse"]
        assert "constant" in format_report(report)

    loaded = factorline.load(model.version_directory.path)
    assert loaded.score(known)["scores"] == pytest.approx(trainers, abs=1e-3)
    answer = loaded.score(rows)
    assert answer == {"scores": model.score(rows)["scores"], "ignored": [], "blank": [], "out_of_range": []}
    assert [score for batch in loaded.score_file(test) for score in batch] == pytest.approx(answer["scores"])
    assert [loaded.score([row])["scores"][0] for row in rows[:5]] == pytest.approx(answer["scores"][:5], rel=1e-4)
    assert np.isfinite(loaded.score([{}, {"user_id": "new", "text": "qzx"}])["scores"]).all()
    assert loaded.score([]) == {"scores": [], "ignored": [], "blank": [], "out_of_range": []}
    assert publish(f"{kind}-{int(binary)}", model.version_directory.path)(rows) == pytest.approx(
        answer["scores"], abs=1e-4
    )
    assert loaded.requires_worker_thread == any(model.version_directory.path.glob("*.onnx"))

    if "group_weights" in model.report:
        assert model.report["group_weights"][0]["groups"] == ["user_id", "item_id"]
        assert kind != "relu" or all(pair["weight"] >= 0 for pair in model.report["group_weights"])
        assert "user_id and item_id" in format_report(model.report)
    if kind in ("composed", "deep-out"):
        weights = loaded.form.arrays
        assert "layers" not in weights or (weights["layers"][0].any() and not weights["layers"][1].any())
        assert "pairs" not in weights or not np.tril(weights["pairs"]).any()


@pytest.mark.parametrize("kind", [None, "fm", "convex", "mf", "deep-out", "deep-in", "neural"])
def test_one_dimension_is_enough_for_one_planted_factor(kind, fitted, planted):
    progress_reports = []
    model, _ = fitted(planted(1200), model=kind, dimensions=1, epochs=12, progress=progress_reports.append)
    assert model.report["training"]["rank"] == 1
    assert model.report["metrics"]["rmse"] < 0.5 * model.report["constant"]["rmse"]
    losses = [line.loss for line in progress_reports if line.loss is not None]
    assert min(losses) < losses[0] if kind else not losses


def create_reviews(size, seed=0):
    """Only the order of two words tells the target, and only together with the user."""
    random, rows = np.random.default_rng(seed), []
    for user, order in random.integers(0, [6, 2], (size, 2)).tolist():
        words = random.choice(["soup", "bread", "table", "wine", "cheese", "door"], 6).tolist()
        words.insert(random.integers(7), ["tea before cake", "cake before tea"][order])
        rows.append({"user_id": f"u{user}", "item_id": len(rows) % 3, "text": " ".join(words), "y": (user + order) % 2})
    return rows


def test_the_cnn_reads_the_order_of_words_and_starts_from_a_vector_file(fitted, tmp_path):
    vectors = tmp_path / "words.vec"
    vectors.write_text("3 2\ntea 1 0\ncake 0 1\nsoup -1 -1\n")
    model, trainers = fitted(create_reviews(1000), model="review", vectors=vectors, epochs=8)
    assert model.report["training"]["encoders"] == {"user_id": "sum", "item_id": "sum", "text": "cnn"}
    assert any("vector file has 3 of" in note for note in model.report["notes"])
    assert model.report["metrics"]["auc"] > 0.95
    assert model.score(create_reviews(1000))["scores"] == pytest.approx(trainers, abs=1e-3)
    assert model.score([{"text": "qzx"}])["ignored"] == ["text: 'qzx'"]


def test_the_cnn_reads_a_side_table_instead_of_the_items_id(fitted, write):
    titles = [f"a book about {['sailing', 'baking'][at % 2]} number {at}" for at in range(62)]
    items = write([{"item_id": at, "title": title} for at, title in enumerate(titles)])
    rows = [{"user_id": f"u{at % 7}", "item_id": at % 60, "y": 1 + 4 * (at % 2)} for at in range(420)]
    settings = {"encoders": {"title": "cnn"}, "column_types": {"item_id": "ignore"}, "filters": 32, "epochs": 5}
    model, _ = fitted(rows, items=items, task="predict", **settings)
    low, high = next(model.score_file(write([{"user_id": "u1", "item_id": at} for at in (60, 61)])))
    assert low < 2 < 4 < high


def test_serving_imports_neither_torch_nor_numba(fitted, planted):
    paths = [
        fitted(planted(300), epochs=1, **MODEL_SETTINGS[kind])[0].version_directory.path
        for kind in ("default", "deep-in-cnn")
    ]
    code = "import sys, factorline; [*map(factorline.load, sys.argv[1:])]; print({'torch', 'numba'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code, *paths], capture_output=True, text=True).stdout == "set()\n"
