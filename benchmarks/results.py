"""Raw metrics on disk: a JSON file for each part, keyed by data set and then by system."""

import json
import os
import platform
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import psutil

Metrics = dict[str, Any]


class Measurement(NamedTuple):
    data: str
    system: str
    metrics: Metrics


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    memory = psutil.virtual_memory().total / 2**30
    return f"{processor}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, Python {platform.python_version()}"


@dataclass(frozen=True)
class ResultStore:
    directory: Path

    def read(self, part: str) -> dict[str, dict[str, Metrics]]:
        path = self.directory / f"{part}.json"
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}

    def save_measurement(self, part: str, measurement: Measurement) -> None:
        """Replace one system's metrics on one set and keep the rest, so that anything can be rerun alone."""
        metrics = {
            name: round(value, 5) if isinstance(value, float) else value for name, value in measurement.metrics.items()
        }
        metadata = {"machine": describe_machine(), "date": date.today().isoformat()}
        merged = self.read(part)
        merged.setdefault(measurement.data, {})[measurement.system] = metrics | metadata
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / f"{part}.json").write_text(
            json.dumps(merged, indent=2, sort_keys=True) + "\n", encoding="utf-8"
        )

    def list_machines(self) -> list[str]:
        """Every machine behind the saved metrics; more than one means that ratios may not hold."""
        sets = (systems for path in self.directory.glob("*.json") for systems in self.read(path.stem).values())
        return sorted({metrics["machine"] for systems in sets for metrics in systems.values()})
