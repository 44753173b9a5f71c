"""Wall times of the commands, as a user runs them, and the quality of what they train."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import faiss

from benchmarks.datasets import DataSet, LabelSet, PairSet, TableSet
from benchmarks.home import MODEL, BenchmarkHome
from benchmarks.processes import Command, create_temporary_directory, run_command


@dataclass(frozen=True)
class Training:
    part: str
    task: str
    data: DataSet
    options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return " ".join((self.task, self.data.name, *self.options))


def list_trainings(data_directory: Path) -> list[Training]:
    """With the accurate preset, a GPU fine-tunes the encoder and a CPU does not, as by default."""
    cooking = LabelSet(data_directory / "label" / "cooking")
    yelp = TableSet(data_directory / "predict" / "yelp")
    accurate = ("--preset=accurate",)
    return [
        Training("fast", "label", cooking),
        Training("accurate", "label", LabelSet(data_directory / "label" / "banking77"), accurate),
        Training("cnn", "label", cooking, ("--model=deep-in-cnn",)),
        Training("fast", "recommend", PairSet(data_directory / "recommend" / "ml-1m")),
        Training("accurate", "recommend", PairSet(data_directory / "recommend" / "citeulike"), accurate),
        Training("fast", "predict", TableSet(data_directory / "predict" / "adult"), ("--model=deep-in",)),
        Training("accurate", "predict", yelp, accurate),
        Training("cnn", "predict", yelp, ("--model=review",)),
    ]


@dataclass(frozen=True)
class LaunchingHome(BenchmarkHome):
    """Starts each command through `taskset` if `cores` are given, and `train` through torchrun for several ranks."""

    cores: Sequence[int] = ()
    process_count: int = 1

    def build_command(self, *arguments: str | Path) -> Command:
        command = super().build_command(*arguments)
        launcher = ["taskset", "--cpu-list", ",".join(map(str, self.cores))] if self.cores else []
        if self.process_count > 1 and arguments[0] == "train":
            launcher += [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
            launcher += ["--master-port=29500", f"--nproc-per-node={self.process_count}", "--no-python"]
        return replace(command, arguments=[*launcher, *command.arguments])


def measure_training(
    training: Training, device: str, cores: Sequence[int] = (), process_count: int = 1
) -> dict[str, Any]:
    """It has not passed if it fell back from a fast path."""
    data = training.data
    options = [f"--task={training.task}", *training.options, f"--device={device}"]
    if isinstance(data, TableSet):
        options.append(f"--target={data.target}")
        if not any(option.startswith("--model=") for option in options):
            process_count = 1  # The default table model is not neural, so torchrun refuses it.
    with create_temporary_directory() as scratch:
        home = LaunchingHome(scratch, cores=cores, process_count=process_count)
        result: dict[str, Any] = dict(home.train(data, *options))
        notes = json.loads((home.get_version_directory() / "report.json").read_text())["notes"]
        result["fallbacks"] = [note for note in notes if "check failed" in note]
        result["passed"] = not result["fallbacks"]
        metrics = json.loads(run_command(home.build_command("evaluate", MODEL, data.test, "--json")).output)["metrics"]
        metrics = metrics["known"] if training.task == "recommend" else metrics
        names = {"label": ["ndcg@5"], "recommend": ["ndcg@10"], "predict": ["auc", "rmse"]}[training.task]
        result["metric"] = next(name for name in names if name in metrics)
        result["quality"] = metrics[result["metric"]]
        if training.part == "skills" and device == "cuda" and faiss.get_num_gpus():
            predict = home.build_command("predict", MODEL, data.train, "--out", home.predictions, "--device=cuda")
            result["predict_s"] = run_command(predict).seconds
    return result
