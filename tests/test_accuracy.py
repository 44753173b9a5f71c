"""Accuracy floors on real data for all three tasks. FACTORLINE_TEST_DATA has the layout of docs/benchmarks.md.

A floor is the figure of release 8cfab40 less 0.005, or plus 0.5% for an RMSE. The benchmark harness trains through the
`factorline` command, and its metrics share no code with Factorline's reports.
"""

import os
from pathlib import Path

import pytest

from benchmarks import scoring
from benchmarks.datasets import LabelSet, PairSet, TableSet, read_rows
from benchmarks.home import BenchmarkHome
from benchmarks.parts import recommend

DATA_DIRECTORY = os.environ.get("FACTORLINE_TEST_DATA")
ACCURATE = ["--preset=accurate", "--no-fine-tune"]

pytestmark = [pytest.mark.long, pytest.mark.skipif(not DATA_DIRECTORY, reason="FACTORLINE_TEST_DATA is not set")]


@pytest.mark.parametrize(
    ("name", "options", "min_ndcg"),
    [
        ("jobs-naukri", [], 0.714),
        ("jobs-hh", [], 0.515),
        ("cooking", [], 0.702),
        ("goemotions", [], 0.739),
        ("cooking", ACCURATE, 0.727),
    ],
)
def test_label_ndcg_reaches_the_floor(name, options, min_ndcg, tmp_path):
    dataset = LabelSet(Path(DATA_DIRECTORY, "label", name).resolve())
    home = BenchmarkHome(tmp_path)
    home.train(dataset, *options)
    metrics = scoring.compute_label_metrics(read_rows(dataset.test), home.predict(dataset.test))
    assert metrics["ndcg@5"] >= min_ndcg


@pytest.mark.parametrize(
    ("name", "floors"),
    [
        ("ml-1m", {"ndcg@10": 0.436}),
        # For known items, the floor is 0.012 below the release's metric, in exchange for users' privacy.
        ("citeulike", {"ndcg@10": 0.26, "cold_ndcg@10": 0.231}),
    ],
)
def test_recommend_ndcg_reaches_the_floor(name, floors, tmp_path):
    dataset = PairSet(Path(DATA_DIRECTORY, "recommend", name).resolve())
    metrics = recommend.measure_factorline(BenchmarkHome(tmp_path), dataset)
    for metric_name, floor in floors.items():
        assert metrics[metric_name] >= floor, metric_name


def measure_table_model(name, options, tmp_path):
    dataset = TableSet(Path(DATA_DIRECTORY, "predict", name).resolve())
    home = BenchmarkHome(tmp_path)
    home.train(dataset, "--task=predict", f"--target={dataset.target}", *options)
    scores = [row.get("class", row["score"]) for row in home.predict(dataset.test)]
    return scoring.compute_table_metrics(dataset.test_targets(), scores)


@pytest.mark.parametrize(
    ("name", "metric_name", "lightgbm_value"),
    [
        ("california", "rmse", 44_183),
        ("adult", "auc", 0.9271),
        ("frappe-small", "auc", 0.9526),
        ("diamonds-cut", "accuracy", 0.8051),
    ],
)
def test_the_default_table_model_beats_lightgbm(name, metric_name, lightgbm_value, tmp_path):
    value = measure_table_model(name, [], tmp_path)[metric_name]
    assert value < lightgbm_value if metric_name == "rmse" else value > lightgbm_value


def test_predict_auc_reaches_the_floor(tmp_path):
    assert measure_table_model("bank", [], tmp_path)["auc"] >= 0.936


@pytest.mark.parametrize(
    ("name", "options", "released_rmse"),
    [("ml-100k", [], 0.871), ("ml-100k", ["--model=convex"], 0.907), ("yelp", [], 0.755), ("flights", [], 38.144)],
)
def test_predict_rmse_stays_within_the_limit(name, options, released_rmse, tmp_path):
    assert measure_table_model(name, options, tmp_path)["rmse"] <= 1.005 * released_rmse
