"""What a task supplies to the simulation: a first training, the changes that can follow, and a clean test set."""

import csv
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.datasets import Row


@dataclass
class Change:
    """One request to retrain, after any `feedback` has been sent."""

    rows: Sequence[Row] = ()
    feedback: Sequence[Row] = ()
    tables: dict[str, Sequence[Row]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    mode: str = "append"


class Scenario(ABC):
    """Methods named `harmless_*` and `harmful_*` each return one kind of `Change`."""

    repeated_mistake = "wrong_feedback"
    higher_is_better = True

    def __init__(self, data_directory: Path, seed: int) -> None:
        self.data_directory = data_directory
        self.random = random.Random(seed)
        self.test_rows: list[Row] = []
        """Clean rows that no training has seen."""

    @abstractmethod
    def create_model(self) -> Change: ...

    @abstractmethod
    def evaluate_model(self, model: Any) -> float:
        """The metric on `test_rows`, computed from the model's predictions."""

    def list_changes(self, prefix: str) -> dict[str, Callable[[], Change]]:
        return {name.removeprefix(prefix): getattr(self, name) for name in dir(self) if name.startswith(prefix)}

    def shuffle_column(self, rows: Sequence[Row], column: str) -> list[Row]:
        values = self.random.sample([row[column] for row in rows], len(rows))
        return [row | {column: value} for row, value in zip(rows, values, strict=True)]


def take_rows(pool: list[Row], count: int) -> list[Row]:
    """Remove and return the first `count` rows of `pool`."""
    rows = pool[:count]
    del pool[:count]
    return rows


def restart_ids(rows: Sequence[Row]) -> list[Row]:
    return [row | {"id": str(number)} for number, row in enumerate(rows, 1)]


def write_rows(path: Path, rows: Sequence[Row]) -> Path:
    """As CSV, with a list joined by semicolons."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        for row in rows:
            writer.writerow({key: ";".join(value) if isinstance(value, list) else value for key, value in row.items()})
    return path
