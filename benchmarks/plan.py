"""The data sets, systems and sizes that one run measures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.datasets import LabelSet, PairSet, TableSet

LABEL_PEERS = ("omikuji", "fasttext", "annif-fasttext", "annif-omikuji")
DEFAULT_SYSTEMS = (
    "factorline",
    *LABEL_PEERS,
    "lightfm",
    "lightfm-text",
    "als",
    "convex",
    "sides",
    "accurate",
    "lightgbm",
    "myfm",
    "sentence-transformers",
)
SYSTEMS = (*DEFAULT_SYSTEMS, "annif-ensemble", "ease", "fine-tuned")
SPEED_SETS = ("cooking", "jobs-naukri")  # Short texts and long ones.


class BenchmarkError(Exception):
    """A measurement could not be made; the message says why."""


@dataclass(frozen=True)
class BenchmarkPlan:
    data: Path
    sets: Sequence[str]
    systems: Sequence[str]
    peers_python: Path
    documents: int
    items: int
    rows: Sequence[str] = ()

    def list_label_sets(self, default: Sequence[str] = ()) -> list[LabelSet]:
        return list(map(LabelSet, self._list_directories("label", LabelSet.suffix, default)))

    def list_pair_sets(self, default: Sequence[str] = ()) -> list[PairSet]:
        return list(map(PairSet, self._list_directories("recommend", PairSet.suffix, default)))

    def list_table_sets(self) -> list[TableSet]:
        return list(map(TableSet, self._list_directories("predict", TableSet.suffix, ())))

    def _list_directories(self, task: str, suffix: str, default: Sequence[str]) -> list[Path]:
        """Return the requested sets, or else the part's `default`, or else every set that has a training file."""
        directory = self.data / task
        available_names = sorted(path.parent.name for path in directory.glob(f"*/train{suffix}"))
        if not available_names:
            raise BenchmarkError(f"{self.data} holds no {task}/SET/train{suffix}.")
        names = self.sets or default or available_names
        missing = [name for name in names if name not in available_names]
        if missing:
            raise BenchmarkError(
                f"No training file for {', '.join(missing)}. Give --sets from: {', '.join(available_names)}."
            )
        return [directory / name for name in names]

    def list_selected(self, *systems: str) -> list[str]:
        return [system for system in systems if system in self.systems]

    def get_peer_program(self, name: str) -> Path:
        program = self.peers_python.with_name(name)
        if not program.exists():
            raise BenchmarkError(
                f"{program} does not exist. Install benchmarks/requirements.txt into .venv-peers, "
                "or give --peers-python, or leave the peers out with --systems factorline."
            )
        return program
