"""Labels without examples: a whole taxonomy, and labels that are added to a trained model."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean

import factorline
from benchmarks.datasets import LabelSet, Row, read_rows
from benchmarks.home import MODEL, BenchmarkHome
from benchmarks.page import SCORE, TENTHS, TEXT, WHOLE, format_table
from benchmarks.plan import BenchmarkPlan
from benchmarks.processes import create_temporary_directory, run_command
from benchmarks.results import Measurement, Metrics, ResultStore

PRESETS = ("fast", "accurate")
PARTS = ("tech", "house", "techwolf")
WITHHELD_SHARE = 0.1
MIN_LABEL_COUNT = 5


def run_benchmark(plan: BenchmarkPlan) -> Iterator[Measurement]:
    esco = plan.data / "label" / "esco"
    for preset in PRESETS:
        with create_temporary_directory() as work_directory:
            home = BenchmarkHome(work_directory)
            for system, data in ((preset, []), (f"{preset}, 136 examples", [esco / "dev.jsonl.gz"])):
                options = ["--labels", esco / "labels.csv.gz", "--preset", preset]
                seconds = run_command(home.build_command("train", MODEL, *data, *options)).seconds
                metrics = compute_r_precision(read_rows(esco / "test.jsonl.gz"), home.predict(esco / "test.jsonl.gz"))
                yield Measurement("esco", system, metrics | {"train_s": seconds})
    for data in plan.list_label_sets(("cooking", "jobs-naukri")):
        for preset in PRESETS:
            with create_temporary_directory() as work_directory:
                yield Measurement(data.name, preset, measure_added_labels(BenchmarkHome(work_directory), data, preset))


def compute_r_precision(test: Sequence[Row], predictions: Sequence[Row]) -> Metrics:
    """RP@5 for each part of the test file: the hits among the first five, out of as many as there could be."""
    parts = defaultdict(list)
    for document, prediction in zip(test, predictions, strict=True):
        true_labels = set(document["labels"])
        hits = true_labels.intersection(label["id"] for label in prediction["labels"][:5])
        parts[document["id"].partition("-")[0].partition("_")[0]].append(len(hits) / min(len(true_labels), 5))
    return {part: fmean(shares) for part, shares in parts.items()}


def measure_added_labels(home: BenchmarkHome, data: LabelSet, preset: str) -> Metrics:
    """Train without a tenth of the labels, add those by name alone, and measure their recall."""
    rows = read_rows(data.train)
    test = read_rows(data.test)
    label_counts = Counter(chain.from_iterable(row["labels"] for row in rows))
    common = sorted(label for label, count in label_counts.items() if count >= MIN_LABEL_COUNT)
    withheld = set(random.Random(0).sample(common, round(WITHHELD_SHARE * len(common))))
    training_rows = (row | {"labels": [label for label in row["labels"] if label not in withheld]} for row in rows)
    training: Path = home.work_directory / "train.jsonl"
    training.write_text("".join(f"{json.dumps(row)}\n" for row in training_rows if row["labels"]), encoding="utf-8")
    run_command(home.build_command("train", MODEL, training, "--preset", preset, "--no-fine-tune"))
    model = factorline.load(home.get_version_directory()).edited([{"id": label} for label in sorted(withheld)])
    predictions = [{label["id"] for label in result["labels"]} for result in model.label(test)["results"]]

    def compute_recall(labels: set[str]) -> float:
        return fmean(
            label in predicted_labels
            for row, predicted_labels in zip(test, predictions, strict=True)
            for label in labels & set(row["labels"])
        )

    return {
        "labels": len(withheld),
        "added": compute_recall(withheld),
        "trained": compute_recall(set(common) - withheld),
    }


def format_tables(results: ResultStore) -> dict[str, str]:
    sets = results.read("unseen")
    esco = [[system, *map(metrics.get, (*PARTS, "train_s"))] for system, metrics in sets.pop("esco", {}).items()]
    added = [
        [name, preset, *map(metrics.get, ("labels", "added", "trained"))]
        for name, presets in sets.items()
        for preset, metrics in presets.items()
    ]
    added_columns = {"Data": TEXT, "Preset": TEXT, "Labels added": WHOLE}
    added_columns |= {"Recall@10, added labels": SCORE, "Recall@10, trained labels": SCORE}
    return {
        "no-examples": format_table(
            {"Preset": TEXT, **{f"RP@5, {part}": SCORE for part in PARTS}, "Seconds": TENTHS}, esco
        ),
        "added-labels": format_table(added_columns, added),
    }
