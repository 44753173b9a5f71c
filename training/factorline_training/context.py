"""What the pipeline passes to a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from factorline.io.table import Source
from factorline.settings import Settings
from factorline_training.coordination.client import TrainerClient
from factorline_training.progress import ProgressReporter


@dataclass(frozen=True)
class TrainingContext:
    data: Sequence[Source]
    """Oldest first."""
    side_tables: dict[str, Source]
    """Side tables by role: `labels`, `items`, `users`, `vectors`."""
    settings: Settings
    trainer: TrainerClient
    progress: ProgressReporter
    active: Any
    """The model that the gate compares with, of the same task; or None."""
    job: "JobInputs"
    starts_from_labels: bool = False
    """The model began as a label file without examples."""

    def list_table_sources(self, role: str) -> list[Source]:
        """The files of one side table, oldest first. They are merged by id."""
        return [*self.job.earlier_tables.get(role, ()), self.side_tables[role]] if role in self.side_tables else []


@dataclass(frozen=True)
class JobInputs:
    """A job's inputs beside its files. `TrainingJobConfig` describes each."""

    feedback: Path | None = None
    edits: Sequence[dict[str, Any]] = ()
    checkpoints: Path | None = None
    earlier_tables: Mapping[str, Sequence[Source]] = field(default_factory=dict)
    replaces_data: bool = True
    force: bool = False
