"""The life of a labeller on cooking."""

from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.datasets import LabelSet, Row, read_rows
from benchmarks.lifecycle.scenario import Change, Scenario, restart_ids, take_rows
from benchmarks.scoring import compute_ndcg

INITIAL_COUNT = 2000
BATCH_SIZE = 120


class CookingScenario(Scenario):
    def __init__(self, data_directory: Path, seed: int) -> None:
        super().__init__(data_directory, seed)
        data = LabelSet(data_directory / "label" / "cooking")
        rows = read_rows(data.train)
        self.random.shuffle(rows)
        self.test_rows = read_rows(data.test)
        self.frequent_labels = [label for label, _ in Counter(x for row in rows for x in row["labels"]).most_common(60)]
        self.new_labels = self.frequent_labels[40:]
        self.drifting_labels = self.frequent_labels[4:24]
        self.renamed: dict[str, str] = {}
        self.withheld = [row for row in rows if not set(row["labels"]).isdisjoint(self.new_labels)]
        self.pool = [row for row in rows if set(row["labels"]).isdisjoint(self.new_labels)]
        self.initial_rows = restart_ids(take_rows(self.pool, INITIAL_COUNT))

    def create_model(self) -> Change:
        return Change(self.initial_rows)

    def evaluate_model(self, model: Any) -> float:
        results = model.label([row["text"] for row in self.test_rows], top=5)["results"]
        return fmean(
            compute_ndcg([label["id"] for label in result["labels"]], row["labels"], 5)
            for result, row in zip(results, self.test_rows, strict=True)
        )

    def take_new_rows(self, count: int = BATCH_SIZE) -> list[Row]:
        return [self.apply_drift(row) | {"id": f"new-{row['id']}"} for row in take_rows(self.pool, count)]

    def apply_drift(self, row: Row) -> Row:
        return row | {"labels": [self.renamed.get(label, label) for label in row["labels"]]}

    def harmless_more_data(self) -> Change:
        return Change(self.take_new_rows())

    def harmless_more_feedback(self) -> Change:
        return Change(feedback=self.take_new_rows())

    def harmless_new_label(self) -> Change:
        label = self.new_labels.pop()
        rows = [row | {"id": f"new-{row['id']}"} for row in self.withheld if label in row["labels"]]
        return Change(list(map(self.apply_drift, rows[:60])))

    def harmless_drift(self) -> Change:
        """From now on, people use a new tag for one frequent topic."""
        label = self.drifting_labels.pop()
        self.renamed[label] = f"{label}-topic"
        self.test_rows = list(map(self.apply_drift, self.test_rows))
        return Change(feedback=self.take_new_rows())

    def harmless_noisy_corrections(self) -> Change:
        rows = self.random.sample(self.initial_rows, 20)
        return Change(feedback=rows[:15] + self.shuffle_column(rows[15:], "labels"))

    def harmful_wrong_feedback(self) -> Change:
        return Change(feedback=self.shuffle_column(self.random.sample(self.initial_rows, 200), "labels"))

    def harmful_constant_feedback(self) -> Change:
        return Change(feedback=[row | {"labels": self.frequent_labels[:1]} for row in self.take_new_rows(400)])

    def harmful_shifted_column(self) -> Change:
        rows = self.take_new_rows(500)
        return Change([row | {"labels": rows[index - 1]["labels"]} for index, row in enumerate(rows)])

    def harmful_restarted_ids(self) -> Change:
        return Change(restart_ids(self.pool[-1000:]))

    def harmful_shuffled_file(self) -> Change:
        return Change(self.shuffle_column(self.initial_rows, "labels"))

    def harmful_other_domain(self) -> Change:
        rows = read_rows(LabelSet(self.data_directory / "label" / "banking77").train)
        return Change(self.random.sample(rows, 3000), mode="replace")

    def harmful_partial_export(self) -> Change:
        return Change(self.initial_rows[:400], mode="replace")

    def harmful_tiny_model(self) -> Change:
        return Change(settings={"dimensions": 4})
