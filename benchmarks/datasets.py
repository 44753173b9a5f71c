"""The layout of a data directory. The peers' environment imports this too, so it uses the standard library only."""

import csv
import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
ANSWERS = {"no": 0, "yes": 1}


def read_rows(path: Path) -> list[Row]:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
        return [json.loads(line) for line in lines]


def read_texts(path: Path) -> list[str]:
    return [row["text"] for row in read_rows(path)]


def iterate_csv_rows(path: Path) -> Iterator[Row]:
    with gzip.open(path, "rt", encoding="utf-8", newline="") as lines:
        yield from csv.DictReader(lines)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8", newline="") as lines:
        csv.writer(lines).writerows([header, *rows])
    return path


def read_pairs(path: Path) -> list[tuple[str, str]]:
    return [(row["user_id"], row["item_id"]) for row in iterate_csv_rows(path)]


def read_items(path: Path) -> list[str]:
    return list(dict.fromkeys(item for _, item in read_pairs(path)))


def read_choices(path: Path) -> dict[str, set[str]]:
    """Each user's items."""
    choices: dict[str, set[str]] = {}
    for user, item in read_pairs(path):
        choices.setdefault(user, set()).add(item)
    return choices


@dataclass(frozen=True)
class DataSet:
    """A directory with a fixed split."""

    directory: Path
    suffix: str

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def train(self) -> Path:
        return self.directory / f"train{self.suffix}"

    @property
    def test(self) -> Path:
        return self.directory / f"test{self.suffix}"

    @property
    def side_tables(self) -> dict[str, Path]:
        """By the option that passes each."""
        return {}


@dataclass(frozen=True)
class LabelSet(DataSet):
    """Documents: `id`, `text` and `labels`."""

    suffix: str = ".jsonl.gz"

    @property
    def labels(self) -> Path:
        """The file of label names, which a set may lack."""
        return self.directory / "labels.csv"

    @property
    def side_tables(self) -> dict[str, Path]:
        return {"--labels": self.labels}


class RankingProblem(NamedTuple):
    test: Path
    candidates: Path
    """The pairs whose items are ranked."""


@dataclass(frozen=True)
class PairSet(DataSet):
    """Pairs: `user_id` and `item_id`. A set may lack the side tables and `test_cold`."""

    suffix: str = ".csv.gz"

    @property
    def items(self) -> Path:
        return self.directory / f"items{self.suffix}"

    @property
    def columns(self) -> list[str]:
        return list(next(iterate_csv_rows(self.train)))

    @property
    def test_cold(self) -> Path:
        """Pairs with items that only the item table knows."""
        return self.directory / f"test_cold{self.suffix}"

    @property
    def side_tables(self) -> dict[str, Path]:
        return {"--items": self.items, "--users": self.directory / f"users{self.suffix}"}

    def build_problems(self) -> dict[str, RankingProblem]:
        """By the name of the metric that each gives."""
        cold = {"cold_ndcg@10": RankingProblem(self.test_cold, self.test_cold)} if self.test_cold.exists() else {}
        return {"ndcg@10": RankingProblem(self.test, self.train), **cold}


@dataclass(frozen=True)
class TableSet(DataSet):
    """Rows whose last column is the target: numbers, `yes` and `no`, or class names."""

    suffix: str = ".csv.gz"

    @property
    def target(self) -> str:
        return list(next(iterate_csv_rows(self.train)))[-1]

    def test_targets(self) -> list[str]:
        column = self.target
        return [row[column] for row in iterate_csv_rows(self.test)]
