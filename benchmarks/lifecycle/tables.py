"""The life of a table model on california's house values."""

from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.datasets import Row, TableSet, iterate_csv_rows
from benchmarks.lifecycle.scenario import Change, Scenario, restart_ids, take_rows

INITIAL_COUNT = 3000
BATCH_SIZE = 200
TARGET = "median_house_value"
PRICE_STEP = 1.04


class HousingScenario(Scenario):
    higher_is_better = False

    def __init__(self, data_directory: Path, seed: int) -> None:
        super().__init__(data_directory, seed)
        data = TableSet(data_directory / "predict" / "california")
        rows = [row | {"id": f"new-{number}"} for number, row in enumerate(iterate_csv_rows(data.train))]
        self.random.shuffle(rows)
        self.test_rows = list(iterate_csv_rows(data.test))
        self.price_level = 1.0
        self.withheld = [row for row in rows if row["ocean_proximity"] == "NEAR BAY"]
        self.pool = [row for row in rows if row["ocean_proximity"] != "NEAR BAY"]
        self.initial_rows = restart_ids(take_rows(self.pool, INITIAL_COUNT))

    def create_model(self) -> Change:
        return Change(self.initial_rows, settings={"target": TARGET})

    def evaluate_model(self, model: Any) -> float:
        scores = model.score(self.test_rows)["scores"]
        errors = [score - float(row[TARGET]) for score, row in zip(scores, self.test_rows, strict=True)]
        return fmean(error**2 for error in errors) ** 0.5

    def take_new_rows(self, count: int = BATCH_SIZE) -> list[Row]:
        return scale_target(take_rows(self.pool, count), self.price_level)

    def harmless_more_data(self) -> Change:
        return Change(self.take_new_rows())

    def harmless_more_feedback(self) -> Change:
        return Change(feedback=self.take_new_rows())

    def harmless_new_category(self) -> Change:
        return Change(scale_target(take_rows(self.withheld, 80), self.price_level))

    def harmless_drift(self) -> Change:
        """All prices rise, and no column says when a row was observed."""
        self.price_level *= PRICE_STEP
        self.test_rows = scale_target(self.test_rows, PRICE_STEP)
        return Change(feedback=self.take_new_rows())

    def harmless_noisy_corrections(self) -> Change:
        rows = self.random.sample(self.initial_rows, 20)
        return Change(feedback=rows[:15] + self.shuffle_column(rows[15:], TARGET))

    def harmful_mistyped_number(self) -> Change:
        return Change(feedback=scale_target(self.take_new_rows(1), self.random.choice((10, 100))))

    def harmful_missing_column(self) -> Change:
        return Change(drop_column(self.take_new_rows(20), "median_income"))

    def harmful_wrong_feedback(self) -> Change:
        return Change(feedback=self.shuffle_column(self.random.sample(self.initial_rows, 300), TARGET))

    def harmful_constant_feedback(self) -> Change:
        return Change(feedback=scale_target(self.take_new_rows(300), 0))

    def harmful_other_unit(self) -> Change:
        return Change(scale_target(self.take_new_rows(400), self.random.choice((0.001, 12))))

    def harmful_restarted_ids(self) -> Change:
        return Change(restart_ids(self.pool[-2000:]))

    def harmful_lost_column(self) -> Change:
        return Change(drop_column(self.initial_rows + self.pool[-5000:], "median_income"), mode="replace")

    def harmful_partial_export(self) -> Change:
        return Change(self.initial_rows[:300], mode="replace")

    def harmful_tiny_model(self) -> Change:
        return Change(settings={"column_types": {"longitude": "ignore", "latitude": "ignore"}, "dimensions": 1})


def scale_target(rows: list[Row], factor: float) -> list[Row]:
    return [row | {TARGET: round(float(row[TARGET]) * factor)} for row in rows]


def drop_column(rows: list[Row], column: str) -> list[Row]:
    return [{name: value for name, value in row.items() if name != column} for row in rows]
