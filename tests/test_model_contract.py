"""What every kind of model must do, whatever its task."""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import factorline
import factorline_training
from factorline.bulk import BulkOptions, predict_file
from factorline.errors import InputError, VersionError
from factorline_training.tasks.registry import format_report
from support import USERS, generate_bills, generate_documents, generate_pairs, write_csv, write_shop_files

TINY_ENCODER = Path(__file__).parent / "formats" / "kinds" / "8cfab40" / "encoder"
ROW_COUNT = 6


class LabelCase:
    task = "label"

    def write_data(self, directory):
        return write_csv(directory / "train.csv", generate_documents(400)), {}

    def generate_test_rows(self):
        return generate_documents(100, seed=1)

    def select_inputs(self, row):
        return {"text": row["text"]}

    def compute_scores(self, model, rows):
        return [self.read_score(result) for result in model.label(rows, top=1)["results"]]

    def read_score(self, result):
        return result["labels"][0]["score"]

    def beats_baseline(self, report):
        return report["metrics"]["ndcg@5"] > report["popular"]["ndcg@5"]


class RecommendCase:
    task = "recommend"

    def write_data(self, directory):
        pairs, items, users = write_shop_files(directory)
        return pairs, {"items": items, "users": users}

    def generate_test_rows(self):
        return random.Random(0).sample(generate_pairs(seed=1), 3 * len(USERS))

    def select_inputs(self, row):
        return row

    def compute_scores(self, model, rows):
        return model.score(rows)["scores"]

    def read_score(self, result):
        return result["score"]

    def beats_baseline(self, report):
        return report["metrics"]["known"]["ndcg@10"] > report["popular"]["known"]["ndcg@10"]


@dataclass
class TableCase(RecommendCase):
    """The target is `total` as a number, or cut into `class_count` ranges."""

    task = "predict"
    class_count: int = 0

    def generate_rows(self, count, seed):
        rows = generate_bills(count, seed)
        if self.class_count:
            names = ["no", "yes"] if self.class_count == 2 else [f"class {index}" for index in range(self.class_count)]
            for row in rows:
                row["total"] = names[int(row["total"] / 80 * self.class_count)]
        return rows

    def write_data(self, directory):
        return write_csv(directory / "train.csv", self.generate_rows(800, 0)), {"task": "predict", "target": "total"}

    def generate_test_rows(self):
        return self.generate_rows(200, 1)

    def select_inputs(self, row):
        return {name: value for name, value in row.items() if name != "total"}

    def beats_baseline(self, report):
        metric = "log_loss" if self.class_count else "rmse"
        return report["metrics"][metric] < report["constant"][metric]


@dataclass
class ModelKind:
    case: object
    settings: dict = field(default_factory=dict)


ACCURATE = {"preset": "accurate", "pretrained": str(TINY_ENCODER)}
KINDS = {
    "label": ModelKind(LabelCase()),
    "label-mf": ModelKind(LabelCase(), {"model": "mf"}),
    "label-weighted": ModelKind(LabelCase(), {"interaction": "weighted"}),
    "label-cnn": ModelKind(LabelCase(), {"model": "deep-in-cnn", "filters": 32}),
    "label-accurate": ModelKind(LabelCase(), ACCURATE),
    "recommend": ModelKind(RecommendCase()),
    "recommend-mf": ModelKind(RecommendCase(), {"model": "mf"}),
    "recommend-weighted": ModelKind(RecommendCase(), {"interaction": "weighted"}),
    "recommend-accurate": ModelKind(RecommendCase(), ACCURATE),
    "number": ModelKind(TableCase()),
    "number-convex": ModelKind(TableCase(), {"model": "convex"}),
    "number-fm": ModelKind(TableCase(), {"model": "fm"}),
    "number-deep-in": ModelKind(TableCase(), {"model": "deep-in"}),
    "probability": ModelKind(TableCase(2)),
    "probability-neural": ModelKind(TableCase(2), {"model": "deep-in", "interaction": "neural"}),
    "classes": ModelKind(TableCase(5)),
    "classes-deep-in": ModelKind(TableCase(5), {"model": "deep-in"}),
}


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture(scope="module")
def model(kind, tmp_path_factory):
    directory = tmp_path_factory.mktemp("contract")
    data, arguments = kind.case.write_data(directory)
    return factorline_training.train(data, directory / "version", **arguments, **kind.settings)


@pytest.fixture(scope="module")
def rows(kind):
    return [kind.case.select_inputs(row) for row in kind.case.generate_test_rows()[:ROW_COUNT]]


def test_report_is_json_and_has_a_gate_result(kind, model):
    assert model.task == model.report["task"] == kind.case.task
    assert json.loads(json.dumps(model.report, allow_nan=False)) == model.report
    assert model.report["gate"]["passed"]
    assert "validation" in format_report(model.report)


def test_model_beats_the_baseline_on_unseen_examples(kind, model, tmp_path):
    report = factorline_training.evaluate(model, write_csv(tmp_path / "test.csv", kind.case.generate_test_rows()))
    assert report["measured_on"] == "test"
    assert kind.case.beats_baseline(report)


def test_score_does_not_depend_on_the_batch(kind, model, rows):
    single_scores = [kind.case.compute_scores(model, [row])[0] for row in rows]
    assert kind.case.compute_scores(model, rows) == pytest.approx(single_scores, abs=1e-3)
    assert len(set(single_scores)) > 1


def test_file_gives_the_scores_of_the_python_api(kind, model, rows, tmp_path):
    output_path = tmp_path / "results.jsonl"
    predict_file(model, write_csv(tmp_path / "rows.csv", rows), output_path, BulkOptions(top=1), print)
    scores = [kind.case.read_score(json.loads(line)) for line in output_path.read_text().splitlines()]
    assert scores == pytest.approx(kind.case.compute_scores(model, rows), abs=1e-3)


def test_copied_version_scores_the_same(kind, model, rows, tmp_path):
    copy = factorline.load(shutil.copytree(model.version_directory.path, tmp_path / "copy"))
    assert kind.case.compute_scores(copy, rows) == kind.case.compute_scores(model, rows)


def test_manifest_covers_every_file(model, tmp_path):
    directory = shutil.copytree(model.version_directory.path, tmp_path / "copy")
    for path in sorted(set(directory.iterdir()) - {directory / "manifest.json"}):
        content = path.read_bytes()
        path.write_bytes(content + b" ")
        with pytest.raises(VersionError, match=path.name):
            factorline.load(directory)
        path.write_bytes(content)


def test_row_of_the_wrong_type_is_an_input_error(kind, model):
    with pytest.raises(InputError):
        kind.case.compute_scores(model, [7])


def test_loading_imports_no_training_code(model):
    program = "import sys, factorline; factorline.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, model.version_directory.path], text=True).split()
    assert not {"torch", "numba", "factorline_training"} & set(modules)
