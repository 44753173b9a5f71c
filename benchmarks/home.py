"""Run Factorline as a user would: the installed command, with default settings, in a new home."""

import os
import secrets
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.datasets import DataSet, Row, read_rows
from benchmarks.processes import Command, run_command
from benchmarks.results import Metrics

MODEL = "benchmark"


@dataclass(frozen=True)
class BenchmarkHome:
    work_directory: Path
    admin_token: str = field(default_factory=secrets.token_hex)

    @property
    def directory(self) -> Path:
        return self.work_directory / "home"

    @property
    def predictions(self) -> Path:
        return self.work_directory / "predictions.jsonl"

    def build_command(self, *arguments: str | Path) -> Command:
        """The caller's own FACTORLINE_ settings are dropped: they could change defaults or point at real records."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FACTORLINE_")}
        environment |= {"FACTORLINE_HOME": str(self.directory), "FACTORLINE_ADMIN_TOKEN": self.admin_token}
        return Command([Path(sys.executable).with_name("factorline"), *arguments], self.work_directory, environment)

    def train(self, data: DataSet, *options: str) -> Metrics:
        tables = [f"{option}={path}" for option, path in data.side_tables.items() if path.exists()]
        result = run_command(self.build_command("train", MODEL, data.train, *tables, *options))
        size = sum(path.stat().st_size for path in self.get_version_directory().rglob("*") if path.is_file())
        return {"train_s": result.seconds, "peak_mb": result.peak_mb, "version_mb": size / 1e6}

    def get_version_directory(self) -> Path:
        """The directory of the only version, which is the active one."""
        (manifest,) = self.directory.rglob("manifest.json")
        return manifest.parent

    def build_predict_command(self, documents: Path) -> Command:
        return self.build_command("predict", MODEL, documents, "--out", self.predictions)

    def predict(self, documents: Path) -> list[Row]:
        run_command(self.build_predict_command(documents))
        return read_rows(self.predictions)
