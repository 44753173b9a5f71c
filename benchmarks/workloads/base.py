"""What the three tasks' workloads share: their sizes, their files and the requests that any model takes."""

import csv
import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from benchmarks.client import HttpCall
from benchmarks.datasets import Row
from benchmarks.workloads import topics


class ModelQuery(NamedTuple):
    """A route and the Python method of the same name take the same arguments."""

    verb: str
    arguments: dict[str, Any]
    by_get: bool = False


def write_rows(path: Path, rows: Sequence[Row]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


class Workload(ABC):
    """A model's data and traffic. The model is named after the task. No generated text or id is repeated."""

    task: ClassVar[str]
    usual_rows: ClassVar[int]
    settings: ClassVar[dict[str, str]] = {}

    def __init__(self, scale: float = 1, preset: str = "fast", seed: int = 0) -> None:
        """The accurate preset gets fewer and shorter texts, as each costs it a hundred times as much."""
        fast = preset == "fast"
        self.preset = preset
        self.scale = scale if fast else scale / 10
        self.topics, self.words = (topics.build_synthetic_topics(), 60) if fast else (topics.build_english_topics(), 12)
        self.rows = self.scale_count(self.usual_rows)
        self.generator = random.Random(seed)
        self.serial = itertools.count(seed * 10**9)
        self.public = f"/v1/models/{self.task}"
        self.admin = f"/admin/models/{self.task}"

    @abstractmethod
    def generate_examples(self, count: int) -> list[Row]:
        """Rows for a training file, a test file or feedback."""

    @abstractmethod
    def build_single_queries(self) -> dict[str, ModelQuery]:
        """By name. The first is the task's default request."""

    @abstractmethod
    def build_bulk_queries(self, count: int) -> dict[str, ModelQuery]:
        """By name, each with `count` rows or the like."""

    @abstractmethod
    def build_deletion(self, start: int, count: int) -> dict[str, list[str]]:
        """Return the body of a deletion of `count` subjects of the training file."""

    def generate_input_rows(self, count: int) -> list[Row]:
        """Rows for `factorline predict`."""
        return self.generate_examples(count)

    def generate_side_tables(self) -> dict[str, list[Row]]:
        return {}

    def generate_entries(self, count: int) -> list[Row]:
        """New entries of the catalogue, if the task has one."""
        return []

    def build_other_calls(self, count: int) -> dict[str, HttpCall]:
        """Requests with `count` rows that have no Python method."""
        return {}

    def scale_count(self, base_count: int) -> int:
        return max(round(base_count * self.scale), 10)

    def generate_text(self, *topic_indices: int, words: int = 0) -> str:
        return self.topics.generate_text(self.generator, list(topic_indices) or [0], words or self.words)

    def write_files(self, directory: Path) -> dict[str, Path]:
        """The training files, by their field in the retrain form."""
        tables = {"data": self.generate_examples(self.rows), **self.generate_side_tables()}
        return {role: write_rows(directory / f"{self.task}-{role}.csv", rows) for role, rows in tables.items()}

    def build_arguments(self, files: dict[str, Path]) -> list[str | Path]:
        """What `train` and `inspect` need to read those files."""
        options = {**files, **self.settings}
        return [options.pop("data"), *(f"--{name}={value}" for name, value in options.items())]

    def build_call(self, query: ModelQuery) -> HttpCall:
        method, part = ("GET", "params") if query.by_get else ("POST", "json")
        return HttpCall(method, f"{self.public}/{query.verb}", {part: query.arguments})

    def build_default_call(self) -> HttpCall:
        return self.build_call(next(iter(self.build_single_queries().values())))

    def build_feedback_call(self, count: int) -> HttpCall:
        return HttpCall("POST", f"{self.public}/feedback", {"json": {"examples": self.generate_examples(count)}})

    def build_edit_call(self, entries: list[Row]) -> HttpCall:
        return HttpCall("PUT", f"{self.admin}/catalog", {"json": {"entries": entries}})
